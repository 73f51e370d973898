package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdboot/etcdboot/agent/internal/admin/adopt/adopttest"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const staticPodDir = "/etc/kubernetes/manifests"

// oldSite is three nodes that another tool set up. The test stands in for their kubelets:
// it runs a real etcd for every manifest, and stops it when the manifest goes.
type oldSite struct {
	*lab.Cluster
	t       *testing.T
	version string
	ca      adopttest.CA
	// started says how to run a manifest that does not hold etcd's command line, or under "" a unit.
	started map[oldPodKey]adopttest.Etcd
	pods    map[oldPodKey]*oldPod
}

type oldPodKey struct {
	node     *lab.Node
	manifest string
}

type oldPod struct {
	text string
	etcd *lab.Process
}

func newOldSite(t *testing.T, version string) *oldSite {
	t.Parallel()
	c := lab.New(t, lab.Options{})
	c.SetMembers(c.AddNode("etcd-a"), c.AddNode("etcd-b"), c.AddNode("etcd-c"))
	s := &oldSite{Cluster: c, t: t, version: version, started: map[oldPodKey]adopttest.Etcd{}, pods: map[oldPodKey]*oldPod{}}
	s.ca = adopttest.CA{Cert: c.Nodes[0].ReadFile(lab.CACertFile), Key: c.Nodes[0].ReadFile(lab.CAKeyFile)}
	for _, n := range c.Nodes {
		n.Shell(`rm -r "$ROOT/etc/etcdboot"`)
	}
	return s
}

// member describes the node's member of "main" or "events" as kops names it.
func (s *oldSite) member(n *lab.Node, cluster string) adopttest.Node {
	m := adopttest.Node{T: s.t, Root: hostfs.Root(n.Path("/")), CA: s.ca, Version: s.version, ClientPort: s.ClientPort, PeerPort: s.PeerPort}
	prefix := "etcd-"
	if cluster == "events" {
		prefix, m.ClientPort, m.PeerPort = "etcd-events-", 4002, 2381
	}
	for _, other := range s.Nodes {
		m.Members = append(m.Members, config.Member{Name: prefix + strings.TrimPrefix(other.Name, "etcd-"), Address: other.Address})
	}
	m.Self = m.Members[slices.Index(s.Nodes, n)]
	return m
}

func (s *oldSite) mountDisk(n *lab.Node, device, mountPoint string) {
	n.Attach(s.NewDisk(lab.VolumeSize), device)
	n.Shell(`mkfs.ext4 -q "$ROOT$1" && mkdir -p "$ROOT$2" && mount "$ROOT$1" "$ROOT$2"`, device, mountPoint)
}

func (s *oldSite) add(n *lab.Node, e adopttest.Etcd) {
	key := oldPodKey{n, e.Manifest}
	if s.started[key] = e; e.Manifest == "" {
		s.pods[key] = &oldPod{etcd: n.Spawn(need.Etcd(s.t, s.version), e.Args(n.Root)...)}
	}
}

// spawnAs starts an idle process with the name of an old manager.
func (s *oldSite) spawnAs(n *lab.Node, name string) *lab.Process {
	process := n.Spawn("bash", "-c", `exec -a "$0" sleep 3600`, "/usr/bin/"+name)
	s.Eventually(name+" has its name", func() error {
		if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", process.PID())); !strings.HasPrefix(string(command), "/usr/bin/"+name) {
			return fmt.Errorf("it is %q", command)
		}
		return nil
	})
	return process
}

func (s *oldSite) syncPods() {
	for key, pod := range s.pods {
		if text, _ := os.ReadFile(hostfs.Root(key.node.Path("/")).Path(key.manifest)); key.manifest == "" || string(text) == pod.text {
			continue
		}
		pod.etcd.Signal(syscall.SIGTERM)
		pod.etcd.Wait()
		delete(s.pods, key)
	}
	for _, n := range s.Nodes {
		entries, _ := os.ReadDir(n.Path(staticPodDir))
		for _, entry := range entries {
			key := oldPodKey{n, path.Join(staticPodDir, entry.Name())}
			text, err := os.ReadFile(hostfs.Root(n.Path("/")).Path(key.manifest))
			if err == nil && s.pods[key] == nil && !strings.HasPrefix(entry.Name(), ".") {
				s.startPod(key, text)
			}
		}
	}
}

func (s *oldSite) startPod(key oldPodKey, text []byte) {
	var manifest corev1.Pod
	if err := yaml.Unmarshal(text, &manifest); err != nil {
		s.t.Fatal(err)
	}
	container := manifest.Spec.Containers[0]
	if !strings.Contains(container.Image, s.version) {
		s.t.Fatalf("%s runs %s, want etcd %s", key.manifest, container.Image, s.version)
	}
	e, known := s.started[key]
	if !known {
		e.Flags = map[string]string{}
		for _, argument := range container.Command[1:] {
			name, value, _ := strings.Cut(strings.TrimPrefix(argument, "--"), "=")
			e.Flags[name] = value
		}
	}
	s.pods[key] = &oldPod{text: string(text), etcd: key.node.SpawnPod(manifest, need.Etcd(s.t, s.version), e.Args(key.node.Root)...)}
}

func (s *oldSite) waitHealthy() (membership lab.Membership) {
	s.t.Helper()
	s.Eventually("the cluster is healthy", func() (err error) {
		s.syncPods()
		membership, err = s.Healthy()
		return err
	})
	return membership
}

