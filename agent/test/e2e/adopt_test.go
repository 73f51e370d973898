package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/admin/adopt/adopttest"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

// adoptKops also follows the events cluster.
func adoptKops(s *oldSite, adopt func(*lab.Node)) {
	s.waitHealthy()
	events := func(n *lab.Node) (ids string) {
		s.Try(n.Name+" serves events", func(ctx context.Context) error {
			s.syncPods()
			response, err := s.ClientAt(4002, n).Put(ctx, "event", n.Name)
			if err == nil {
				ids = fmt.Sprint(response.Header.ClusterId, response.Header.MemberId)
			}
			return err
		})
		return ids
	}
	before := map[*lab.Node]string{}
	s.adoptUnderLoad(func(n *lab.Node) {
		for _, other := range s.Others(n) {
			events(other)
		}
		before[n] = events(n)
		adopt(n)
	})
	for _, n := range s.Nodes {
		if after := events(n); after != before[n] {
			s.t.Errorf("%s is events member %s, was %s", n.Name, after, before[n])
		}
	}
}

func TestAdoptFromProtokubeUnderLoad(t *testing.T) {
	s := newOldSite(t, "3.5.36")
	s.ClientPort = 4001
	for _, n := range s.Nodes {
		s.mountDisk(n, "/dev/xvdu", "/mnt/master-vol-0main")
		s.add(n, s.member(n, "main").Protokube("main", "/mnt/master-vol-0main"))
		s.add(n, s.member(n, "events").Protokube("events", "/mnt/master-vol-0events"))
	}
	adoptKops(s, func(n *lab.Node) {
		protokube := s.spawnAs(n, "protokube")
		expectExit(t, n.Run("adopt", "--from", "kops", "--dry-run"), 1, "systemctl stop protokube", "device: /dev/xvdu")
		protokube.Signal(syscall.SIGTERM)
		protokube.Wait()
		s.mustAdopt(n, "--from", "kops")
	})
}

func TestAdoptFromKubeAWSUnderLoad(t *testing.T) {
	s := newOldSite(t, "3.4")
	for _, n := range s.Nodes {
		s.mountDisk(n, "/dev/xvdf", "/var/lib/etcd2")
		n.Install(need.Etcd(t, "3.4"), lab.EtcdBinary)
		s.add(n, s.member(n, "main").KubeAWS("file://"+lab.SharedDir))
	}
	before := s.adoptUnderLoad(func(n *lab.Node) {
		s.stopUnit(n)
		s.mustAdopt(n, "--from", "kube-aws", "--etcd-binary", lab.EtcdBinary)
	})
	// From here on the agent mounts the volume, which is the data directory itself.
	s.PowerCut()
	s.Start()
	expectHealed(t, s.Cluster, before)
}

func TestAdoptFromEtcdadmUnderLoad(t *testing.T) {
	s := newOldSite(t, "3.5.36")
	for _, n := range s.Nodes {
		n.Install(need.Etcd(t, s.version), adopttest.EtcdadmBinary)
		s.add(n, s.member(n, "main").Etcdadm())
	}
	before := s.adoptUnderLoad(func(n *lab.Node) {
		s.stopUnit(n)
		s.mustAdopt(n, "--from", "etcdadm")
	})
	// An adopted cluster heals like any other.
	lost := s.Nodes[1]
	lost.PowerCut()
	lost.Shell(`rm -r "$ROOT/var/lib/etcd"`)
	lost.Start()
	expectHealed(t, s.Cluster, before, lost)
}

