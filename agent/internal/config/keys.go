package config

import (
	"slices"
	"time"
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
	var sections []field
	for _, s := range slices.Backward(f.Sections) {
		sections = append(sections, s.Describe().Key)
	}
	platforms := slices.Concat([]Platform{PlatformAuto}, vocabulary.Platforms, []Platform{PlatformNone})
	return object(slices.Concat([]field{
		{"version", "The version of this format: 1.", value(&f.version, formatVersion)},
		{"platform", "Where identity, role and user-data come from. Default auto.", value(&f.Platform, oneOf(platforms...))},
		{"pki", "The certificates of every cluster that has no pki of its own.", optional(&f.pki, pkiShape)},
		{"clusters", "The etcd clusters. Layers merge them by name.", list(&f.clusters, maxClusters, clusterShape)},
	}, sections, []field{
		Object("metrics", "The agent's own metrics and health endpoint.",
			field{"listen", "host:port, or off. Default 127.0.0.1:2377.", value(&f.Metrics.Listen, listenAddress)}),
		{"kubernetes", "The Node whose control-plane marks are put back.", kubernetesShape(&f.Kubernetes)},
	})...)
}

func kubernetesShape(k *Kubernetes) shape {
	return object(
		field{"kubeconfig", "A kubeconfig that may patch the Node.", value(&k.Kubeconfig, hostPath)},
		field{"nodeName", "Default: the member's name.", value(&k.NodeName, memberName)},
		field{"labels", "Labels to keep on the Node.", table(&k.Labels, word, anyText)},
		field{"annotations", "Annotations to keep on the Node.", table(&k.Annotations, word, anyText)},
		field{"taints", "Taints to keep on the Node, as key[=value]:Effect.", texts(&k.Taints, taint)},
	)
}

func clusterShape(c *fileCluster) shape {
	return object(
		field{"name", "Names the cluster in paths, units and backups.", value(&c.Name, clusterName)},
		field{"members", "Every member. A later layer replaces the whole list.", list(&c.Members, MaxMembers, memberShape)},
		field{"discovery", "Take the members from kops-style volume tags.", optional(&c.Discovery, func(d *Discovery) shape {
			return object(
				field{"namePrefix", "Goes before each name in the tag, such as etcd-.", value(&d.NamePrefix, namePrefix)},
				field{"domain", "Follows each member's name in its address.", value(&d.Domain, dnsName)},
			)
		})},
		field{"ports", "The same on every member.", object(
			field{"client", "Default 2379.", value(&c.Ports.Client, port)},
			field{"peer", "Default 2380.", value(&c.Ports.Peer, port)},
			field{"agent", "Default 2378. Clusters may share it.", value(&c.Ports.Agent, port)},
			field{"metrics", "etcd's plain loopback port. Default: from 2381 for static-pod, else none.", value(&c.Ports.Metrics, port)},
		)},
		field{"volume", "The data volume. Without one, data lives on the root disk.", optional(&c.Volume, volumeShape)},
		field{"dataDir", "etcd's --data-dir. Default MOUNTPOINT/data, else /var/lib/etcd/NAME.", value(&c.DataDir, ownDirectory)},
		field{"pki", "Replaces the top-level pki for this cluster.", optional(&c.ownPKI, pkiShape)},
		field{"etcd", "Which etcd to run, and how.", etcdShape(&c.Etcd)},
		field{"backup", "Where and how often to take snapshots.", optional(&c.Backup, backupShape)},
		field{"recovery", "auto also recovers when writes may be lost. Default manual.", value(&c.Recovery, oneOf(RecoveryManual, RecoveryAuto))},
		field{"membership", "external leaves members and manifest to kubeadm or Cluster API. Default managed.",
			value(&c.Membership, oneOf(MembershipManaged, MembershipExternal))},
		field{"replaceAfter", "How long a member must be dead before it may be removed. Default 20s.", value(&c.ReplaceAfter, duration(time.Millisecond))},
	).requiring("name")
}

func memberShape(m *Member) shape {
	return object(
		field{"name", "etcd's name for the member.", value(&m.Name, memberName)},
		field{"address", "An IPv4 address, IPv6 address or DNS name.", value(&m.Address, memberAddress)},
	).requiring("name", "address")
}

func volumeShape(v *Volume) shape {
	*v = Volume{MemberTag: "etcdboot:member", Filesystem: Ext4}
	return object(
		field{"device", "Select by path.", value(&v.Device, hostPath)},
		field{"serial", "Select by serial number, or EBS volume ID.", value(&v.Serial, someText)},
		field{"label", "Select by filesystem label.", value(&v.Label, someText)},
		field{"wwn", "Select by World Wide Name.", value(&v.WWN, word)},
		field{"tags", `Select an EBS volume by tags; "" matches any value.`, table(&v.Tags, someText, anyText)},
		field{"memberTag", "The volume tag that names its member. Default etcdboot:member.", value(&v.MemberTag, someText)},
		field{"mountPoint", "Where to mount it.", value(&v.MountPoint, ownDirectory)},
		field{"filesystem", "What a blank device gets. Default ext4.", value(&v.Filesystem, oneOf(Ext4, XFS))},
		field{"mountOptions", "One option an item.", texts(&v.MountOptions, mountOption)},
	)
}

