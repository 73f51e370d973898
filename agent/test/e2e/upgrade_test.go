package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestTwoUpgradesAndOneStepBackUnderLoadLoseNoWrite(t *testing.T) {
	t.Parallel()
	// These flags are spelt for 3.5, and stay so.
	c, before := upWithKeys(t, lab.Options{Members: 3, Etcd: "3.5.36", Config: `clusters: [{name: main, backup: {store: "file:///shared/backup", every: 24h},
  etcd: {flags: {` + noChanceElections + `, enable-v2: false, experimental-initial-corrupt-check: true, experimental-watch-progress-notify-interval: 5s}}}]`})
	a, load := c.Node("a"), c.StartLoad()

	leader, term := c.Leader(), a.Status().RaftTerm
	on36 := installEtcd(t, "3.6.17", c.Nodes...)
	setEtcd(on36, append([]*lab.Node{leader}, c.Others(leader)...)...)
	waitRolled(t, c, "3.6.17")
	// On a loaded machine there may be an election besides the one handover.
	if order := restartsInTurn(t, c); len(order) != 3 || a.Status().RaftTerm == term+1 && order[2].node != leader {
		t.Errorf("want three restarts with the leader %s last, got %v", leader.Name, order)
	}
	if list := a.MustRun("snapshot", "list", "--json"); strings.Count(list, `"upgrade"`) != 1 {
		t.Errorf("want one snapshot for the upgrade, got %s", list)
	}

	setEtcd(installEtcd(t, "3.7.4", c.Nodes...), c.Nodes...)
	waitRolled(t, c, "3.7.4")
	waitFlag(c, "--watch-progress-notify-interval=5s", a)
	waitFlag(c, "--feature-gates=InitialCorruptCheck=true", a)

	// One node's image is rolled back, with its configuration.
	a.PowerCut()
	a.Shell(`rm "$ROOT/opt/etcd-3.7.4"`)
	setEtcd(on36, a)
	a.Start()
	expectChange(t, c, a, decide.Waiting, false, "must not open 3.7 data", "not yet: ")
	if got := a.Status().Version; got != "3.7.4" {
		t.Fatalf("a runs etcd %s, want the kept one", got)
	}

	setEtcd(on36, c.Nodes...)
	waitRolled(t, c, "3.6.17")
	load.Stop()
	if restarts := len(restartsInTurn(t, c)); restarts != 9 || load.Acknowledged() == 0 {
		t.Errorf("%d restarts and %d writes, want nine and some", restarts, load.Acknowledged())
	}
	before = expectHealed(t, c, before)

	a.Wipe()
	a.Start()
	expectHealed(t, c, before, a)
}

func TestAnIntactMemberRunsOnItsKeptEtcdWhateverTheImageHolds(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Volumes: true, Etcd: "3.5.36"})
	a := c.Node("a")
	installScript(c, "/opt/broken", "echo 'cannot open libmissing.so' >&2; exit 127")
	reboot := func(image, settings string) {
		a.PowerCut()
		a.Install(need.Etcd(t, image), lab.EtcdBinary)
		setEtcd(settings, a)
		a.Start()
	}
	for _, boot := range []struct {
		image, settings string
		state           decide.ChangeState
		mention         string
	}{
		{"3.7.4", ``, decide.Held, "only when etcd.version does"},
		{"3.7.4", `version: "3.5"`, decide.Held, "the configured etcd is 3.7.4"},
		{"3.7.4", `version: "3.7"`, decide.Refused, "upgrade to 3.6 first"},
		{"3.5.36", `version: "3.6"`, decide.Refused, "etcd.version is 3.6, but the configured etcd is 3.5.36"},
		{"3.6.17", `version: "3.6", flags: {enable-v2: true}`, decide.Refused, "the v2 API is gone"},
		{"3.5.36", `flags: {no-such-flag: 1}`, decide.Refused, "no-such-flag"},
		{"3.5.36", `binary: /opt/missing`, decide.Refused, "/opt/missing"},
		{"3.5.36", `binary: /opt/broken`, decide.Refused, "libmissing.so"},
	} {
		reboot(boot.image, boot.settings)
		expectChange(t, c, a, boot.state, boot.state == decide.Refused, boot.mention)
		if got := a.Status().Version; got != "3.5.36" {
			t.Fatalf("with etcd %s and {%s} the member runs %s", boot.image, boot.settings, got)
		}
	}
	a.Stop()
	a.Install(need.Etcd(t, "3.7.4"), lab.EtcdBinary)
	setEtcd(`version: "3.7"`, a)
	a.WaitPlan("restart", "skips etcd 3.6")
	if restarts := restartsInTurn(t, c); len(restarts) != 0 {
		t.Errorf("etcd was restarted %d times for what could not work", len(restarts))
	}

	reboot("3.6.17", `version: v3.6.17`)
	waitRolled(t, c, "3.6.17")
	if s, err := backup.InspectFile(a.Path(c.DataDir(), "etcdboot", "before-upgrade.db")); err != nil || s.Version.Series() != "3.5" {
		t.Errorf("want a snapshot of 3.5 data on the volume, got %+v, %v", s, err)
	}
	if copies, _ := os.ReadDir(a.Path(c.DataDir(), "etcdboot", "bin")); len(copies) != 1 {
		t.Errorf("the volume keeps %v, want only the working etcd", copies)
	}
	// The image is rolled back, and the configuration is not.
	reboot("3.5.36", `version: 3.6.17`)
	expectChange(t, c, a, decide.Held, false, "stays on etcd 3.6.17")
	expectHealed(t, c, before)
}

