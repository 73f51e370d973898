package adopt

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const (
	etcdManager = "etcd-manager"
	// etcdManagerCAs, followed by a cluster's name, is the directory of its CAs.
	etcdManagerCAs = "/etc/kubernetes/pki/etcd-manager-"
	// upstreamImage has every release that etcd-manager may have run; Kubernetes' registry has only some.
	upstreamImage = "gcr.io/etcd-development/etcd"
)

// discoverKops goes by the volumes, which still tell all when the manifests have been moved away.
func discoverKops(root hostfs.Root) (layout, error) {
	var l layout
	volumes, err := root.Glob("/mnt/master-*")
	later, laterErr := root.Glob("/mnt/disks/master-*")
	if err := errors.Join(err, laterErr); err != nil {
		return layout{}, err
	}
	for _, volume := range append(volumes, later...) {
		add := l.addProtokubeVolume
		// A volume that etcd-manager took from protokube still has protokube's files.
		if exists(root, path.Join(volume, "state")) {
			add = l.addEtcdManagerVolume
		}
		if err := add(root, volume); err != nil {
			return layout{}, err
		}
	}
	if len(l.members) == 0 {
		return layout{}, notFound(Kops, errors.New("no volume at /mnt/master-* or /mnt/disks/master-* holds etcd-manager's state or protokube's manifest"))
	}
	// main comes first, as the one that commands mean by default.
	if i := slices.IndexFunc(l.members, func(m *oldMember) bool { return m.cluster == "main" }); i > 0 {
		l.members[0], l.members[i] = l.members[i], l.members[0]
	}
	return l, nil
}

func (l *layout) addProtokubeVolume(root hostfs.Root, volume string) error {
	manifests, err := root.Glob(volume, "k8s.io/manifests/etcd*.manifest")
	if err != nil {
		return err
	}
	for _, manifest := range manifests {
		cluster, named := strings.CutPrefix(strings.TrimSuffix(path.Base(manifest), ".manifest"), "etcd-")
		if !named {
			cluster = "main"
		}
		m, err := memberFromPod(root, cluster, manifest)
		if err != nil {
			return err
		}
		m.volumeDir = volume
		m.client = config.KeyPair{Cert: "/srv/kubernetes/etcd-client.pem", Key: "/srv/kubernetes/etcd-client-key.pem"}
		l.manager, l.members = "protokube", append(l.members, m)
		l.manifests = append(l.manifests, path.Join(manifestDir, path.Base(manifest)))
	}
	return nil
}

func (l *layout) addEtcdManagerVolume(root hostfs.Root, volume string) error {
	stateFile := path.Join(volume, "state")
	data, stateErr := os.ReadFile(root.Path(stateFile))
	id, idErr := os.ReadFile(root.Path(volume, "myid"))
	if err := errors.Join(stateErr, idErr); err != nil {
		return err
	}
	name := strings.TrimSpace(string(id))
	state, err := parseState(data, name)
	if err != nil {
		return fmt.Errorf("%s: %w; let etcd-manager bring the member up first", stateFile, err)
	}
	caDirs, err := root.Glob(etcdManagerCAs + "*")
	if err != nil {
		return err
	}
	cluster := "main"
	for _, key := range append(caDirs, "events") {
		if key = strings.TrimPrefix(key, etcdManagerCAs); strings.HasPrefix(name, "etcd-"+key+"-") {
			cluster = key
		}
	}

	m := &oldMember{cluster: cluster, flags: map[string]string{}, volumeDir: volume, byEtcdManager: true, image: upstreamImage}
	m.version, _ = etcd.ParseVersion(state.version)
	manifests, err := etcdManagerManifests(root, cluster)
	if err != nil {
		return err
	}
	for _, manifest := range manifests {
		p, err := readPod(root, manifest)
		if err != nil {
			return err
		}
		e := p.environment()
		maps.DeleteFunc(e, func(name, _ string) bool { return strings.HasPrefix(name, "ETCD_MANAGER_") })
		m.setEnvironment(e)
		m.backupStore = withAzureAccount(p.arguments["backup-store"], e["AZURE_STORAGE_ACCOUNT"])
	}
	if len(manifests) == 0 {
		m.note("etcd-manager's manifest is gone, so its backup store and extra settings are unknown; add them in config.d")
	}
	leaves := path.Join(volume, "pki", state.token)
	maps.Copy(m.flags, map[string]string{
		"name": name, "data-dir": path.Join(volume, "data", state.token), "client-cert-auth": "true",
		"initial-advertise-peer-urls": state.peerURL, "advertise-client-urls": state.clientURL,
		"trusted-ca-file": etcdManagerCAs + cluster + "/etcd-clients-ca.crt",
		"cert-file":       leaves + "/clients/server.crt", "key-file": leaves + "/clients/server.key",
		"peer-trusted-ca-file": etcdManagerCAs + cluster + "/etcd-peers-ca.crt",
		"peer-cert-file":       leaves + "/peers/me.crt", "peer-key-file": leaves + "/peers/me.key",
	})
	l.manager, l.members, l.manifests = etcdManager, append(l.members, m), append(l.manifests, manifests...)
	return nil
}

