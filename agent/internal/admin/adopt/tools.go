package adopt

import (
	"fmt"
	"maps"
	"path"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

func keyPair(base string) config.KeyPair {
	return config.KeyPair{Cert: base + ".crt", Key: base + ".key"}
}

func notFound(tool Tool, err error) error {
	return fmt.Errorf("found no member of %s: %w; check --from and --root", tool, err)
}

func discoverKubeadm(root hostfs.Root) (layout, error) {
	const manifest = manifestDir + "/etcd.yaml"
	m, err := memberFromPod(root, "main", manifest)
	if err != nil {
		return layout{}, notFound(Kubeadm, err)
	}
	dir := path.Dir(m.flags["trusted-ca-file"])
	m.client = keyPair(path.Join(dir, "healthcheck-client"))
	m.renew = []config.KeyPair{keyPair(path.Join(path.Dir(dir), "apiserver-etcd-client")), m.client}
	return layout{manager: "kubeadm", manifests: []string{manifest}, members: []*oldMember{m}}, nil
}

func discoverEtcdadm(root hostfs.Root) (l layout, err error) {
	const manifest, unit = manifestDir + "/etcd.manifest", "etcd.service"
	var m *oldMember
	if exists(root, manifest) {
		l.manifests = []string{manifest}
		m, err = memberFromPod(root, "main", manifest)
	} else {
		l.units = []string{unit}
		m, err = etcdadmService(root, unit)
	}
	if err != nil {
		return layout{}, notFound(Etcdadm, err)
	}
	dir := path.Dir(m.flags["trusted-ca-file"])
	m.client = keyPair(path.Join(dir, "etcdctl-etcd-client"))
	m.renew = []config.KeyPair{keyPair(path.Join(dir, "apiserver-etcd-client")), m.client}
	l.manager, l.members = "etcdadm", []*oldMember{m}
	return l, nil
}

func etcdadmService(root hostfs.Root, unit string) (*oldMember, error) {
	e := environment{}
	if err := e.readFile(root, "/etc/etcd/etcd.env"); err != nil {
		return nil, err
	}
	m := &oldMember{cluster: "main", flags: map[string]string{}, binary: "/opt/bin/etcd"}
	ofUnit, command, err := m.readUnit(root, unit)
	if err != nil {
		return nil, err
	}
	maps.Copy(e, ofUnit)
	m.setEnvironment(e)
	if len(command) > 0 {
		m.binary = command[0]
		maps.Copy(m.flags, parseArguments(command))
	}
	if !exists(root, m.binary) {
		m.binary = ""
	}
	return m, nil
}

func discoverKubeAWS(root hostfs.Root) (layout, error) {
	// etcdadm-reconfigure, which etcd-member pulls in, erases the data of a member that it takes for failed.
	units := []string{
		"etcd-member.service", "etcdadm-check.timer", "etcdadm-save.timer",
		"etcdadm-check.service", "etcdadm-save.service", "etcdadm-reconfigure.service", "etcdadm-update-status.service",
	}
	m := &oldMember{
		cluster: "main", flags: map[string]string{},
		client: config.KeyPair{Cert: "/etc/ssl/certs/etcd-client.pem", Key: "/etc/ssl/certs/etcd-client-key.pem"},
	}
	e, _, err := m.readUnit(root, units[0])
	if err == nil {
		err = e.readFile(root, "/etc/etcd-environment")
	}
	if err != nil {
		return layout{}, notFound(KubeAWS, err)
	}
	m.version, _ = etcd.ParseVersion(e["ETCD_IMAGE_TAG"])
	delete(e, "ETCD_IMAGE_TAG")
	m.setEnvironment(e)
	for _, key := range []string{m.flags["key-file"], m.client.Key} {
		if !exists(root, key) && exists(root, key+".enc") {
			return layout{}, fmt.Errorf("%s is still wrapped by KMS; run 'systemctl start decrypt-assets'", key)
		}
	}
	script := environment{}
	if script.readFile(root, "/var/run/coreos/etcdadm-environment") == nil {
		m.backupStore = script["ETCDADM_CLUSTER_SNAPSHOTS_S3_URI"]
	}
	return layout{manager: "etcdadm", units: units, members: []*oldMember{m}}, nil
}
