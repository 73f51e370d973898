package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// caFiles are the contents of ca.crt and ca.key.
type caFiles struct{ cert, key string }

func currentCA(n *lab.Node) caFiles {
	return caFiles{n.ReadFile(lab.CACertFile), n.ReadFile(lab.CAKeyFile)}
}

// anotherCA makes a CA, and puts it in /new on every node.
func anotherCA(c *lab.Cluster) caFiles {
	a := c.Node("a")
	a.MustRun("pki", "init", "--dir", a.Root+"/new")
	ca := caFiles{a.ReadFile("/new/ca.crt"), a.ReadFile("/new/ca.key")}
	c.WriteFile("/new/ca.crt", ca.cert)
	c.WriteFile("/new/ca.key", ca.key)
	return ca
}

func (ca caFiles) putOn(nodes ...*lab.Node) {
	for _, n := range nodes {
		n.WriteFile(lab.CACertFile, ca.cert)
		n.WriteFile(lab.CAKeyFile, ca.key)
	}
}

// useBothCAs lets the lab's clients go on whichever CA the members have.
func useBothCAs(t *testing.T, c *lab.Cluster, other caFiles) {
	t.Helper()
	c.TLS.RootCAs.AppendCertsFromPEM([]byte(other.cert))
	c.TLS.Certificates = append(c.TLS.Certificates, issuePair(t, c.Node("a"), "admin", "--ca-dir", c.Node("a").Root+"/new", "--host", "admin.test"))
}

func issuePair(t *testing.T, n *lab.Node, name string, flags ...string) tls.Certificate {
	t.Helper()
	n.MustRun(slices.Concat([]string{"pki", "issue", "--out", n.Root + "/issued"}, flags, []string{name})...)
	pair, err := tls.LoadX509KeyPair(n.Path("/issued", name+".crt"), n.Path("/issued", name+".key"))
	if err != nil {
		t.Fatal(err)
	}
	return pair
}

// waitStatusSays waits until `status` on the node finds the cluster healthy, and has the node's warning.
func waitStatusSays(c *lab.Cluster, n *lab.Node, warning string) {
	waitWarning(c, n, warning)
	c.Eventually("status is healthy and says "+warning, func() error {
		if r := n.Run("status"); r.Code != 0 || !strings.Contains(strings.Join(strings.Fields(r.Stdout), " "), warning) {
			return errors.New(r.String())
		}
		return nil
	})
}

func waitNoWarnings(c *lab.Cluster) {
	for _, n := range c.Others() {
		waitAgent(c, n, "it warns of nothing", func(s decide.Status) bool { return len(s.Warnings) == 0 && !s.Change.Exists() })
	}
}

func rebootAll(c *lab.Cluster) {
	c.PowerCut()
	c.Start()
}

// issuedBy fails unless the node's three certificates are of a CA with such a name.
func issuedBy(t *testing.T, n *lab.Node, ca string) error {
	for _, file := range []string{"server.crt", "peer.crt", "client.crt"} {
		if issuer := certificateOn(t, n, pkiDir+file).Issuer.CommonName; !strings.HasPrefix(issuer, ca) {
			return fmt.Errorf("%s on %s is of %s", file, n.Name, issuer)
		}
	}
	return nil
}

// trustsOnly waits until every member's copies hold this CA alone, and its etcd has been restarted with them.
func trustsOnly(c *lab.Cluster, ca caFiles) {
	c.Eventually("one CA is trusted", func() error {
		for _, n := range c.Others() {
			if n.ReadFile(pkiDir+"client-ca.crt") != ca.cert || n.ReadFile(pkiDir+"peer-ca.crt") != ca.cert {
				return errors.New(n.Name + " trusts another")
			}
		}
		return nil
	})
	waitNoWarnings(c)
}

func TestACAThatReplacesTheOldOneAtAStrokeIsHeldBack(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Config: apiServerClient})
	a, b := c.Node("a"), c.Node("b")
	old, wrong, pids, apiServer := currentCA(a), anotherCA(c), a.EtcdPIDs(), a.ReadFile("/k8s/client.crt")

	wrong.putOn(a)
	waitStatusSays(c, a, "with no overlap")
	wrong.putOn(c.Nodes...)
	waitStatusSays(c, b, "with no overlap")
	expectExit(t, a.Run("pki", "renew"), 1, "with no overlap")
	if !slices.Equal(pids, a.EtcdPIDs()) {
		t.Error("etcd was restarted")
	}

	rebootAll(c)
	c.WriteKeys(5)
	expectHealed(t, c, before)
	waitStatusSays(c, a, "with no overlap")
	if err := issuedBy(t, a, "lab CA"); err != nil || a.ReadFile("/k8s/client.crt") != apiServer {
		t.Errorf("a certificate was replaced: %v", err)
	}

	old.putOn(c.Nodes...)
	trustsOnly(c, old)
	expectHealed(t, c, before)
}

