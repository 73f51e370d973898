package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/admin/status"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

// scriptsIn returns the shell blocks of one section of a page in docs.
func scriptsIn(t *testing.T, page, heading string, count int) (scripts []string) {
	t.Helper()
	text, err := os.ReadFile(nspawn.Checkout("docs", page))
	_, section, _ := strings.Cut(string(text), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		scripts = append(scripts, match[1])
	}
	if len(scripts) != count {
		t.Fatalf("%s has %d scripts under %q, want %d (%v)", page, len(scripts), heading, count, err)
	}
	return scripts
}

func expectOutput(t *testing.T, n *lab.Node, script, want string) {
	t.Helper()
	if got := n.Shell(script); got != want {
		t.Errorf("%s: %s prints %q, want %q", n.Name, script, got, want)
	}
}

// underLoad has the nodes take a step one by one, and expects the same members with every write.
func (s unitSite) underLoad(before lab.Membership, step func(*lab.Node)) {
	s.t.Helper()
	load := s.StartLoad()
	for _, n := range s.Nodes {
		step(n)
		s.WaitHealthy()
		s.WriteKeys(2, n)
	}
	load.Stop()
	s.t.Logf("%d writes were acknowledged meanwhile", load.Acknowledged())
	expectHealed(s.t, s.Cluster, before)
}

// adopt takes a node over. After the last, it waits out the roll that closes the peer ports, which may restart any etcd.
func (s unitSite) adopt(n *lab.Node, arguments ...string) lab.Result {
	s.t.Helper()
	result := runAdopt(n, append([]string{"--from", "systemd"}, arguments...)...)
	if expectExit(s.t, result, 0); n != s.Nodes[len(s.Nodes)-1] {
		return result
	}
	s.Eventually("every agent has seen the others, and has nothing left to change", func() error {
		var report status.Report
		r := n.Run("status", "--json")
		settled := r.Code == 0 && json.Unmarshal([]byte(r.Stdout), &report) == nil && !strings.Contains(r.Stdout, "no agent answers for")
		for _, cluster := range report.Clusters {
			for _, m := range cluster.Members {
				settled = settled && m.Agent != nil && m.Agent.Phase == record.Voting && !m.Agent.Change.Exists()
			}
		}
		if !settled {
			return fmt.Errorf("status gives %s", r)
		}
		return nil
	})
	return result
}

func (s unitSite) expectRunning(n *lab.Node, running, stopped string) {
	s.t.Helper()
	expectOutput(s.t, n, "systemctl show --value -p SubState "+running, "running")
	// An etcd lets go of its ports and data a little before it exits.
	s.Eventually(stopped+" has ended on "+n.Name, func() error { return n.TryShell(`test "$(systemctl show --value -p SubState "$1")" = dead`, stopped) })
}

func (s unitSite) reboot(n *lab.Node) {
	n.PowerCut()
	n.PowerOn()
	s.WaitHealthy()
}

const agentsEtcd = "etcdboot-etcd@main"

func TestAdoptFromKubesprayUnderLoadAndRevert(t *testing.T) {
	s := newUnitSite(t, 3)
	for _, n := range s.Nodes {
		s.kubespray(n)
	}
	before := s.WaitHealthy()
	events := func() (ids string) {
		for _, n := range s.Nodes {
			s.Try(n.Name+" serves events", func(ctx context.Context) error {
				response, err := s.ClientAt(2383, n).Put(ctx, "event", n.Name)
				if err == nil {
					ids += fmt.Sprintln(response.Header.ClusterId, response.Header.MemberId)
				}
				return err
			})
		}
		return ids
	}
	eventsBefore := events()
	s.underLoad(before, func(n *lab.Node) {
		s.adopt(n)
		s.expectRunning(n, agentsEtcd, "etcd")
		s.expectRunning(n, "etcdboot-etcd@events", "etcd-events")
		// Prometheus, and a client with one of Kubespray's certificates and names.
		s.Others(n)[0].Shell(`curl -fsS "http://$1:2381/metrics" | grep etcd_server_has_leader; cd /etc/ssl/etcd/ssl
			curl -fsS --cacert ca.pem --cert admin-?.pem --key admin-?-key.pem --resolve "etcd.kube-system.svc:2379:$1" https://etcd.kube-system.svc:2379/version`, n.Address)
	})
	a := s.Nodes[0]
	expectExit(t, runAdopt(a, "--revert"), 0)
	s.WaitHealthy()
	if after := events(); after != eventsBefore {
		t.Errorf("the events members are %s, were %s", after, eventsBefore)
	}
	expectHealed(t, s.Cluster, before)
	s.expectRunning(a, "etcd", agentsEtcd)
	s.expectRunning(a, "etcd-events", "etcdboot-etcd@events")
}