func pkiShape(p *PKI) shape {
	p.Validity = 365 * day
	secretLocation := secretRule(vocabulary.Secrets)
	pair := func(k *KeyPair) []field {
		return []field{
			{"cert", "The certificate file.", value(&k.Cert, hostPath)},
			{"key", "The key file.", value(&k.Key, hostPath)},
		}
	}
	return object(
		field{"caCert", "The CA's certificate: a path, " + Prefixes(vocabulary.Secrets) + ".", value(&p.CACert, secretLocation)},
		field{"caKey", "The CA's key. Leave it out to use pre-issued certificates.", value(&p.CAKey, secretLocation)},
		field{"peerCACert", "A separate CA for peers. Default caCert.", value(&p.PeerCACert, secretLocation)},
		field{"peerCAKey", "Its key.", value(&p.PeerCAKey, secretLocation)},
		field{"server", "A pre-issued certificate for the client port.", object(pair(&p.Server)...)},
		field{"peer", "A pre-issued certificate for the peer and agent ports. Default server.", object(pair(&p.Peer)...)},
		field{"client", "A pre-issued certificate for the agent as etcd's client. Default server.", object(pair(&p.Client)...)},
		field{"dir", "Where issued certificates go. Default /var/lib/etcdboot/CLUSTER/pki.", value(&p.Dir, hostPath)},
		field{"validity", "How long issued certificates last. Default 365d.", value(&p.Validity, duration(time.Second))},
		field{"extraSANs", "Further names and addresses for the certificates.", texts(&p.ExtraSANs, subjectAltName)},
		field{"clients", "Client certificates to issue and renew.", list(&p.Clients, maxListItems, func(c *ClientCert) shape {
			return object(append(pair(&c.KeyPair),
				field{"name", "The common name.", value(&c.Name, someText)},
				field{"organization", "The organization.", value(&c.Organization, someText)},
			)...).requiring("name", "cert", "key")
		})},
	)
}

func etcdShape(e *Etcd) shape {
	return object(
		field{"runtime", "Default systemd where the host runs it, else process.", value(&e.Runtime, oneOf(RuntimeSystemd, RuntimeStaticPod, RuntimeProcess))},
		field{"version", "Such as 3.7 or 3.7.4. The minor version changes only when this does.", value(&e.Version, etcdVersion)},
		field{"binary", "An etcd binary, for systemd and process. Default: the built-in etcd.", value(&e.Binary, hostPath)},
		field{"image", "An image, with or without a tag, for static-pod.", value(&e.Image, imageReference)},
		field{"manifest", "The static pod's file. Default /etc/kubernetes/manifests/etcd.yaml, or etcd-NAME.yaml.", value(&e.Manifest, hostPath)},
		field{"flags", "Further flags for etcd. Those that the agent owns are refused.", table(&e.Flags, flagName, anyText)},
	)
}

func backupShape(b *Backup) shape {
	*b = Backup{Every: 15 * time.Minute, Keep: Retention{Last: 8, Hourly: 24, Daily: 7, Weekly: 4}}
	const most = 100_000
	fields := []field{
		{"store", Forms(FileStore, vocabulary.Stores) + ".", value(&b.Store, storeRule(vocabulary.Stores))},
		{"every", "Default 15m.", value(&b.Every, duration(time.Millisecond))},
		{"keep", "Which snapshots retention keeps.", object(
			field{"last", "The newest so many. Default 8.", value(&b.Keep.Last, integer[int](1, most))},
			field{"hourly", "The newest of each of so many hours. Default 24.", value(&b.Keep.Hourly, integer[int](0, most))},
			field{"daily", "The newest of each of so many days. Default 7.", value(&b.Keep.Daily, integer[int](0, most))},
			field{"weekly", "The newest of each of so many weeks. Default 4.", value(&b.Keep.Weekly, integer[int](0, most))},
		)},
	}
	for _, keys := range vocabulary.StoreKeys {
		fields = append(fields, keys(b)...)
	}
	return object(append(fields,
		field{"ageRecipients", "age public keys to encrypt snapshots to.", texts(&b.AgeRecipients, ageRecipient)},
		field{"ageIdentity", "The file whose age key decrypts them.", value(&b.AgeIdentity, hostPath)},
	)...)
}
