package e2e

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// updateAgents gives each node in turn the etcdboot under test.
func updateAgents(t *testing.T, c *lab.Cluster) {
	t.Helper()
	for _, n := range c.Nodes {
		n.Stop()
		n.SetAgent(need.Agent(t))
		n.Start()
		c.WaitHealthy()
	}
}

func TestFlagsThatLetEtcdStartAndBreakItNeverReachAMember(t *testing.T) {
	t.Parallel()
	for name, mistake := range map[string]struct{ flags, mention, former string }{
		"transactions": {"max-txn-ops: 0", "it takes no transaction", ""},
		"writes":       {"max-request-bytes: 500", "it takes no write", ""},
		"quota":        {"quota-backend-bytes: 1000000", "would stop the cluster's writes", ""},
		"ciphers":      {"cipher-suites: TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "a client of TLS 1.2", "cipher-suites: TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true, Config: "clusters: [{name: main, etcd: {flags: {" + mistake.former + "}}}]"})
			c.Try("the database grows", func(ctx context.Context) error {
				_, err := c.Client().Put(ctx, "/large", strings.Repeat("x", 1<<20))
				return err
			})
			waitIdle(c, c.Node("a"))
			untouched := expectUntouched(t, c.Nodes...)
			setEtcd("flags: {"+mistake.flags+"}", c.Nodes...)
			for _, n := range c.Nodes {
				expectChange(t, c, n, decide.Refused, true, mistake.mention)
			}
			untouched()
			c.PowerCut()
			c.Start()
			c.WriteKeys(1)
			setEtcd("", c.Nodes...)
			waitKept(c)
			expectHealed(t, c, before)
			expectRestarts(t, c, 0)
		})
	}
}

func TestAFlagThatBreaksTheLockItselfIsTakenBack(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3, Loopback: true, Agent: need.Released(t)})
	setEtcd("flags: {max-txn-ops: 0}", c.Nodes...)
	c.Start()
	before := c.WaitHealthy()
	c.WriteKeys(20)
	waitKept(c)
	updateAgents(t, c)

	setEtcd("flags: {max-txn-ops: 100}", c.Nodes...)
	waitFlag(c, "--max-txn-ops=100", c.Nodes...)
	waitKept(c)
	restartsInTurn(t, c)
	expectHealed(t, c, before)
}

func TestABinaryThatFailsLongAfterItsRollIsTakenBack(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	installScript(c, "/opt/fragile", `[ -e "`+a.Path("/broken")+`" ] && exit 2; exec `+need.Etcd(t, "3.7.4")+` "$@"`)
	setEtcd("binary: /opt/fragile", a)
	a.WaitLog("etcd is back and votes")
	a.PowerCut()
	a.WriteFile("/broken", "")
	a.Start()
	a.WaitLog("exit status 2")
	setEtcd("", a)
	expectHealed(t, c, before)
}

func TestAFailureThatTheLastReleaseStoredStillHolds(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Loopback: true, Agent: need.Released(t)})
	a := c.Node("a")
	installTreacherousEtcd(t, c, "3.7.4")
	setEtcd("binary: /opt/treacherous, flags: {max-txn-ops: 200, snapshot-count: 5000}", a)
	expectChange(t, c, a, decide.Failed, true, "not on this data")
	updateAgents(t, c)
	expectChange(t, c, a, decide.Failed, true, "not on this data")
	expectRestarts(t, c, 1)
	expectHealed(t, c, before)
}

func TestWhatAnEtcdPrintsNeverPicksTheBinaryThatOpensTheData(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	// The new etcd fails its trial and would work later; the old one then exits once, with a misleading word.
	state := `state="` + a.Path("/state") + `"; case "$*" in --version|*/.trial-*) exec $etcd "$@"; esac` + "\n"
	installScript(c, "/opt/old", "etcd="+need.Etcd(t, "3.5.36")+"; "+state+
		`[ -d $state.tried ] && mkdir $state.reverted 2>/dev/null && { echo 'panic: downgrade-check-time' >&2; exit 2; }; exec $etcd "$@"`)
	installScript(c, "/opt/new", "etcd="+need.Etcd(t, "3.6.17")+"; "+state+`mkdir -p $state.tried; [ -d $state.reverted ] || exit 2; exec $etcd "$@"`)
	setEtcd("binary: /opt/old", a)
	c.Start()
	c.WriteKeys(5)
	waitKept(c)

	setEtcd(`binary: /opt/new, version: "3.6"`, a)
	a.WaitLog("downgrade-check-time")
	c.WaitHealthy()
	if got := a.Status().Version; got != "3.5.36" {
		t.Errorf("the data was opened by etcd %s, whose trial had failed", got)
	}
}

func TestALaterReleasesEtcdRecordMakesTheMemberWaitAndIsKept(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	a, file := c.Node("a"), c.DataDir()+"/etcdboot/etcd.json"
	const later = `{"format": 2, "working": "of another shape"}`
	a.Stop()
	ours := a.ReadFile(file)
	a.WriteFile(file, later)
	a.Start()
	expectStuck(t, a, "wait", "etcd.json", "format 2")
	expectNoEtcd(t, c, a)
	if got := a.ReadFile(file); got != later {
		t.Fatalf("the record is now %s", got)
	}
	a.WriteFile(file, ours)
	expectHealed(t, c, before)
}

func TestDataWhoseVersionCannotBeReadIsOpenedByNoEtcd(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Loopback: true, Etcd: "3.5.36"})
	a := c.Node("a")
	db := a.Path(c.DataDir(), "member/snap/db")
	a.Stop()
	a.Shell(`rm "$ROOT$1/etcdboot/etcd.json" && mv "$2" "$2.real" && ln -s db "$2"`, c.DataDir(), db)
	setEtcd(installEtcd(t, "3.6.17", a), a)
	a.Start()
	expectStuck(t, a, "wait", "the version of the data is unknown")
	if strings.Count(a.Log(), `msg="start etcd"`) != 1 {
		t.Error("etcd 3.6 was started on it")
	}
	if err := os.Rename(db+".real", db); err != nil {
		t.Fatal(err)
	}
	setEtcd("", a)
	expectHealed(t, c, before)
}