func TestAdoptFromThreeKindsOfUnitUnderLoadAndRevert(t *testing.T) {
	s := newUnitSite(t, 3)
	a, b, c := s.Nodes[0], s.Nodes[1], s.Nodes[2]
	s.hardWay(a)
	s.ansibleRole(b)
	s.ownUnit(c)
	units := map[*lab.Node]string{a: "etcd", b: "etcd.service", c: "store@prod"}
	before := s.WaitHealthy()
	s.write(a, "/etc/systemd/system/api.service", tlsPeers, "[Unit]\nRequires=etcd.service\nAfter=etcd.service\n[Service]\nExecStart=sleep infinity\n")
	a.Shell("systemctl daemon-reload && systemctl start api")
	const owners = "stat -c '%U:%G %a' /srv/store/c.etcd /srv/store/c.etcd/member/snap/db /srv/store/*.pem"
	owned := c.Shell(owners)

	// The user etcd could not get at the data, which has to be found before anything stops.
	c.Shell("chmod 700 /srv; chown store /srv")
	expectExit(t, runAdopt(c, "--from", "systemd", "--unit", units[c]), 1, "chmod a+x /srv")
	s.expectRunning(c, units[c], agentsEtcd)
	c.Shell("chmod a+x /srv")

	s.underLoad(before, func(n *lab.Node) {
		s.adopt(n, "--unit", units[n])
		s.expectRunning(n, agentsEtcd, units[n])
	})
	s.expectRunning(a, "api", "etcd")
	expectOutput(t, c, "find /run -maxdepth 1 -name store-stopped", "")
	s.reboot(c)
	s.expectRunning(c, agentsEtcd, units[c])
	expectOutput(t, c, `cd /proc/$(systemctl show --value -p MainPID `+agentsEtcd+`)
		stat -c %U .; cut -d' ' -f19 stat; grep -zE 'GOMAXPROCS|SNAPSHOT_COUNT' environ | sort -z | tr '\0' ' '`, "etcd\n3\nETCD_SNAPSHOT_COUNT=7000 GOMAXPROCS=3")
	c.Shell(`ip address add 198.51.100.7/32 dev lo; cd /srv/store
		for port in 2379 4001; do curl -fsS --cacert ca.pem --cert peer.pem --key peer-key.pem --resolve "localhost:$port:198.51.100.7" "https://localhost:$port/version"; done`)

	s.underLoad(before, func(n *lab.Node) { expectExit(t, runAdopt(n, "--revert"), 0) })
	for n, unit := range units {
		s.expectRunning(n, unit, agentsEtcd)
	}
	expectOutput(t, c, owners, owned)
	expectOutput(t, c, "find /etc/systemd -name '*adopted*'", "")
}