func TestAdoptFromKubeadmUnderLoadAndRevert(t *testing.T) {
	s := newOldSite(t, "3.6.17")
	for _, n := range s.Nodes {
		s.runKubeadm(n)
	}
	a := s.Nodes[0]
	original := a.ReadFile(staticPodDir + "/etcd.yaml")
	s.waitHealthy()

	expectExit(t, a.Run("adopt", "--from", "kubeadm", "--external"), 0)
	if !strings.Contains(a.ReadFile(lab.ConfigFile), "membership: external") || a.ReadFile(staticPodDir+"/etcd.yaml") != original {
		t.Fatal("--external did not leave etcd to kubeadm")
	}
	expectExit(t, a.Run("adopt", "--from", "kubeadm"), 1, "adopted with --external", "adopt --revert")
	expectExit(t, a.Run("adopt", "--revert"), 0)

	before := s.adoptUnderLoad(func(n *lab.Node) { s.mustAdopt(n, "--from", "kubeadm") })
	if text := a.ReadFile(lab.ConfigFile); !strings.Contains(text, "name: kube-apiserver-etcd-client") {
		t.Errorf("the API server's certificate is not looked after:\n%s", text)
	}
	// Once all have an agent, a roll closes the peer ports. A revert would wait for it, and Run leaves the kubelets standing.
	for _, n := range s.Nodes {
		s.Eventually(n.Name+" has closed its peer port", func() error {
			if manifest, _ := os.ReadFile(n.Path(staticPodDir, "etcd.yaml")); !strings.Contains(string(manifest), "--peer-cert-allowed-hostname") {
				return errors.New("its manifest lacks the flag")
			}
			message, err := agentSays(s.Cluster, n)
			if err == nil && message.Status.Change.Exists() {
				err = fmt.Errorf("its change is %+v", message.Status.Change)
			}
			return err
		})
	}
	s.waitHealthy()
	expectExit(t, runAdopt(a, "--revert"), 1, "the agent is running")
	a.Stop()
	// kubeadm's certificates last a year, and nobody renews them after an adoption.
	const peerCert = "/etc/kubernetes/pki/etcd/peer.crt"
	a.WriteFile(peerCert, s.ca.Resign(t, a.ReadFile(peerCert), time.Now().Add(-time.Hour)))
	expectExit(t, a.Run("adopt", "--revert"), 1, peerCert+" expired", "kubeadm certs renew etcd-peer")
	expectExit(t, a.Exec(exec.Command(need.Program(t, "kubeadm"), "--rootfs", a.Root, "certs", "renew", "etcd-peer", "--config", "/kubeadm.yaml")), 0)
	s.mustAdopt(a, "--revert")
	s.waitHealthy()
	expectHealed(t, s.Cluster, before)
	if a.ReadFile(staticPodDir+"/etcd.yaml") != original {
		t.Error("kubeadm's manifest is not back")
	}
}

func TestAdoptNeverSpendsQuorumAndSurvivesBeingKilled(t *testing.T) {
	s := newOldSite(t, "3.5.36")
	for _, n := range s.Nodes {
		s.add(n, s.member(n, "main").Protokube("main", "/mnt/master-1"))
	}
	before := s.waitHealthy()
	s.waitForClusterVersion()
	s.WriteKeys(20)
	a, b := s.Nodes[0], s.Nodes[1]
	const link = staticPodDir + "/etcd.manifest"
	expectOldLayout := func() {
		t.Helper()
		target, err := os.Readlink(a.Path(link))
		if _, configErr := os.Stat(a.Path(lab.ConfigFile)); err != nil || target != "/mnt/master-1/k8s.io/manifests/etcd.manifest" || configErr == nil {
			t.Fatalf("the link is %q (%v), and the configuration: %v", target, err, configErr)
		}
	}

	s.Try("etcd-b takes the turn", func(ctx context.Context) error {
		_, err := s.Client().Put(ctx, "/etcdboot/adopt", b.Name)
		return err
	})
	expectExit(t, runAdopt(a, "--from", "kops"), 1, `"etcd-b" is being stopped`)
	s.Try("etcd-b's turn ends", func(ctx context.Context) error {
		_, err := s.Client().Delete(ctx, "/etcdboot/adopt")
		return err
	})
	s.mustAdopt(b, "--from", "kops")
	expectExit(t, a.Run("adopt", "--from", "kops", "--allow-downtime"), 1, "would cost cluster main its quorum", "etcd-b")
	expectOldLayout()
	s.mustAdopt(b, "--revert")

	// Each command is killed after its Nth effect and run again, until both outlive N.
	for effect, killed := 1, true; killed; effect++ {
		killed = false
		for _, arguments := range [][]string{{"--from", "kops"}, {"--revert"}} {
			if arguments[0] == "--from" {
				s.waitHealthy()
			}
			a.Env = []string{fmt.Sprint(crashpoint.Variable, "=", effect)}
			result := s.adopt(a, arguments...)
			a.Env, killed = nil, killed || result.Code != 0
			if result.Code != 0 {
				expectExit(t, result, -1, fmt.Sprintf("crash point %d:", effect))
			}
			s.mustAdopt(a, arguments...)
			if arguments[0] == "--from" {
				a.MustRun("validate")
			}
		}
		expectOldLayout()
		if !killed && effect < 5 {
			t.Fatalf("only %d crash points fired", effect-1)
		}
	}
	s.waitHealthy()
	expectHealed(t, s.Cluster, before)
}