func TestDataWithNoRecordIsOpenedOnlyByItsOwnMinor(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Loopback: true, Etcd: "3.5.36"})
	a := c.Node("a")
	a.Stop()
	a.Shell(`rm -r "$ROOT$1/etcdboot" "$ROOT/var/lib/etcdboot/main/machine.json"`, c.DataDir())
	setEtcd(installEtcd(t, "3.6.17", a), a)
	a.Start()
	a.WaitLog("the data is of etcd 3.5")
	expectStuck(t, a, "refuse", "the data is of etcd 3.5", "3.6.17 must not open")
	expectNoEtcd(t, c, a)
	setEtcd("", a)
	expectHealed(t, c, before)
}

func TestEtcd34IsAdoptedAndUpgradedOnceItsAuthenticationIsOff(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true, Etcd: "3.4"})
	for _, n := range c.Nodes {
		n.Stop()
		n.Shell(`rm -r "$ROOT$1/etcdboot" "$ROOT/var/lib/etcdboot/main/machine.json"`, c.DataDir())
	}
	c.Start()
	waitKept(c)
	a, client := c.Node("a"), c.Client(c.Node("a"))
	c.Try("authentication is enabled", func(ctx context.Context) error {
		_, _ = client.UserAdd(ctx, "root", "secret")
		_, _ = client.UserGrantRole(ctx, "root", "root")
		_, _ = client.AuthEnable(ctx)
		// An answer that timed out may still have taken effect, so the effect is what counts.
		if _, err := client.Get(ctx, "any"); !errors.Is(err, rpctypes.ErrPermissionDenied) {
			return fmt.Errorf("a read without a user got %v", err)
		}
		return nil
	})
	on35 := installEtcd(t, "3.5.36", c.Nodes...)
	setEtcd(on35, a)
	expectChange(t, c, a, decide.Refused, true, "etcdctl auth disable")

	c.Try("authentication is disabled", func(ctx context.Context) error {
		login, err := client.Authenticate(ctx, "root", "secret")
		if err == nil {
			_, err = client.AuthDisable(metadata.AppendToOutgoingContext(ctx, "token", login.Token))
		} else if strings.Contains(err.Error(), "not enabled") {
			return nil
		}
		return err
	})
	load := c.StartLoad()
	setEtcd(on35, c.Nodes...)
	waitRolled(t, c, "3.5.36")
	load.Stop()
	expectHealed(t, c, before)
}

