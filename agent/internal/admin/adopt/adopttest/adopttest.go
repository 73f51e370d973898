// Package adopttest writes the files that the old tools leave on a node.
package adopttest

import (
	"fmt"
	"maps"
	"net"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

// CA is a certificate and its key, in PEM.
type CA struct{ Cert, Key string }

// NewCA makes one.
func NewCA(t testing.TB) CA {
	t.Helper()
	n := Node{T: t, Root: hostfs.Root(t.TempDir())}
	n.must(pki.Init(n.Root.Path("/")))
	return CA{n.read("/ca.crt"), n.read("/ca.key")}
}

// Node is one member of one cluster, as an old tool would set it up.
type Node struct {
	T    testing.TB
	Root hostfs.Root
	// Self is one of Members.
	Self                 config.Member
	Members              []config.Member
	ClientPort, PeerPort int
	// PeerCA is used by etcd-manager alone.
	CA, PeerCA CA
	// Version is the etcd that the tool's files name.
	Version string
}

// Etcd is how the old tool starts etcd.
type Etcd struct {
	// Flags hold host paths.
	Flags map[string]string
	// Manifest is the file whose presence has the kubelet run it; it is empty for a unit.
	Manifest string
}

// Args are the flags for an etcd that sees the host at root.
func (e Etcd) Args(root string) (args []string) {
	for name, value := range e.Flags {
		if path.IsAbs(value) {
			value = path.Join(root, value)
		}
		args = append(args, "--"+name+"="+value)
	}
	return args
}

func (n Node) must(err error) {
	n.T.Helper()
	if err != nil {
		n.T.Fatal(err)
	}
}

func (n Node) read(hostPath string) string {
	n.T.Helper()
	data, err := os.ReadFile(n.Root.Path(hostPath))
	n.must(err)
	return string(data)
}

// Write puts a file on the node.
func (n Node) Write(hostPath, text string) {
	n.T.Helper()
	_, err := hostfs.WriteFile(n.Root.Path(hostPath), []byte(text), 0o600)
	n.must(err)
}

func (n Node) writeCA(ca CA, cert, key string) {
	n.Write(cert, ca.Cert)
	n.Write(key, ca.Key)
}

// issue writes a member's certificate, or with a name a client's.
func (n Node) issue(ca CA, client, cert, key string) {
	n.T.Helper()
	request := pki.Request{Name: client}
	if client == "" {
		request.Name, request.Hosts = n.Self.Name, []string{n.Self.Address, "etcd.old.test"}
	}
	n.issueFor(ca, request, cert, key)
}

func (n Node) issueFor(ca CA, request pki.Request, cert, key string) {
	n.T.Helper()
	signer := Node{T: n.T, Root: hostfs.Root(n.T.TempDir())}
	signer.writeCA(ca, "/ca.crt", "/ca.key")
	request.Cert, request.Key = n.Root.Path(cert), n.Root.Path(key)
	_, err := pki.New(signer.Root, config.PKI{CACert: "/ca.crt", CAKey: "/ca.key"}, nil).Issue(n.T.Context(), request)
	n.must(err)
}

func url(host string, port int) string {
	return "https://" + net.JoinHostPort(host, strconv.Itoa(port))
}

// tlsFiles are a CA, a certificate and its key.
type tlsFiles [3]string

func (n Node) flags(dataDir string, server, peer tlsFiles, serverCA, peerCA CA) map[string]string {
	n.issue(serverCA, "", server[1], server[2])
	n.issue(peerCA, "", peer[1], peer[2])
	var initial []string
	for _, m := range n.Members {
		initial = append(initial, m.Name+"="+url(m.Address, n.PeerPort))
	}
	return map[string]string{
		"name": n.Self.Name, "data-dir": dataDir, "quota-backend-bytes": "4294967296",
		"initial-cluster": strings.Join(initial, ","), "initial-cluster-state": "new", "initial-cluster-token": "old",
		"initial-advertise-peer-urls": url(n.Self.Address, n.PeerPort), "listen-peer-urls": url(n.listenHost(), n.PeerPort),
		"advertise-client-urls": url(n.Self.Address, n.ClientPort), "listen-client-urls": url(n.listenHost(), n.ClientPort),
		"trusted-ca-file": server[0], "cert-file": server[1], "key-file": server[2], "client-cert-auth": "true",
		"peer-trusted-ca-file": peer[0], "peer-cert-file": peer[1], "peer-key-file": peer[2], "peer-client-cert-auth": "true",
	}
}

// listenHost is loopback for a name, which tests use only for data that is read from disk.
func (n Node) listenHost() string {
	if net.ParseIP(n.Self.Address) == nil {
		return "127.0.0.1"
	}
	return n.Self.Address
}

func variables(flags map[string]string) (all []corev1.EnvVar) {
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		all = append(all, corev1.EnvVar{Name: "ETCD_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")), Value: flags[name]})
	}
	return all
}