// withAzureAccount undoes what kops does for etcd-manager, which takes the account from a variable and not from the URL.
func withAzureAccount(store, account string) string {
	if rest, is := strings.CutPrefix(store, "azureblob://"); is && account != "" {
		return "azureblob://" + account + "/" + rest
	}
	return store
}

// etcdManagerManifests finds etcd-KEY.manifest, and the later etcd-KEY-INSTANCEGROUP.manifest.
func etcdManagerManifests(root hostfs.Root, cluster string) ([]string, error) {
	old, oldErr := root.Glob(manifestDir, "etcd-"+cluster+".manifest")
	current, err := root.Glob(manifestDir, "etcd-"+cluster+"-*.manifest")
	return append(old, current...), errors.Join(oldErr, err)
}

// managerState is what etcd-manager's state file says of this member.
type managerState struct {
	token, version, peerURL, clientURL string
}

// Field numbers of etcd-manager's messages EtcdState, EtcdCluster and EtcdNode.
const (
	stateCluster, stateVersion, stateQuarantined = 2, 3, 4
	clusterToken, clusterNodes                   = 5, 7
	nodeName, nodePeerURLs, nodeClientURLs       = 1, 2, 3
)

// message is the values of a protobuf message by field number. A number is kept only if it is not zero.
type message map[protowire.Number][]string

func (m message) first(field protowire.Number) string {
	if len(m[field]) == 0 {
		return ""
	}
	return m[field][0]
}

func parseMessage(data []byte) (message, error) {
	m := message{}
	for len(data) > 0 {
		field, kind, length := protowire.ConsumeField(data)
		if length < 0 {
			return nil, fmt.Errorf("it is damaged: %w", protowire.ParseError(length))
		}
		_, _, tag := protowire.ConsumeTag(data)
		if value := data[tag:length]; kind == protowire.BytesType {
			text, _ := protowire.ConsumeString(value)
			m[field] = append(m[field], text)
		} else if value[0] != 0 {
			m[field] = append(m[field], string(value))
		}
		data = data[length:]
	}
	return m, nil
}

func parseState(data []byte, name string) (managerState, error) {
	state, err := parseMessage(data)
	if err != nil {
		return managerState{}, err
	}
	if state.first(stateQuarantined) != "" {
		return managerState{}, errors.New("the member is quarantined, as during an upgrade or a restore")
	}
	cluster, err := parseMessage([]byte(state.first(stateCluster)))
	if err != nil {
		return managerState{}, err
	}
	token := cluster.first(clusterToken)
	if token == "" || strings.ContainsAny(token, "./") {
		return managerState{}, fmt.Errorf("found the cluster token %q, expected the name of a data directory", token)
	}
	for _, encoded := range cluster[clusterNodes] {
		if node, err := parseMessage([]byte(encoded)); err == nil && node.first(nodeName) == name {
			return managerState{token, state.first(stateVersion), node.first(nodePeerURLs), node.first(nodeClientURLs)}, nil
		}
	}
	return managerState{}, fmt.Errorf("it does not list this volume's member %q", name)
}
