package decide_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/scene"
)

func (a *agent) askForMaintenance() { a.Seen.Records.Maintenance.Asking = "ask" }

// beginMaintenance is a command that has exited 0.
func (a *agent) beginMaintenance() {
	a.askForMaintenance()
	a.run(5 * time.Second)
	a.Seen.Records.Maintenance = decide.MaintenanceRequest{Begun: a.now}
	a.run(time.Second).Taken = nil
}

func (a *agent) stopForMaintenance() {
	a.beginMaintenance()
	a.Seen.Records.Maintenance.Stopped = a.now
	a.run(5 * time.Second).Taken = nil
}

func (a *agent) restartAgent() { a.memory, a.results = decide.Memory{}, nil }

func (a *agent) reboot() {
	a.restartAgent()
	a.Seen.Process.Active, a.Seen.Records.Maintenance.Asking, a.Seen.Records.Maintenance.Begun = false, "", time.Time{}
}

func (a *agent) heldBy(name string, why decide.PauseReason) {
	a.Seen.Holder, a.Seen.HeldFor = scene.Bootstrap.MemberID(name), why
}

func TestMaintenance(t *testing.T) {
	type steps = []decide.Effect
	lock, release := steps{decide.HandOver, decide.TakeLock}, steps{decide.ReleaseLock}
	ask, begin, stop := (*agent).askForMaintenance, (*agent).beginMaintenance, (*agent).stopForMaintenance
	for name, c := range map[string]struct {
		first, then func(*agent)
		state       decide.MaintenanceState
		says        string
		steps       steps
		claim       decide.PauseReason
	}{
		"a follower":   {ask, func(*agent) {}, decide.MaintenanceReady, "holds the lock", lock, decide.Rebooting},
		"the leader":   {ask, func(a *agent) { a.Leader = "a" }, decide.MaintenanceReady, "holds the lock", lock, decide.Rebooting},
		"itself down":  {ask, func(a *agent) { a.Down = []string{"a"} }, decide.MaintenanceReady, "holds the lock", lock, decide.Rebooting},
		"another down": {ask, func(a *agent) { a.Down = []string{"c"} }, decide.MaintenanceBlocked, "would cost the quorum", nil, ""},
		"no quorum":    {ask, func(a *agent) { a.Down = []string{"b", "c"} }, decide.MaintenanceBlocked, "shows no quorum", nil, ""},
		"the lock unread": {ask, func(a *agent) { a.Unreadable[decide.ReadLock] = errIO },
			decide.MaintenanceBlocked, "cannot be read", nil, ""},
		"another restarts": {ask, func(a *agent) { a.Turns["b"] = decide.Turn{Busy: decide.Restarting} },
			decide.MaintenanceQueued, "b is restarting", nil, ""},
		"another reboots": {ask, func(a *agent) { a.heldBy("c", decide.Rebooting); a.Down = []string{"c"} },
			decide.MaintenanceQueued, "maintenance end c", nil, ""},
		"another is stopped": {ask, func(a *agent) { a.heldBy("c", decide.Resting); a.Down = []string{"c"} },
			decide.MaintenanceBlocked, "c is stopped for maintenance", nil, ""},
		"an upgrade has failed": {ask, func(a *agent) { a.Turns["b"] = decide.Turn{Halted: "it crashed"} },
			decide.MaintenanceBlocked, "it crashed", nil, ""},
		"the leader, while a follower waits": {ask, func(a *agent) { a.Leader, a.Turns["b"] = "a", decide.Turn{Queued: true} },
			decide.MaintenanceQueued, "goes last", nil, ""},
		"a lock that nobody was told of, and a member down": {ask, func(a *agent) { a.heldBy("a", decide.Rebooting); a.Down = []string{"c"} },
			decide.MaintenanceBlocked, "would cost the quorum", release, ""},

		"the command is killed": {func(a *agent) { ask(a); a.run(5 * time.Second).Taken = nil }, func(a *agent) { a.Seen.Records.Maintenance.Asking = "" },
			"", "", release, ""},
		"it is asked again":         {begin, func(a *agent) { a.Seen.Records.Maintenance.Asking = "again" }, decide.MaintenanceReady, "holds the lock", lock, decide.Rebooting},
		"a member fails meanwhile":  {begin, func(a *agent) { a.Down = []string{"c"} }, decide.MaintenanceUnsafe, "would cost the quorum", nil, decide.Rebooting},
		"it is elected meanwhile":   {begin, func(a *agent) { a.Leader = "a" }, decide.MaintenanceReady, "holds the lock", lock, decide.Rebooting},
		"a peer claims meanwhile":   {begin, func(a *agent) { a.Turns["b"] = decide.Turn{Busy: decide.Removing} }, decide.MaintenanceReady, "holds the lock", nil, decide.Rebooting},
		"its key is missing":        {begin, func(a *agent) { a.Seen.Holder = 0 }, decide.MaintenanceReady, "holds the lock", steps{decide.TakeLock}, decide.Rebooting},
		"a restart falls due":       {begin, (*agent).setFlag, decide.MaintenanceReady, "holds the lock", nil, decide.Rebooting},
		"a defragmentation is due":  {begin, (*agent).bloat, decide.MaintenanceReady, "holds the lock", nil, decide.Rebooting},
		"another is asked to leave": {begin, func(a *agent) { a.request(record.Request{Command: record.Leave, Target: "c"}) }, decide.MaintenanceReady, "holds the lock", steps{decide.CloseRequest}, decide.Rebooting},
		"the agent is restarted":    {begin, (*agent).restartAgent, decide.MaintenanceReady, "holds the lock", lock, decide.Rebooting},
		"a new agent cannot read the request": {begin, func(a *agent) { a.restartAgent(); a.Seen.Records.MaintenanceErr = errIO },
			"", "", nil, ""},
		"it reboots":               {begin, (*agent).reboot, "", "", steps{decide.StartEtcd, decide.ReleaseLock}, ""},
		"it reboots, and is mute":  {begin, func(a *agent) { a.reboot(); a.Down = []string{"a"} }, "", "", steps{decide.StartEtcd}, ""},
		"it ends without a reboot": {begin, func(a *agent) { a.Seen.Records.Maintenance = decide.MaintenanceRequest{} }, "", "", release, ""},

		"a stop": {begin, func(a *agent) { a.Seen.Records.Maintenance.Stopped = a.now },
			decide.MaintenanceStopped, "stays so", append(lock, decide.StopEtcd), decide.Resting},
		"a stop with a member down": {begin, func(a *agent) { a.Seen.Records.Maintenance.Stopped, a.Down = a.now, []string{"c"} },
			decide.MaintenanceUnsafe, "would cost the quorum", nil, decide.Resting},
		"stopped, and rebooted": {stop, (*agent).reboot, decide.MaintenanceStopped, "stays so", steps{decide.TakeLock}, decide.Resting},
		"stopped, and wiped":    {stop, func(a *agent) { a.Seen.WAL = [3]decide.WAL{} }, decide.MaintenanceStopped, "stays so", nil, decide.Resting},
		"stopped, and ended": {stop, func(a *agent) { a.Seen.Records.Maintenance = decide.MaintenanceRequest{} },
			"", "", steps{decide.StartEtcd, decide.ReleaseLock}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			a := voting()
			c.first(a)
			c.then(a)
			got := a.run(8 * time.Second).message.Status.Maintenance
			if got.State != c.state || !strings.Contains(got.Reason+got.Next, c.says) {
				t.Errorf("the maintenance is %+v, want %q with %q", got, c.state, c.says)
			}
			taken := slices.DeleteFunc(a.Taken, func(e decide.Effect) bool { return e == decide.IssueCertificates || e == decide.OpenPort })
			if !slices.Equal(taken, c.steps) || slices.Contains(a.Done, decide.Defragment) {
				t.Errorf("took the steps %v and did %v, want %v", taken, a.Done, c.steps)
			}
			if claim := a.message.Turn.Busy; claim != c.claim {
				t.Errorf("the peers are told %q, want %q", claim, c.claim)
			}
			if holds := a.Seen.Holder == scene.Bootstrap.MemberID("a"); got.Over && holds || got.MayGoDown() && (!holds || a.Leader == "a") {
				t.Errorf("the maintenance is %+v, while %s leads and the lock names %s", got, a.Leader, a.Seen.Holder)
			}
		})
	}
}

