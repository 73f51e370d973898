package config

import (
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// file is a configuration as written, before clusters inherit the top-level pki.
type file struct {
	Config
	version  string
	pki      *PKI
	clusters []fileCluster
}

type fileCluster struct {
	Cluster
	ownPKI *PKI
}

const maxClusters = 16

func (f *file) shape() shape {
	var sections []Field
	for _, s := range slices.Backward(f.Sections) {
		sections = append(sections, s.Describe().Key)
	}
	platforms := slices.Concat([]Platform{PlatformAuto}, vocabulary.Platforms, []Platform{PlatformNone})
	return object(slices.Concat([]Field{
		{"version", "The version of this format: 1.", value(&f.version, formatVersion)},
		{"platform", "Where identity, role and user-data come from. Default auto.", value(&f.Platform, oneOf(platforms...))},
		{"pki", "The certificates of every cluster that has no pki of its own.", optional(&f.pki, pkiShape)},
		{"clusters", "The etcd clusters. Layers merge them by name.", list(&f.clusters, maxClusters, clusterShape)},
	}, sections, []Field{
		Object("metrics", "The agent's own metrics and health endpoint.",
			Field{"listen", "host:port, or off. Default 127.0.0.1:2377.", value(&f.Metrics.Listen, listenAddress)}),
		Object("fleetLock", "Where this machine's updater, such as Zincati, asks whether it may reboot.",
			Field{"listen", "A loopback address and a port, such as 127.0.0.1:2373. Default off.", value(&f.FleetLock.Listen, loopbackAddress)}),
		{"kubernetes", "The Node whose control-plane marks are put back.", kubernetesShape(&f.Kubernetes)},
	})...)
}

func kubernetesShape(k *Kubernetes) shape {
	return object(
		Field{"kubeconfig", "A kubeconfig that may patch the Node.", value(&k.Kubeconfig, hostPath)},
		Field{"nodeName", "Default: the member's name.", value(&k.NodeName, memberName)},
		Field{"labels", "Labels to keep on the Node.", table(&k.Labels, word, anyText)},
		Field{"annotations", "Annotations to keep on the Node.", table(&k.Annotations, word, anyText)},
		Field{"taints", "Taints to keep on the Node, as key[=value]:Effect.", texts(&k.Taints, taint)},
	)
}

func clusterShape(c *fileCluster) shape {
	c.Cluster = Cluster{Ports: Ports{Client: 2379, Peer: 2380, Agent: 2378}, Recovery: RecoveryManual, Membership: MembershipManaged, ReplaceAfter: 20 * time.Second}
	return object(
		Field{"name", "Names the cluster in paths, units and backups.", value(&c.Name, clusterName)},
		Field{"members", "Every member. A later layer replaces the whole list.", list(&c.Members, MaxMembers, memberShape)},
		Field{"discovery", "Take the members from kops-style volume tags.", optional(&c.Discovery, func(d *Discovery) shape {
			return object(
				Field{"namePrefix", "Goes before each name in the tag, such as etcd-.", value(&d.NamePrefix, namePrefix)},
				Field{"domain", "Follows each member's name in its address.", value(&d.Domain, dnsName)},
				Field{"nameFrom", "What follows the prefix. Default tag.", value(&d.NameFrom, oneOf(NameFromTag, NameFromVolumeID, NameFromVolumeName))},
				Field{"size", "How many members a new cluster starts with, where the tags do not list them.", value(&d.Size, integer[int](1, MaxMembers))},
			)
		})},
		Field{"ports", "The same on every member.", object(
			Field{"client", "Default 2379.", value(&c.Ports.Client, port)},
			Field{"peer", "Default 2380.", value(&c.Ports.Peer, port)},
			Field{"agent", "Default 2378. Clusters may share it.", value(&c.Ports.Agent, port)},
			Field{"metrics", "etcd's plain loopback port. Default: from 2381 for static-pod, else none.", value(&c.Ports.Metrics, port)},
		)},
		Field{"listen", "Where else etcd listens.", listenShape(&c.Listen)},
		Field{"volume", "The data volume. Without one, data lives on the root disk.", optional(&c.Volume, volumeShape)},
		Field{"dataDir", "etcd's --data-dir. Default MOUNTPOINT/data, else /var/lib/etcd/NAME.", value(&c.DataDir, ownDirectory)},
		Field{"pki", "Replaces the top-level pki for this cluster.", optional(&c.ownPKI, pkiShape)},
		Field{"etcd", "Which etcd to run, and how.", etcdShape(&c.Etcd)},
		Field{"backup", "Where and how often to take snapshots.", optional(&c.Backup, backupShape)},
		Field{"recovery", "auto also recovers when writes may be lost. Default manual.", value(&c.Recovery, oneOf(RecoveryManual, RecoveryAuto))},
		Field{"membership", "external leaves members and manifest to kubeadm or Cluster API. Default managed.",
			value(&c.Membership, oneOf(MembershipManaged, MembershipExternal))},
		Field{"replaceAfter", "How long a member must be dead before it may be removed. Default 20s.", value(&c.ReplaceAfter, duration(time.Millisecond))},
		Field{"kops", "Keep etcd-manager's layout on the volume, and follow a kops cluster spec. The drop-in writes it.", optional(&c.Kops, kopsShape)},
	).requiring("name")
}

func kopsShape(k *Kops) shape {
	return object(
		Field{"etcds", "etcd's binaries, by minor version.", table(&k.Etcds, etcdVersion, hostPath)},
		Field{"store", "etcd-manager's backup store, which backup.store must be.", value(&k.Store, someText)},
		Field{"version", "The spec's version of etcd.", value(&k.Version, etcdVersion)},
		Field{"size", "The spec's number of members.", value(&k.Size, integer[int](1, MaxMembers))},
	)
}

func memberShape(m *Member) shape {
	return object(
		Field{"name", "etcd's name for the member.", value(&m.Name, memberName)},
		Field{"address", "An IPv4 address, IPv6 address or DNS name.", value(&m.Address, memberAddress)},
	).requiring("name", "address")
}

func volumeShape(v *Volume) shape {
	*v = Volume{MemberTag: "etcdboot:member", Filesystem: Ext4}
	return object(
		Field{"device", "Select by path.", value(&v.Device, hostPath)},
		Field{"serial", "Select by serial number, or by a cloud's name for the disk.", value(&v.Serial, someText)},
		Field{"label", "Select by filesystem label.", value(&v.Label, someText)},
		Field{"wwn", "Select by World Wide Name.", value(&v.WWN, word)},
		Field{"tags", `Claim a cloud's volume by tags; "" matches any value.`, table(&v.Tags, someText, anyText)},
		Field{"memberTag", "The volume tag that names its member. Default etcdboot:member or etcdboot-member.", value(&v.MemberTag, someText)},
		Field{"member", "Claim only the volume whose tag names this member.", value(&v.Member, memberName)},
		Field{"mountPoint", "Where to mount it.", value(&v.MountPoint, ownDirectory)},
		Field{"filesystem", "What a blank device gets. Default ext4.", value(&v.Filesystem, oneOf(Ext4, XFS))},
		Field{"mountOptions", "One option an item.", texts(&v.MountOptions, mountOption)},
	)
}

func pkiShape(p *PKI) shape {
	p.Validity = 365 * day
	secretLocation := secretRule(vocabulary.Secrets)
	pair := func(k *KeyPair) []Field {
		return []Field{
			{"cert", "The certificate file.", value(&k.Cert, hostPath)},
			{"key", "The key file.", value(&k.Key, hostPath)},
		}
	}
	return object(
		Field{"caCert", "The CA's certificate: a path, " + Prefixes(vocabulary.Secrets) + ".", value(&p.CACert, secretLocation)},
		Field{"caKey", "The CA's key. Leave it out to use pre-issued certificates.", value(&p.CAKey, secretLocation)},
		Field{"peerCACert", "A separate CA for peers. Default caCert.", value(&p.PeerCACert, secretLocation)},
		Field{"peerCAKey", "Its key.", value(&p.PeerCAKey, secretLocation)},
		Field{"server", "A pre-issued certificate for the client port.", object(pair(&p.Server)...)},
		Field{"peer", "A pre-issued certificate for the peer and agent ports. Default server.", object(pair(&p.Peer)...)},
		Field{"client", "A pre-issued certificate for the agent as etcd's client. Default server.", object(pair(&p.Client)...)},
		Field{"dir", "Where issued certificates go. Default /var/lib/etcdboot/CLUSTER/pki.", value(&p.Dir, hostPath)},
		Field{"validity", "How long issued certificates last. Default 365d.", value(&p.Validity, duration(time.Second))},
		Field{"extraSANs", "Further names and addresses for the certificates.", texts(&p.ExtraSANs, subjectAltName)},
		Field{"clients", "Client certificates to issue and renew.", list(&p.Clients, maxListItems, func(c *ClientCert) shape {
			return object(append(pair(&c.KeyPair),
				Field{"name", "The common name.", value(&c.Name, someText)},
				Field{"organization", "The organization.", value(&c.Organization, someText)},
			)...).requiring("name", "cert", "key")
		})},
	)
}

func etcdShape(e *Etcd) shape {
	return object(
		Field{"runtime", "Default systemd where the host runs it, else process.", value(&e.Runtime, oneOf(RuntimeSystemd, RuntimeStaticPod, RuntimeProcess))},
		Field{"version", "Such as 3.7 or 3.7.4. The minor version changes only when this does.", value(&e.Version, etcdVersion)},
		Field{"binary", "An etcd binary, for systemd and process. Default: the built-in etcd.", value(&e.Binary, hostPath)},
		Field{"image", "An image, with or without a tag, for static-pod.", value(&e.Image, imageReference)},
		Field{"manifest", "The static pod's file. Default /etc/kubernetes/manifests/etcd.yaml, or etcd-NAME.yaml.", value(&e.Manifest, hostPath)},
		Field{"flags", "Further flags for etcd. Those that the agent owns are refused.", table(&e.Flags, flagName, anyText)},
		Field{"env", "GOMAXPROCS, GOGC, GOMEMLIMIT and GODEBUG for etcd.", table(&e.Env, oneOf(etcd.RuntimeVariables...), runtimeSetting)},
	)
}

func backupShape(b *Backup) shape {
	*b = Backup{Every: 15 * time.Minute, Keep: Retention{Last: 8, Hourly: 24, Daily: 7, Weekly: 4}}
	const most = 100_000
	fields := []Field{
		{"store", Forms(FileStore, vocabulary.Stores) + ".", value(&b.Store, storeRule(vocabulary.Stores))},
		{"every", "Default 15m.", value(&b.Every, duration(time.Millisecond))},
		{"stream", "How often the leader ships the changes since, or off. Default 5s.", value(&b.Stream, interval(100*time.Millisecond))},
		{"drill", "How often a restore is tried, or off. Default 24h.", value(&b.Drill, interval(time.Second))},
		{"keep", "Which snapshots retention keeps.", object(
			Field{"last", "The newest so many. Default 8.", value(&b.Keep.Last, integer[int](1, most))},
			Field{"hourly", "The newest of each of so many hours. Default 24.", value(&b.Keep.Hourly, integer[int](0, most))},
			Field{"daily", "The newest of each of so many days. Default 7.", value(&b.Keep.Daily, integer[int](0, most))},
			Field{"weekly", "The newest of each of so many weeks. Default 4.", value(&b.Keep.Weekly, integer[int](0, most))},
		)},
	}
	for _, keys := range vocabulary.StoreKeys {
		fields = append(fields, keys(b)...)
	}
	return object(append(fields,
		Field{"ageRecipients", "age public keys to encrypt snapshots and changes to.", texts(&b.AgeRecipients, ageRecipient)},
		Field{"ageIdentity", "The file whose age key decrypts them.", value(&b.AgeIdentity, hostPath)},
	)...)
}