func environmentFile(flags map[string]string) string {
	text := "# Member configuration\n"
	for _, v := range variables(flags) {
		text += v.Name + "=" + v.Value + "\n"
	}
	return text
}

// writePod takes mounts as the container's path and the host's.
func (n Node) writePod(manifest string, c corev1.Container, mounts map[string]string) {
	var pod corev1.Pod
	pod.APIVersion, pod.Kind, pod.Name, pod.Namespace = "v1", "Pod", c.Name, "kube-system"
	for inside, outside := range mounts {
		name := fmt.Sprint("volume-", len(c.VolumeMounts))
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: inside})
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: outside}}})
	}
	pod.Spec.Containers = []corev1.Container{c}
	text, err := yaml.Marshal(pod)
	n.must(err)
	n.Write(manifest, string(text))
}

// Protokube writes the layout of old kops for the cluster "main" or "events", whose volume is at mount.
func (n Node) Protokube(cluster, mount string) Etcd {
	const dir = "/srv/kubernetes/"
	suffix := strings.TrimSuffix("-"+cluster, "-main")
	n.writeCA(n.CA, dir+"ca.crt", dir+"ca.key")
	inside := "/var/etcd/data" + suffix
	flags := n.flags(inside, tlsFiles{dir + "ca.crt", dir + "etcd.pem", dir + "etcd-key.pem"},
		tlsFiles{dir + "ca.crt", dir + "etcd-peer.pem", dir + "etcd-peer-key.pem"}, n.CA, n.CA)
	manifest, link := mount+"/k8s.io/manifests/etcd"+suffix+".manifest", "/etc/kubernetes/manifests/etcd"+suffix+".manifest"
	n.writePod(manifest, corev1.Container{
		Name: "etcd-container", Image: "k8s.gcr.io/etcd:" + n.Version + "-0", Env: variables(flags),
		Command: []string{"/bin/sh", "-c", "mkfifo /tmp/pipe; (tee -a /var/log/etcd.log < /tmp/pipe & ) ; exec /usr/local/bin/etcd > /tmp/pipe 2>&1"},
	}, map[string]string{inside: mount + inside, "/srv/kubernetes": "/srv/kubernetes"})
	n.must(os.MkdirAll(n.Root.Path(path.Dir(link)), 0o755))
	n.must(os.Symlink(manifest, n.Root.Path(link)))
	flags["data-dir"] = mount + inside
	return Etcd{flags, link}
}

func field(number protowire.Number, value string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), value))
}

// EtcdManager writes what etcd-manager leaves on a host, with backups under store. Package kopslab runs it in its pod.
func (n Node) EtcdManager(cluster, mount, store string) Etcd {
	const token = "Qk3tU9xAw1eLzB7m_c-0Yg"
	cas, leaves := "/etc/kubernetes/pki/etcd-manager-"+cluster, mount+"/pki/"+token
	n.writeCA(n.CA, cas+"/etcd-clients-ca.crt", cas+"/etcd-clients-ca.key")
	n.writeCA(n.PeerCA, cas+"/etcd-peers-ca.crt", cas+"/etcd-peers-ca.key")
	n.Write(leaves+"/clients/ca.crt", n.CA.Cert)
	n.Write(leaves+"/peers/ca.crt", n.PeerCA.Cert)
	flags := n.flags(mount+"/data/"+token, tlsFiles{leaves + "/clients/ca.crt", leaves + "/clients/server.crt", leaves + "/clients/server.key"},
		tlsFiles{leaves + "/peers/ca.crt", leaves + "/peers/me.crt", leaves + "/peers/me.key"}, n.CA, n.PeerCA)
	// Its certificates also have the member's bare name, which is the only place on the volume that says who this is.
	hosts := []string{n.Self.Name, n.Self.Address, "etcd.old.test"}
	n.issueFor(n.CA, pki.Request{Name: n.Self.Name, Hosts: hosts}, flags["cert-file"], flags["key-file"])
	n.issueFor(n.PeerCA, pki.Request{Name: n.Self.Name, Hosts: hosts}, flags["peer-cert-file"], flags["peer-key-file"])
	nodes := field(5, token)
	for _, m := range n.Members {
		const tlsEnabled = "\x28\x01"
		nodes += field(7, field(1, m.Name)+field(2, url(m.Address, n.PeerPort))+field(3, url(m.Address, n.ClientPort))+field(4, url(m.Address, 3994))+tlsEnabled)
	}
	n.Write(mount+"/state", field(2, nodes)+field(3, n.Version))
	manifest := "/etc/kubernetes/manifests/etcd-" + cluster + "-control-plane-a.manifest"
	n.writePod(manifest, corev1.Container{
		Name: "etcd-manager", Image: "registry.k8s.io/etcd-manager/etcd-manager-slim:v3.0.20250917",
		Env: variables(map[string]string{"quota-backend-bytes": flags["quota-backend-bytes"], "manager-daily-backups-retention": "90d"}),
		Command: []string{"/bin/sh", "-c", "mkfifo /tmp/pipe; (tee -a /var/log/etcd.log < /tmp/pipe & ) ; exec /etcd-manager --backup-store=" +
			store + "/" + cluster + " --containerized=true --volume-name-tag=k8s.io/etcd/" + cluster + " > /tmp/pipe 2>&1"},
	}, map[string]string{"/rootfs": "/", "/etc/kubernetes/pki/etcd-manager": cas})
	return Etcd{flags, manifest}
}