func TestANewMachineWithTheWrongCATakesTheRightOne(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Volumes: true})
	b := c.Node("b")
	right, wrong := currentCA(b), anotherCA(c)
	b.ReplaceRootDisk()
	wrong.putOn(b)
	b.Start()
	c.Eventually("b has started etcd with the wrong CA", func() error {
		if len(b.EtcdPIDs()) == 0 {
			return errors.New("not yet")
		}
		return issuedBy(t, b, "etcdboot CA")
	})
	b.Stop()
	right.putOn(b)
	b.Start()
	expectHealed(t, c, before)
}

func TestTheOldCAComesBackAfterEveryRootDiskHadAWrongOne(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 2, Volumes: true})
	old, wrong := currentCA(c.Node("a")), anotherCA(c)
	c.PowerCut()
	for _, n := range c.Nodes {
		n.ReplaceRootDisk()
	}
	wrong.putOn(c.Nodes...)
	c.Start()
	c.Eventually("the members vote with the only CA that they know", func() error {
		for _, n := range c.Nodes {
			if r := n.Run("status"); r.Code != 0 || strings.Contains(n.ReadFile("/var/lib/etcdboot/main/certificates.json"), "unproven") {
				return errors.New(r.String())
			}
		}
		return nil
	})
	old.putOn(c.Nodes...)
	expectHealed(t, c, before)
}

func TestTheAgentsKeepARotationInOrder(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3})
	a := c.Node("a")
	old, fresh := currentCA(a), anotherCA(c)
	useBothCAs(t, c, fresh)
	c.Start()
	before := c.WaitHealthy()
	waitKept(c)
	load := c.StartLoad()

	// a is a step ahead, twice.
	caFiles{old.cert + fresh.cert, fresh.key}.putOn(a)
	waitStatusSays(c, a, "are held back until they are accepted by b, c")
	if err := issuedBy(t, a, "lab CA"); err != nil {
		t.Error(err)
	}
	fresh.putOn(a)
	caFiles{old.cert + fresh.cert, old.key}.putOn(c.Others(a)...)
	waitStatusSays(c, a, "may still be in use on b, c")
	// The clients' side and the peers' move on their own, and either gives that warning.
	c.Eventually("a uses the new CA", func() error { return issuedBy(t, a, "etcdboot CA") })
	if !strings.Contains(a.ReadFile(pkiDir+"peer-ca.crt"), old.cert) {
		t.Error("a no longer trusts the old CA")
	}

	fresh.putOn(c.Nodes...)
	trustsOnly(c, fresh)
	load.Stop()
	expectHealed(t, c, before)
}

// TestALostCAIsReplaced follows docs/operate/certificates.md, and then takes it all back.
func TestALostCAIsReplaced(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 2})
	a := c.Node("a")
	old, fresh := currentCA(a), anotherCA(c)
	useBothCAs(t, c, fresh)
	c.Start()
	before := c.WaitHealthy()
	c.WriteKeys(5)
	waitKept(c)

	caFiles{fresh.cert + a.ReadFile(pkiDir+"client-ca.crt"), fresh.key}.putOn(c.Nodes...)
	c.Eventually("the new CA has signed", func() error {
		return errors.Join(issuedBy(t, a, "etcdboot CA"), issuedBy(t, c.Node("b"), "etcdboot CA"))
	})
	fresh.putOn(c.Nodes...)
	trustsOnly(c, fresh)

	old.putOn(c.Nodes...)
	rebootAll(c)
	trustsOnly(c, old)
	expectHealed(t, c, before)
}