func TestV2DataStopsAnUpgradeTo36UntilItIsGone(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Loopback: true, Etcd: "3.5.36"})
	a := c.Node("a")
	setEtcd("flags: {enable-v2: true}", a)
	c.Start()
	before := c.WaitHealthy()
	waitKept(c)
	v2 := func(method string) {
		c.Try("a v2 "+method, func(ctx context.Context) error {
			request, _ := http.NewRequestWithContext(ctx, method, fmt.Sprintf("https://%s:%d/v2/keys/flannel?value=x", a.Address, c.ClientPort), nil)
			response, err := (&http.Transport{TLSClientConfig: c.TLS.Clone(), DialContext: c.Dial, DisableKeepAlives: true}).RoundTrip(request)
			// A delete that timed out may still have taken effect.
			gone := err == nil && method == http.MethodDelete && response.StatusCode == http.StatusNotFound
			if err == nil && response.Body.Close() == nil && response.StatusCode >= 300 && !gone {
				err = fmt.Errorf("HTTP %s", response.Status)
			}
			return err
		})
	}
	on36 := installEtcd(t, "3.6.17", a)
	snapshotOften := func() {
		setEtcd("flags: {enable-v2: true, snapshot-count: 1}", a)
		waitFlag(c, "--snapshot-count=1", a)
		waitKept(c)
		c.WriteKeys(5)
	}

	// The key is first in the WAL, and then in a raft snapshot.
	v2(http.MethodPut)
	for range 2 {
		setEtcd(on36, a)
		expectChange(t, c, a, decide.Refused, true, "v2 data", "/flannel", "snapshot-count")
		snapshotOften()
	}
	v2(http.MethodDelete)
	c.WriteKeys(5)
	setEtcd(on36, a)
	waitRolled(t, c, "3.6.17")
	expectHealed(t, c, before)
}

func TestAMemberThatDoesNotComeBackIsRevertedAndTheRollStops(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true, Etcd: "3.5.36"})
	installTreacherousEtcd(t, c, "3.6.17")
	load := c.StartLoad()
	setEtcd(`binary: /opt/treacherous, version: "3.6"`, c.Nodes...)
	var victim *lab.Node
	c.Eventually("one member is reverted", func() error {
		for _, victim = range c.Nodes {
			if strings.Contains(victim.Log(), "going back to the last working etcd") {
				return nil
			}
		}
		return errors.New("none is")
	})
	untouched := expectUntouched(t, c.Others(victim)...)
	expectChange(t, c, victim, decide.Failed, true, "not on this data")
	for _, n := range c.Others(victim) {
		expectChange(t, c, n, decide.Waiting, false, "the rolling restart has stopped, because "+victim.Name)
	}
	// Neither its silence nor its return lets the roll go on.
	victim.Kill()
	victim.Start()
	expectChange(t, c, victim, decide.Failed, true, "not on this data")
	expectHealed(t, c, before)
	untouched()
	if restarts := len(restartsInTurn(t, c)); restarts != 1 || victim.Status().Version != "3.5.36" {
		t.Errorf("%d restarts, and %s runs %s", restarts, victim.Name, victim.Status().Version)
	}

	// The victim comes last, as the agents advise: a node that still has the bad version would take its turn.
	for _, n := range append(c.Others(victim), victim) {
		setEtcd("", n)
		waitAgent(c, n, "nothing is left to change", func(s decide.Status) bool { return !s.Change.Exists() })
	}
	waitRolled(t, c, "3.5.36")
	untouched()
	load.Stop()
	expectHealed(t, c, before)
}

func TestAFailedUpgradeThatHasRaisedTheClustersVersionGoesForward(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Loopback: true, Etcd: "3.5.36"})
	a := c.Node("a")
	// On the real data it first raises the version out of the agent's sight and dies, then dies at once, and then works.
	installScript(c, "/opt/fickle", `etcd=`+need.Etcd(t, "3.6.17")+`
case "$*" in --version|*/.trial-*) exec $etcd "$@"; esac
if mkdir "$0.first"; then
	$etcd "$@" --listen-client-urls=https://127.0.0.1:0 2>"$0.log" &
	while kill -0 $! && ! grep -q 'updated cluster version.*"to":"3.6' "$0.log"; do sleep 0.05; done
	kill -9 $!; wait; exit 2
fi
mkdir "$0.second" && exit 2
exec $etcd "$@"`)
	setEtcd(`binary: /opt/fickle, version: "3.6"`, a)
	a.WaitLog("going back to the last working etcd")
	waitRolled(t, c, "3.6.17")
	expectHealed(t, c, before)
}