// KubeAWS writes kube-aws's layout, which has no CA key on the node.
func (n Node) KubeAWS(store string) Etcd {
	const dir, dropIns = "/etc/ssl/certs/", "/etc/systemd/system/etcd-member.service.d/"
	files := tlsFiles{dir + "etcd-trusted-ca.pem", dir + "etcd.pem", dir + "etcd-key.pem"}
	n.Write(files[0], n.CA.Cert)
	n.issue(n.CA, "kube-etcd-client", dir+"etcd-client.pem", dir+"etcd-client-key.pem")
	flags := n.flags("/var/lib/etcd2", files, files, n.CA, n.CA)
	delete(flags, "peer-client-cert-auth")
	n.Write("/etc/etcd-environment", "KUBE_AWS_ASSUMED_HOSTNAME="+n.Self.Address+"\n"+environmentFile(flags))
	n.Write(dropIns+"20-aws-cluster.conf", "[Service]\nEnvironmentFile=-/etc/etcd-environment\nEnvironmentFile=-/var/run/coreos/etcdadm/etcd-member.env\n")
	n.Write(dropIns+"40-version.conf", "[Service]\nEnvironment=\"ETCD_IMAGE_TAG=v"+n.Version+"\"\n")
	n.Write(dropIns+"40-auto-compaction.conf", "[Service]\nEnvironment=\"ETCD_AUTO_COMPACTION_RETENTION=1\"\n")
	n.Write("/var/run/coreos/etcdadm-environment", "ETCDADM_CLUSTER_SNAPSHOTS_S3_URI=\""+store+"\"\n")
	flags["auto-compaction-retention"] = "1"
	return Etcd{Flags: flags}
}

// EtcdadmBinary is where etcdadm installs etcd. The caller puts one there.
const EtcdadmBinary = "/opt/bin/etcd"

// Etcdadm writes etcdadm's systemd layout.
func (n Node) Etcdadm() Etcd {
	const dir = "/etc/etcd/pki/"
	n.writeCA(n.CA, dir+"ca.crt", dir+"ca.key")
	n.issue(n.CA, n.Self.Name+"-kube-apiserver-etcd-client", dir+"apiserver-etcd-client.crt", dir+"apiserver-etcd-client.key")
	flags := n.flags("/var/lib/etcd", tlsFiles{dir + "ca.crt", dir + "server.crt", dir + "server.key"},
		tlsFiles{dir + "ca.crt", dir + "peer.crt", dir + "peer.key"}, n.CA, n.CA)
	flags["strict-reconfig-check"] = "true"
	n.Write("/etc/etcd/etcd.env", environmentFile(flags)+"GOMAXPROCS=2\n")
	n.Write("/etc/systemd/system/etcd.service", "[Service]\nType=notify\nRestart=always\nRestartSec=1s\nTimeoutStartSec=0\nNice=-10\nIOSchedulingPriority=2\n"+
		"EnvironmentFile=/etc/etcd/etcd.env\nExecStart="+EtcdadmBinary+"\n\n[Install]\nWantedBy=multi-user.target\n")
	return Etcd{Flags: flags}
}

// EtcdadmPod writes etcdadm's layout in kubelet mode.
func (n Node) EtcdadmPod() Etcd {
	e := Etcd{n.Etcdadm().Flags, "/etc/kubernetes/manifests/etcd.manifest"}
	n.must(os.Remove(n.Root.Path("/etc/systemd/system/etcd.service")))
	n.writePod(e.Manifest, corev1.Container{
		Name: "etcd", Image: "quay.io/coreos/etcd:v" + n.Version, Command: []string{"/usr/local/bin/etcd", "--snapshot-count", "700"}, Env: variables(e.Flags),
	}, map[string]string{"/var/lib/etcd": "/var/lib/etcd", "/etc/etcd/pki": "/etc/etcd/pki"})
	return e
}
