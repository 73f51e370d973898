package e2e

import (
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/systemd"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestUnderSystemdATakenPortCostsNoMemberAndAFreeOneIsRolledTo(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Systemd: true})
	takePort(4000, c.Nodes...)
	setCluster(c, "ports: {client: 4000, peer: 4001}")
	c.PowerCut()
	c.Start()
	for _, n := range c.Nodes {
		expectChange(t, c, n, decide.Refused, true, "address already in use")
	}
	expectHealed(t, c, before)

	c.ClientPort, c.PeerPort = 3379, 3380
	setCluster(c, "ports: {client: 3379, peer: 3380}")
	expectHealed(t, c, before)
	waitKept(c)
	expectRestarts(t, c, 3)
}

func TestUnderSystemdARevertGoesBackToTheFlagsThatTheLastReleaseRan(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Systemd: true, Agent: need.Released(t)})
	a, env := c.Node("a"), systemd.EnvPath("main")
	a.Install(need.Etcd(t, "3.7.4"), "/opt/etcd")
	// On the real data this etcd works only with the settings that it first had.
	installScript(c, "/opt/set-in-its-ways", `[ $# = 0 ] && [ -e /opt/first.env ] && ! cmp -s /opt/first.env `+env+` && exit 2; exec /opt/etcd "$@"`)
	setEtcd("binary: /opt/set-in-its-ways", a)
	c.Start()
	c.WriteKeys(5)
	waitKept(c)
	before, ran := c.WaitHealthy(), a.ReadFile(env)
	a.Shell(`install -m 644 "$1" /opt/first.env`, env)

	updateAgents(t, c)
	expectChange(t, c, a, decide.Failed, true, "keeps exiting")
	if now := a.ReadFile(env); now != ran {
		t.Errorf("etcd ran with\n%s\nand now with\n%s", ran, now)
	}
	expectHealed(t, c, before)
}