// The version half of incident D.
func TestAnEtcdThatIsNotTheVersionItClaimsIsFoundOut(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Loopback: true, Etcd: "3.5.36"})
	installScript(c, "/opt/mislabelled", `[ "$1" = --version ] && exec echo 'etcd Version: 3.5.99'; exec `+need.Etcd(t, "3.5.36")+` "$@"`)
	setEtcd("binary: /opt/mislabelled, version: 3.5.99", c.Nodes...)
	expectChange(t, c, c.Node("a"), decide.Failed, true, "etcd 3.5.36 came up, where 3.5.99 was expected")
	expectHealed(t, c, before)
}

// Incident B, but for its signals.
func TestAMistypedVersionOrABrokenImageNeverCostsData(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Etcd: "3.5.36"})
	a, untouched := c.Node("a"), expectUntouched(t, c.Nodes...)
	setEtcd("version: vv3.6.17", c.Nodes...)
	waitWarning(c, a, "doubled v")
	installScript(c, "/opt/broken", "echo 'no such image' >&2; exit 125")
	setEtcd("binary: /opt/broken, version: v3.6.17", c.Nodes...)
	for _, n := range c.Nodes {
		expectChange(t, c, n, decide.Refused, true, "no such image")
	}
	untouched()

	// No member is healthy, and none takes that for a new cluster.
	c.PowerCut()
	c.Start()
	expectHealed(t, c, before)
	// A blank node has no etcd that could join; with the wrong minor it has none that may.
	a.Wipe()
	a.Start()
	expectStuck(t, a, "refuse", "no such image")
	setEtcd(installEtcd(t, "3.7.4", a), a)
	expectStuck(t, a, "refuse", "etcd 3.7.4 cannot join a cluster of etcd 3.5")

	setEtcd("version: v3.5.36", c.Nodes...)
	before = expectHealed(t, c, before, a)
	waitRolled(t, c, "3.5.36")

	// A copy from the peers runs on the kept etcd, since the image's does not fit.
	a.Install(need.Etcd(t, "3.7.4"), lab.EtcdBinary)
	a.MustRun("reclone", "--yes")
	expectHealed(t, c, before, a)
	expectChange(t, c, a, decide.Held, false, "the configured etcd is 3.7.4")
}

func TestNewFlagsWaitForAQuorumToSpareAndThenRoll(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	down := c.Node("c")
	down.Stop()
	untouched := expectUntouched(t, c.Others(down)...)
	setEtcd("flags: {max-txn-ops: 200}", c.Nodes...)
	for _, n := range c.Others(down) {
		expectChange(t, c, n, decide.Waiting, false, "would cost the quorum", "silent: c")
	}
	untouched()

	down.Start()
	waitFlag(c, "--max-txn-ops=200", c.Nodes...)
	waitRolled(t, c, "3.7.4")
	if restarts := len(restartsInTurn(t, c)); restarts != 3 {
		t.Errorf("%d restarts, want one for each member", restarts)
	}
	expectHealed(t, c, before)

	stamps := fileStamps(t, down, c.DataDir()+"/member", "/var/log", "/run", "/var/lib/etcdboot")
	down.Stop()
	down.Start()
	waitKept(c)
	expectSameFiles(t, stamps, fileStamps(t, down, c.DataDir()+"/member", "/var/log", "/run", "/var/lib/etcdboot"))
}

func TestARollConvergesAfterACrashAtEveryEffect(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	for effect, crashed := 1, true; crashed; effect++ {
		a.Stop()
		setEtcd(fmt.Sprintf("flags: {max-txn-ops: %d}", 200+effect), a)
		agent := a.Start(fmt.Sprintf("%s=%d", crashpoint.Variable, effect))
		c.Eventually("the agent crashes or is done", func() error {
			message, err := agentSays(c, a)
			if crashed = agent.Exited(); crashed {
				return nil
			} else if s := message.Status; err == nil && (s.Phase != record.Voting || s.Settling || s.Change.Exists()) {
				err = fmt.Errorf("its status is %+v", s)
			}
			return err
		})
		if !crashed && effect < 5 {
			t.Fatalf("a roll has only %d effects", effect-1)
		}
		c.Start()
		waitFlag(c, fmt.Sprintf("--max-txn-ops=%d", 200+effect), a)
		waitRolled(t, c, "3.7.4")
	}
	expectHealed(t, c, before)
}