// waitForClusterVersion outlasts the first seconds of a cluster, in which its data does not say which etcd it is for.
func (s *oldSite) waitForClusterVersion() {
	client := http.Client{Transport: &http.Transport{DialContext: s.Dial, TLSClientConfig: s.TLS.Clone(), DisableKeepAlives: true}, Timeout: 2 * time.Second}
	for _, n := range s.Nodes {
		s.Eventually(n.Name+" knows the cluster's version", func() error {
			response, err := client.Get("https://" + net.JoinHostPort(n.Address, strconv.Itoa(s.ClientPort)) + "/version")
			if err != nil {
				return err
			}
			var versions struct{ EtcdCluster string }
			err = errors.Join(json.NewDecoder(response.Body).Decode(&versions), response.Body.Close())
			if v, _ := etcd.ParseVersion(versions.EtcdCluster); err == nil && v.Minor == 0 {
				err = errors.New("it is " + versions.EtcdCluster)
			}
			return err
		})
	}
}

// pastElections repeats an adopt that saw no quorum to spare, as it rightly does during an election. Every member must be up.
func pastElections(adopt func() lab.Result) lab.Result {
	for deadline := time.Now().Add(lab.Patience); ; time.Sleep(time.Second) {
		if result := adopt(); result.Code != 1 || !strings.Contains(result.Stderr, "would cost cluster") || time.Now().After(deadline) {
			return result
		}
	}
}

// runAdopt is Run for an adopt in a cluster whose members are all up.
func runAdopt(n *lab.Node, arguments ...string) lab.Result {
	return pastElections(func() lab.Result { return n.Run(append([]string{"adopt"}, arguments...)...) })
}

// adopt runs the command while the kubelets go on. Stderr is what the node has logged meanwhile.
func (s *oldSite) adopt(n *lab.Node, arguments ...string) lab.Result {
	s.t.Helper()
	return pastElections(func() lab.Result {
		logged := len(n.Log())
		process := n.Spawn(need.Agent(s.t), append([]string{"--root", n.Root, "adopt"}, arguments...)...)
		s.Eventually("adopt ends", func() error {
			if s.syncPods(); !process.Exited() {
				return errors.New("it is still running")
			}
			return nil
		})
		return lab.Result{Code: process.Wait(), Stderr: n.Log()[logged:]}
	})
}

func (s *oldSite) mustAdopt(n *lab.Node, arguments ...string) {
	s.t.Helper()
	if code := s.adopt(n, arguments...).Code; code != 0 {
		s.t.Fatalf("adopt %v on %s exited %d", arguments, n.Name, code)
	}
}

// adoptUnderLoad takes the nodes over one by one, and expects the same members with every write.
func (s *oldSite) adoptUnderLoad(adopt func(*lab.Node)) lab.Membership {
	s.t.Helper()
	// The agents may begin a roll at any moment, which needs the kubelets to go on.
	s.Meanwhile = s.syncPods
	before := s.waitHealthy()
	s.waitForClusterVersion()
	s.WriteKeys(20)
	load := s.StartLoad()
	for _, n := range s.Nodes {
		adopt(n)
		s.WriteKeys(2, s.Others(n)...)
		n.Start()
		s.waitHealthy()
	}
	load.Stop()
	expectHealed(s.t, s.Cluster, before)
	for _, n := range s.Nodes {
		waitIdle(s.Cluster, n)
	}
	s.Eventually("the agents report a healthy cluster", func() error {
		if s.syncPods(); s.Nodes[0].Run("status").Code != 0 {
			return errors.New(s.Nodes[0].Run("status").String())
		}
		return nil
	})
	return before
}

// stopUnit does what systemd would for the old etcd.
func (s *oldSite) stopUnit(n *lab.Node) {
	etcd := s.pods[oldPodKey{n, ""}].etcd
	etcd.Signal(syscall.SIGTERM)
	etcd.Wait()
}

// runKubeadm has the real kubeadm write the node's etcd certificates and manifest.
func (s *oldSite) runKubeadm(n *lab.Node) {
	var initial []string
	for _, other := range s.Nodes {
		initial = append(initial, other.Name+"="+other.PeerURL())
	}
	n.WriteFile("/etc/kubernetes/pki/etcd/ca.crt", s.ca.Cert)
	n.WriteFile("/etc/kubernetes/pki/etcd/ca.key", s.ca.Key)
	n.WriteFile("/kubeadm.yaml", fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %s}
nodeRegistration: {name: %s, criSocket: "unix:///absent.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
encryptionAlgorithm: ECDSA-P256
etcd:
  local:
    imageTag: %s-0
    extraArgs: [{name: initial-cluster, value: %q}]
`, n.Address, n.Name, n.Shell(`"$1" version -o short`, need.Program(s.t, "kubeadm")), s.version, strings.Join(initial, ",")))
	for _, phase := range []string{"certs etcd-server", "certs etcd-peer", "certs etcd-healthcheck-client", "certs apiserver-etcd-client", "etcd local"} {
		arguments := slices.Concat([]string{"--rootfs", n.Root, "init", "phase"}, strings.Fields(phase), []string{"--config", "/kubeadm.yaml"})
		expectExit(s.t, n.Exec(exec.Command(need.Program(s.t, "kubeadm"), arguments...)), 0)
	}
}