func TestDebiansEtcdGetsTLSByTheBookAndIsAdopted(t *testing.T) {
	s := newUnitSite(t, 3)
	packages, _ := filepath.Glob(filepath.Join(need.Etcd(t, "3.4"), "../../../etcd-server_*.deb"))
	if len(packages) != 1 {
		t.Fatalf("found the packages %q", packages)
	}
	for _, n := range s.Nodes {
		n.Install(packages[0], "/root/etcd-server.deb")
		n.Install(need.Program(t, "etcdctl"), "/usr/bin/etcdctl")
		// The lab has etcdboot, and so its user, before the package; a real node has them the other way round.
		n.Shell("userdel etcd && dpkg -i /root/etcd-server.deb && systemctl start etcd")
		if n == s.Nodes[0] {
			expectExit(t, n.Run("adopt", "--from", "systemd"), 1, "has no TLS", "docs/start/adopting.md")
		}
		n.Shell(`systemctl stop etcd; rm -r /var/lib/etcd/default; mkdir -p /etc/etcd; cp -r "$1" /etc/etcd/pki`, caDir)
		s.write(n, "/etc/default/etcd", "http://%s:2380", `DAEMON_ARGS="--snapshot-count 9000 --max-wals=7"
ETCD_LISTEN_PEER_URLS="http://{address}:2380"
ETCD_LISTEN_CLIENT_URLS="http://{address}:2379,http://localhost:2379"
ETCD_INITIAL_ADVERTISE_PEER_URLS="http://{address}:2380"
ETCD_ADVERTISE_CLIENT_URLS="http://{address}:2379"
ETCD_INITIAL_CLUSTER="{cluster}"
`)
		s.startUnits(n, "etcd")
	}
	putPlainly := func(n *lab.Node, key string) {
		s.Eventually(n.Name+" takes a write without TLS", func() error { return n.TryShell(`etcdctl put "plain/$1" "$1"`, key) })
	}
	// The member stays down for a while, in which the other two have to be a quorum.
	round := func(n *lab.Node, script string, meanwhile func()) {
		n.Shell("ADDRESS=$1\n"+strings.Replace(script, "systemctl restart", "systemctl stop", 1), n.Address)
		meanwhile()
		n.Shell("systemctl start etcd")
	}
	rounds := scriptsIn(t, "start/adopting.md", "Turning TLS on", 2)
	for _, n := range s.Nodes {
		putPlainly(n, "first-"+n.Name)
	}
	for _, n := range s.Nodes {
		round(n, rounds[0], func() { putPlainly(s.Others(n)[0], "without-"+n.Name) })
		putPlainly(n, "after-"+n.Name)
	}
	s.ClientPort = 2479
	load := s.StartLoad()
	for _, n := range s.Nodes {
		round(n, rounds[1], func() { s.WriteKeys(2, s.Others(n)...) })
	}
	load.Stop()
	s.ClientPort = 2379
	before := s.WaitHealthy()

	s.underLoad(before, func(n *lab.Node) {
		expectExit(t, s.adopt(n, "--unit", "etcd2"), 0, "stop etcd.service", "never purge")
	})
	a := s.Nodes[0]
	s.ClientPort = 2479
	s.CheckKeys()
	expectOutput(t, a, "etcdboot etcdctl get --prefix --keys-only plain/ | grep -c .", "9")
	expectOutput(t, a, "grep -E 'DATA_DIR|MAX_WALS' /etc/etcdboot/etcd-main.env", "ETCD_DATA_DIR=\"/var/lib/etcd/default\"\nETCD_MAX_WALS=\"7\"")
	// An upgrade of the package restarts its unit.
	a.Shell("dpkg -i /root/etcd-server.deb")
	expectOutput(t, a, "systemctl show --value -p SubState etcd", "dead")
	expectExit(t, runAdopt(a, "--revert"), 0)
	expectHealed(t, s.Cluster, before)
	s.expectRunning(a, "etcd", agentsEtcd)
}

func TestUnitsThatCannotBeAdoptedAreLeftRunning(t *testing.T) {
	s := newUnitSite(t, 1)
	n := s.Nodes[0]
	refused := func(code int, says string, arguments ...string) {
		t.Helper()
		expectExit(t, n.Run(append([]string{"adopt", "--from", "systemd", "--allow-downtime"}, arguments...)...), code, says)
		expectOutput(t, n, "find /etc /var/lib -name etcdboot-adopted.conf -o -name adopt.json", "")
	}
	refused(1, "systemd has no unit etcd.service")
	expectExit(t, n.Run("adopt", "--from", "kubeadm", "--unit", "etcd"), 2, "--unit is only for")

	// Under Kubespray's docker wrapper the unit has only docker's client, and etcd is the daemon's child.
	s.write(n, "/etc/systemd/system/wrapper.service", tlsPeers, "[Service]\nExecStart=/bin/bash -c 'sleep infinity; true'\n")
	s.hardWay(n)
	s.WaitHealthy()
	refused(1, "wrapper.service is not running", "--unit", "wrapper")
	n.Shell("systemctl start wrapper")
	refused(1, "etcd_deployment_type: host", "--unit", "wrapper")
	refused(1, "give each unit once", "--unit", "etcd", "--unit", "etcd.service")

	unit := n.ReadFile("/etc/systemd/system/etcd.service")
	restartWith := func(from, to string) {
		s.write(n, "/etc/systemd/system/etcd.service", tlsPeers, strings.ReplaceAll(unit, from, to))
		n.Shell("systemctl daemon-reload && systemctl restart etcd")
	}
	for _, c := range []struct{ from, to, says string }{
		{"https://127.0.0.1:2379", "http://127.0.0.1:2379", "also serves clients at http://127.0.0.1:2379"},
		{"--listen-client-urls https://" + n.Address + ":2379,", "--listen-client-urls ", "not at the address that it has for peers"},
		{"Type=notify", "Type=notify\nBindReadOnlyPaths=" + caDir + "/ca.crt:/etc/etcd/ca.pem", "there only for this unit"},
		{"Type=notify", "Type=notify\nRootDirectory=/srv/root\nMountAPIVFS=yes\nBindPaths=/usr /etc /var/lib/etcd /run/systemd", "runs etcd in a container"},
	} {
		n.Shell("mkdir -p /srv/root")
		restartWith(c.from, c.to)
		refused(1, c.says)
	}
	// A member with data needs none of the --initial flags.
	unit = regexp.MustCompile(`  --initial-.*\n`).ReplaceAllString(unit, "")
	restartWith("", "")
	expectExit(t, n.Run("adopt", "--from", "systemd", "--allow-downtime", "--dry-run"), 0, "address: "+n.Address)
	s.write(n, "/etc/systemd/system/api.service", tlsPeers, "[Unit]\nBindsTo=etcd.service\n[Service]\nExecStart=sleep infinity\n")
	expectExit(t, n.Exec(exec.Command("systemctl", "start", "api")), 0)
	refused(1, "api.service would not run without etcd.service")
}