func TestABlankNodeThatMayGoDownDoesNotJoin(t *testing.T) {
	a := rebooted()
	a.Wipe()
	a.Down = []string{"b", "c"}
	a.run(10 * time.Second).askForMaintenance()
	if got := a.run(3 * time.Second).message.Status.Maintenance; got.State != decide.MaintenanceReady {
		t.Fatalf("a node with no member is told %+v", got)
	}
	a.Down, a.Taken = nil, nil
	if a.run(10 * time.Second); len(a.Taken) > 0 {
		t.Errorf("it took the steps %v", a.Taken)
	}
	a.Seen.Records.Maintenance.Asking = ""
	if a.run(3 * time.Second); !slices.Contains(a.Taken, decide.RemoveMember) {
		t.Errorf("after the maintenance it only took the steps %v", a.Taken)
	}
}

func TestAMemberThatIsStoppedForMaintenanceIsNotReplaced(t *testing.T) {
	for name, c := range map[string]struct {
		why      decide.PauseReason
		unread   error
		replaced bool
	}{
		"stopped":         {decide.Resting, nil, false},
		"the lock unread": {"", errIO, false},
		"only rebooting":  {decide.Rebooting, nil, true},
	} {
		a := rebooted()
		a.Wipe()
		a.heldBy("a", c.why)
		a.Unreadable[decide.ReadLock] = c.unread
		if a.run(time.Hour); slices.Contains(a.Taken, decide.RemoveMember) != c.replaced {
			t.Errorf("%s: took the steps %v, and says %s", name, slices.Compact(a.Taken), a.says())
		}
	}
}

