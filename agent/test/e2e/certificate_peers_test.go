package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// onlyClientPortOpens fails unless the certificate opens the client port of each node, and neither of the other two.
func onlyClientPortOpens(c *lab.Cluster, cert tls.Certificate, nodes ...*lab.Node) (problems error) {
	client := &tls.Config{RootCAs: c.TLS.RootCAs, Certificates: []tls.Certificate{cert}}
	for _, n := range nodes {
		_, err := servedCertificate(c, n, c.ClientPort, client)
		problems = errors.Join(problems, err)
		for _, port := range []int{c.PeerPort, c.AgentPort} {
			if _, err := servedCertificate(c, n, port, client); err == nil || !strings.Contains(err.Error(), "bad certificate") {
				problems = errors.Join(problems, fmt.Errorf("%s:%d does not turn the certificate down: %v", n.Name, port, err))
			}
		}
	}
	return problems
}

func TestAClientsCertificateOpensNoPeerPortOfANewCluster(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"", "3.4", "3.5.36", "3.6.17"} {
		t.Run("etcd"+version, func(t *testing.T) {
			t.Parallel()
			c := lab.Up(t, lab.Options{Members: 2, Etcd: version})
			a, here := c.Node("a"), c.Listen().Addr().(*net.TCPAddr).IP.String()
			for name, flags := range map[string][]string{
				"app": nil, "a": nil, "127.0.0.1": nil, "peer": {"--peer"}, "server": {"--host", here, "--host", "localhost"},
			} {
				if err := onlyClientPortOpens(c, issuePair(t, a, name, flags...), c.Nodes...); err != nil {
					t.Errorf("pki issue %s %s: %v", flags, name, err)
				}
			}
			expectExit(t, a.Run("pki", "issue", "--out", a.Root, "--host", "127.0.0.1", "app"), 1, "opens the peer ports")
			waitNoWarnings(c)
			if strings.Contains(a.Log(), "restarting etcd") {
				t.Error("it took a restart")
			}
		})
	}
}

func TestTheReleasedClustersPeerPortsCloseNodeByNode(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Agent: need.Released(t)})
	a, b, joiner := c.Node("a"), c.Node("b"), c.Node("c")
	app := issuePair(t, a, "app")
	load := c.StartLoad()
	for _, n := range c.Nodes {
		n.Stop()
		n.SetAgent(need.Agent(t))
		n.Start()
		c.Eventually(n.Name+" turns the client away", func() error { return onlyClientPortOpens(c, app, n) })
		c.WaitHealthy()
		waitKept(c)
	}
	load.Stop()

	// One goes back, and has the release issue its certificates. Another joins with the release.
	b.Stop()
	b.SetAgent(need.Released(t))
	b.Shell(`rm -r "$ROOT$1"`, pkiDir)
	b.Start()
	before = expectHealed(t, c, before)
	joiner.Reimage()
	joiner.SetAgent(need.Released(t))
	joiner.Start()
	expectHealed(t, c, before, joiner)
	if err := onlyClientPortOpens(c, app, a); err != nil {
		t.Error(err)
	}
}

func TestAnOperatorsOwnPeerRestrictionKeepsWorking(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 2, Config: `clusters: [{name: main, etcd: {flags: {peer-cert-allowed-cn: "a,b"}}}]`})
	a := c.Node("a")
	if err := onlyClientPortOpens(c, issuePair(t, a, "app"), c.Nodes...); err != nil {
		t.Error(err)
	}
	if _, err := servedCertificate(c, a, c.PeerPort, c.TLS); err == nil {
		t.Error("etcd admits a name that the flag leaves out")
	}
}

func TestStatusSaysWhyThePeerPortsStayOpen(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	a, b := c.Node("a"), c.Node("b")

	// Certificates from elsewhere lack what the agents tell a member's by, so the ports must open first.
	for _, n := range c.Nodes {
		n.WriteFile("/elsewhere.yaml", c.Configuration(c.Others(n)...))
		issuePair(t, n, "member", "--config", "/elsewhere.yaml", "--host", n.Address)
	}
	const preIssued = "pki: {peer: {cert: /issued/member.crt, key: /issued/member.key}}"
	a.WriteFile("/etc/etcdboot/config.d/20-pre-issued.yaml", preIssued)
	waitStatusSays(c, a, "turned down by b, c")
	c.Layer("20-pre-issued", preIssued)
	c.Eventually("the pre-issued certificates are in use", func() (err error) {
		for _, n := range c.Nodes {
			if certificateOn(t, n, pkiDir+"peer.crt").VerifyHostname("127.0.0.1") == nil {
				err = errors.New(n.Name + " still has its own")
			}
		}
		return err
	})
	waitStatusSays(c, a, "this member's is pre-issued")

	b.WriteFile("/etc/etcdboot/config.d/20-pre-issued.yaml", "{}")
	waitStatusSays(c, b, "the peer certificate of a, c does not cover 127.0.0.1")
	expectHealed(t, c, before)
}

func TestThePeerPortsStayOpenWhileAMemberHasNoAgent(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 2, Agent: need.Released(t)})
	a, b := c.Node("a"), c.Node("b")
	b.Filter(fmt.Sprintf("tcp dport %d reject with tcp reset", c.AgentPort))
	a.Stop()
	a.SetAgent(need.Agent(t))
	a.Start()
	waitStatusSays(c, a, "no agent answers for b")
	app := &tls.Config{RootCAs: c.TLS.RootCAs, Certificates: []tls.Certificate{issuePair(t, a, "app")}}
	if _, err := servedCertificate(c, a, c.PeerPort, app); err != nil {
		t.Errorf("the port was closed on a guess: %v", err)
	}
}

func TestANewRootDiskKeepsThePeerPortsClosedWhileAMemberIsDown(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 3, Volumes: true})
	a := c.Node("a")
	app := issuePair(t, a, "app")
	c.Node("c").PowerCut()
	a.ReplaceRootDisk()
	a.Start()
	c.Eventually("a turns the client away", func() error { return onlyClientPortOpens(c, app, a) })
}