func TestAdoptAndRevertNameWhatIsInTheWayAndTheWayBackByHandWorks(t *testing.T) {
	s := newUnitSite(t, 1)
	n := s.Nodes[0]
	s.hardWay(n)
	before := s.WaitHealthy()
	s.WriteKeys(3)
	n.Install(need.Program(t, "etcdctl"), "/usr/bin/etcdctl")
	const file = "/etc/systemd/system/etcd.service"
	etcdctl := func(commands ...string) {
		for _, command := range commands {
			n.Shell("cd /etc/etcd; etcdctl --cacert ca.pem --cert kubernetes.pem --key kubernetes-key.pem --endpoints https://127.0.0.1:2379 " + command)
		}
	}
	adopt := func(code int, says ...string) {
		t.Helper()
		expectExit(t, n.Run("adopt", "--from", "systemd", "--allow-downtime"), code, says...)
	}
	restartWith := func(edit string) {
		n.Shell(`sed -i "$1" "$2" && systemctl daemon-reload && systemctl restart etcd`, edit, file)
	}
	n.Shell(`useradd -r store; cd /etc/etcd; openssl genrsa -out jwt.key 2048; openssl rsa -in jwt.key -pubout -out jwt.pub
		chmod 755 .; chmod 644 jwt.*; chown -R store: . /var/lib/etcd`)
	restartWith(`s|^Type=notify|&\nUser=store\nWorkingDirectory=/etc/etcd|; s/--name/--auth-token jwt,pub-key=jwt.pub,priv-key=jwt.key,sign-method=RS256 &/`)

	etcdctl("user add root:secret", "user grant-role root root", "auth enable")
	restartWith("s/ --client-cert-auth/&=false/")
	adopt(1, "without --client-cert-auth")
	restartWith("s/auth=false/auth/")
	adopt(1, `grant-role "kubernetes" root`)
	etcdctl("--user root:secret auth disable")

	n.Shell("mkdir /var/lib/etcd/www; chmod 755 /var/lib/etcd")
	adopt(1, "also holds /var/lib/etcd/www")
	n.Shell("chmod o= /var/lib/etcd")
	adopt(0)

	refused := func(says string) {
		t.Helper()
		expectExit(t, n.Run("adopt", "--revert", "--allow-downtime"), 1, says)
		s.expectRunning(n, agentsEtcd, "etcd")
	}
	n.Shell(`mv "$1" /root/unit && systemctl daemon-reload`, file)
	refused("etcd.service is not-found")
	n.Shell(`sed 's|bin/etcd|bin/gone|; s|^Type=notify|&\nEnvironmentFile=/needed\nEnvironmentFile=-/optional|' /root/unit >"$1" && systemctl daemon-reload`, file)
	refused("without /needed and /usr/local/bin/gone;")
	n.Shell(`mv /root/unit "$1"`, file)

	n.Shell("UNIT=etcd.service OWNER=store DATADIR=/var/lib/etcd\n" + scriptsIn(t, "start/adopting.md", "Going back by hand", 1)[0])
	s.reboot(n)
	expectHealed(t, s.Cluster, before)
	s.expectRunning(n, "etcd", "etcdboot")
}