func TestAWrongPKISettingOnEveryNodeStopsNobody(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ pki, warning string }{
		"another peer CA":           {"peerCACert: /new/ca.crt, peerCAKey: /new/ca.key", "with no overlap"},
		"another CA's key":          {"caKey: /new/ca.key", "belongs to none"},
		"a missing pair":            {"caKey: null, server: {cert: /absent.crt, key: /absent.key}", "a pre-issued certificate is not used"},
		"another CA's pair":         {"caKey: null, server: {cert: /issued/foreign.crt, key: /issued/foreign.key}", "unknown authority"},
		"another machine's pair":    {"peer: {cert: /issued/other.crt, key: /issued/other.key}", "but this member is"},
		"a directory under a file":  {"dir: /etc/hostname/pki", "the change of pki.dir is held back"},
		"a client over the trust":   {"clients: [{name: app, cert: " + pkiDir + "client-ca.crt, key: /app.key}]", "the member itself needs"},
		"a client over other files": {"clients: [{name: app, cert: /new/ca.crt, key: /app.key}, {name: b, cert: /b.crt, key: /etc/hostname}]", "holds a CA"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, before := upWithKeys(t, lab.Options{Members: 2})
			a, other := c.Node("a"), anotherCA(c)
			for _, n := range c.Nodes {
				issuePair(t, n, "foreign", "--ca-dir", n.Root+"/new", "--host", n.Address)
				issuePair(t, n, "other", "--peer", "--host", "198.51.100.1")
			}
			hostname := a.ReadFile("/etc/hostname")
			c.Layer("20-wrong", "pki: {"+test.pki+"}")
			waitStatusSays(c, a, test.warning)
			rebootAll(c)
			expectHealed(t, c, before)
			waitStatusSays(c, a, test.warning)
			if a.ReadFile("/new/ca.crt") != other.cert || a.ReadFile("/etc/hostname") != hostname {
				t.Error("another's file was overwritten")
			}
			c.Layer("20-wrong", "{}")
			waitNoWarnings(c)
			expectHealed(t, c, before)
		})
	}
}

func TestAPreIssuedCertificateIsCheckedBeforeEtcdSeesIt(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3, Config: "pki: {caKey: null, server: {cert: /issued/member.crt, key: /issued/member.key}}"})
	anotherCA(c)
	issue := func(dir string) {
		for _, n := range c.Nodes {
			issuePair(t, n, "member", "--ca-dir", n.Root+dir, "--host", n.Address)
		}
	}
	issue("/etc/etcdboot/pki")
	c.Start()
	before, a := c.WaitHealthy(), c.Node("a")
	c.WriteKeys(5)
	waitKept(c)

	issue("/new")
	waitStatusSays(c, a, "a pre-issued certificate is not used")
	rebootAll(c)
	expectHealed(t, c, before)

	// A renewal waits for nobody who is down.
	c.Node("c").PowerCut()
	issue("/etc/etcdboot/pki")
	c.Eventually("etcd serves the renewed certificate", func() error {
		served, err := servedCertificate(c, a, c.ClientPort, c.TLS)
		if err == nil && !served.Equal(certificateOn(t, a, "/issued/member.crt")) {
			err = errors.New("not yet")
		}
		return err
	})
}

func TestCertificatesMoveToANewDirectoryAndBack(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 2})
	a, old := c.Node("a"), currentCA(c.Node("a"))
	// The move must not let a wrong CA slip in.
	anotherCA(c).putOn(c.Nodes...)
	c.PowerCut()
	c.Layer("20-dir", "pki: {dir: /srv/pki, extraSANs: [wrong.test]}")
	c.Start()
	expectHealed(t, c, before)
	waitStatusSays(c, a, "with no overlap")
	expectExit(t, a.Run("etcdctl", "--env"), 0, "/srv/pki/client.crt")

	old.putOn(c.Nodes...)
	c.Layer("20-dir", "{}")
	// The warning may end before the agent has read the new setting.
	c.Eventually("the certificates have moved back", func() error {
		if r := a.Run("etcdctl", "--env"); r.Code != 0 || !strings.Contains(r.Stdout, pkiDir+"client.crt") {
			return errors.New(r.String())
		}
		return nil
	})
	waitNoWarnings(c)
	expectHealed(t, c, before)
}

func TestUnderSystemdAWrongCAAndADirectoryOutOfEtcdsReachStopNobody(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 2, Systemd: true})
	a := c.Node("a")
	old := currentCA(a)
	a.MustRun("pki", "init", "--dir", "/new")
	caFiles{a.ReadFile("/new/ca.crt"), a.ReadFile("/new/ca.key")}.putOn(c.Nodes...)
	c.Layer("20-dir", "pki: {dir: /root/pki}")
	waitWarning(c, a, "with no overlap")
	rebootAll(c)
	expectHealed(t, c, before)

	old.putOn(c.Nodes...)
	c.Layer("20-dir", "{}")
	waitNoWarnings(c)
	expectHealed(t, c, before)
}