func TestAdoptFromEtcdadmUnderSystemdAcrossARebootAndBack(t *testing.T) {
	t.Parallel()
	network, ca := nspawn.NewNetwork(t), adopttest.NewCA(t)
	var machines []*nspawn.Machine
	var members []config.Member
	for _, name := range []string{"a", "b", "c"} {
		m := network.Machine(name)
		machines, members = append(machines, m), append(members, config.Member{Name: name, Address: m.Address})
	}
	for i, m := range machines {
		adopttest.Node{T: t, Root: m.Root, Self: members[i], Members: members, ClientPort: 2379, PeerPort: 2380, CA: ca}.Etcdadm()
		m.Copy(need.Etcd(t, "3.5.36"), adopttest.EtcdadmBinary)
		m.Boot()
		m.Run("systemctl", "enable", "--now", "--no-block", "etcd.service")
	}
	a := machines[0]
	call := func(m *nspawn.Machine, method, body, want string) string {
		const pki = "/etc/etcd/pki/"
		return m.Await(want, "curl", "--silent", "--show-error", "--fail", "--max-time", "5", "--cacert", pki+"ca.crt", "--cert", pki+"apiserver-etcd-client.crt",
			"--key", pki+"apiserver-etcd-client.key", "--data", body, "https://"+m.Address+":2379/v3/kv/"+method)
	}
	// identity is the start of the answer's header: the cluster's ID and the member's.
	identity := func(m *nspawn.Machine) string {
		ids, _, _ := strings.Cut(call(m, "range", `{"key":"a2V5"}`, "dmFsdWU="), "revision")
		return ids
	}
	call(a, "put", `{"key":"a2V5","value":"dmFsdWU="}`, "revision")
	before := identity(a)
	identity(machines[1])
	identity(machines[2])
	expect := func(running, stopped string) {
		t.Helper()
		if after := identity(a); after != before {
			t.Fatalf("the member is %s, was %s", after, before)
		}
		a.Await("running", "systemctl", "show", "--property=SubState", running)
		a.Await("dead", "systemctl", "show", "--property=SubState", stopped)
	}

	adopt := func(arguments ...string) lab.Result {
		return pastElections(func() lab.Result {
			out, err := a.Try(append([]string{"etcdboot", "adopt"}, arguments...)...)
			if err != nil {
				return lab.Result{Code: 1, Stderr: err.Error()}
			}
			return lab.Result{Stdout: out}
		})
	}

	a.Copy(need.Agent(t), "/root/etcdboot")
	a.Run("/root/etcdboot", "install", "--no-enable")
	expectExit(t, adopt("--from", "etcdadm"), 0, "serves again")
	expect("etcdboot-etcd@main.service", "etcd.service")
	a.PowerOff()
	a.Boot()
	expect("etcdboot-etcd@main.service", "etcd.service")
	a.Await("-10\nGOMAXPROCS=2", "sh", "-c", `cd /proc/$(systemctl show --value -p MainPID etcdboot-etcd@main); cut -d' ' -f19 stat; grep -z GOMAXPROCS environ`)
	expectExit(t, adopt("--revert"), 0)
	expect("etcd.service", "etcdboot-etcd@main.service")
	a.PowerOff()
	a.Boot()
	expect("etcd.service", "etcdboot.service")
}