func TestClustersAreAskedInOrder(t *testing.T) {
	none, ready := decide.Maintenance{}, decide.Maintenance{State: decide.MaintenanceReady}
	queued, blocked := decide.Maintenance{State: decide.MaintenanceQueued}, decide.Maintenance{State: decide.MaintenanceBlocked}
	unsafe, begun := decide.Maintenance{State: decide.MaintenanceUnsafe}, decide.Maintenance{State: decide.MaintenanceUnsafe, Since: time.Unix(1, 0)}
	for _, c := range []struct {
		first, second decide.Maintenance
		want          []bool
	}{
		{none, none, []bool{true, false}},
		{queued, none, []bool{true, false}},
		{ready, queued, []bool{true, true}},
		{ready, blocked, []bool{false, true}},
		{none, blocked, []bool{false, true}},
		{none, ready, []bool{true, false}},
		{unsafe, queued, []bool{false, false}},
		{begun, none, []bool{true, false}},
	} {
		if got := decide.ClustersToAsk([]decide.Maintenance{c.first, c.second}); !slices.Equal(got, c.want) {
			t.Errorf("%q and %q: asks %v, want %v", c.first.State, c.second.State, got, c.want)
		}
	}
}

func TestOnlyAFreshAnswerToThisCommandLetsANodeGoDown(t *testing.T) {
	now, ready := time.Unix(1e9, 0), decide.Maintenance{State: decide.MaintenanceReady, Answers: "mine"}
	for name, c := range map[string]struct {
		status decide.Status
		asking record.Token
		want   bool
	}{
		"fresh":          {decide.Status{Observed: now, Maintenance: ready}, "mine", true},
		"old":            {decide.Status{Observed: now.Add(-time.Minute), Maintenance: ready}, "mine", false},
		"another's":      {decide.Status{Observed: now, Maintenance: ready}, "other", false},
		"not asked":      {decide.Status{Observed: now, Maintenance: decide.Maintenance{State: decide.MaintenanceReady}}, "", false},
		"an older agent": {decide.Status{Phase: record.Voting}, "mine", false},
		"no volume":      {decide.Status{Observed: now, Rule: decide.RuleNoDisk, Maintenance: ready}, "mine", false},
		"no member":      {decide.Status{Phase: record.Idle, Rule: decide.RuleIdentity}, "mine", true},
	} {
		if got := decide.MaintenanceAnswer(c.status, c.asking, now); got.MayGoDown() != c.want {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestAnOperatorAndAnUpdaterLeaveEachOthersMaintenanceAlone(t *testing.T) {
	type request = decide.MaintenanceRequest
	then := time.Unix(1, 0)
	for name, c := range map[string]struct {
		who           decide.Asker
		before, stays request
		asks, refused bool
	}{
		"an updater, with none":          {decide.Updater, request{}, request{}, true, false},
		"an updater's own":               {decide.Updater, request{Updating: then}, request{}, true, false},
		"an updater, beside an operator": {decide.Updater, request{Begun: then, Updating: then}, request{Begun: then}, false, false},
		"an updater, during a stop":      {decide.Updater, request{Stopped: then}, request{Stopped: then}, false, false},
		"an updater, while one waits":    {decide.Updater, request{Asking: "ask"}, request{Asking: "ask"}, true, false},
		"an operator's own":              {decide.Operator, request{Begun: then, Stopped: then}, request{}, true, false},
		"an operator, beside an updater": {decide.Operator, request{Stopped: then, Updating: then}, request{Updating: then}, true, true},
		"an operator, while one waits":   {decide.Operator, request{Asking: "ask", Begun: then}, request{Asking: "ask", Begun: then}, true, true},
		"an operator who names it":       {decide.Overrider, request{Begun: then, Updating: then}, request{}, true, false},
	} {
		got := decide.EndMaintenance(c.before, c.who, "a")
		if got.Stays != c.stays || got.Releases != (c.stays == request{}) || (got.Refusal != nil) != c.refused {
			t.Errorf("%s: the end is %+v", name, got)
		}
		if err := decide.MayAskForMaintenance("main", false, c.before, false, c.who); (err == nil) != c.asks {
			t.Errorf("%s: asking gives %v", name, err)
		}
	}
	if decide.MayAskForMaintenance("main", true, decide.MaintenanceRequest{}, true, decide.Operator) == nil {
		t.Error("another tool's etcd may be stopped")
	}
}

func TestWhoseLockMayBeDeleted(t *testing.T) {
	for name, c := range map[string]struct {
		name    string
		why     decide.PauseReason
		down    bool
		agent   bool
		freed   bool
		refusal string
	}{
		"a machine that is gone": {"c", decide.Rebooting, true, false, true, ""},
		"one that was stopped":   {"c", decide.Resting, true, false, true, ""},
		"one whose agent runs":   {"c", decide.Resting, true, true, false, "on that machine"},
		"one whose etcd runs":    {"c", decide.Rebooting, false, false, false, "on that machine"},
		"that of a restart":      {"c", "", true, false, false, "not for maintenance"},
		"one that holds none":    {"b", decide.Rebooting, true, false, false, ""},
		"a mistyped name":        {"d", decide.Rebooting, true, false, false, `no member named "d"`},
	} {
		a := voting()
		if c.down {
			a.Down = []string{"c"}
		}
		v, _ := a.look()
		if !c.agent {
			v.Peers = slices.DeleteFunc(v.Peers, func(p decide.Peer) bool { return p.Name == "c" })
		}
		q, needed, err := decide.QuorumToFree(v.Facts, c.name)
		if !needed || err != nil {
			t.Fatalf("%s: needs a quorum: %t, %v", name, needed, err)
		}
		id, err := decide.LockToFree(v.Facts, q, decide.Pause{Reason: c.why, Member: scene.Bootstrap.MemberID("c")}, c.name)
		if (id != 0) != c.freed || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: frees %s, with %v", name, id, err)
		}
	}
}

func TestALockCountsOnlyForTheMemberThatTookIt(t *testing.T) {
	a := voting()
	a.askForMaintenance()
	a.run(5 * time.Second).Removed = "a"
	if got := a.turn().message.Status.Maintenance; got.State != decide.MaintenanceUnsafe {
		t.Errorf("a member that was removed under its lock is told %+v", got)
	}
}
