package decide_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/scene"
)

// agent is the loop without goroutines: each task ends before the next look.
type agent struct {
	*scene.Machine
	memory  decide.Memory
	now     time.Time
	results []decide.Result
	round   *decide.Round
	message decide.Message
	states  []decide.UpgradeState
	// asking is how long the members take to answer.
	asking time.Duration
}

func rebooted() *agent { return &agent{Machine: scene.Rebooted(), now: time.Unix(1e9, 0)} }

// voting has booted and settled, and has forgotten how.
func voting() *agent {
	a := rebooted().run(time.Minute)
	a.Asked, a.Taken, a.Done, a.states = nil, nil, nil, nil
	return a
}

func (a *agent) look() (decide.View, decide.Memory) {
	seen := a.Begin()
	seen.Read, seen.Began, seen.Now, seen.Results, a.results = map[decide.Need]error{}, a.now, a.now, a.results, nil
	for {
		v, next, need := decide.Interpret(a.memory, &seen)
		switch need.Reading {
		case "":
			return v, next
		case decide.AwaitTask:
			seen.Results, seen.Read[need] = append(seen.Results, a.Work(v.Tasks[len(v.Tasks)-1])), nil
		default:
			if seen.Read[need] = a.Read(need, &seen); need.Reading == decide.ReadPeers {
				a.now = a.now.Add(a.asking)
				seen.Now = a.now
			}
		}
	}
}

func (a *agent) turn() *agent {
	r := decide.Begin(a.look())
	work := func(tasks []decide.Task) {
		for _, t := range tasks {
			a.results = append(a.results, a.Work(t))
		}
	}
	work(r.Plan.Tasks)
	for step, ok := r.Next(); ok; step, ok = r.Next() {
		work(r.After(step, a.Apply(&r.View, step), a.now))
	}
	a.now = a.now.Add(max(r.End(a.now), time.Millisecond))
	a.message = r.Message(a.message)
	a.round, a.memory, a.states = r, r.Memory, slices.Compact(append(a.states, r.View.Upgrade.State))
	return a
}

func (a *agent) run(d time.Duration) *agent {
	for end := a.now.Add(d); a.now.Before(end); {
		a.turn()
	}
	return a
}

func (a *agent) says() string {
	s := a.message.Status
	return fmt.Sprint(s.Reason, " ", s.Failure, " ", s.Warnings)
}

func (a *agent) setFlag() { a.Seen.Config.Etcd.Flags = map[string]string{"max-txn-ops": "200"} }

func (a *agent) request(r record.Request) { r.Token = "request"; a.Seen.Records.Request = &r }

func (a *agent) bloat() { a.Own = func(p *decide.Probe) { p.Size = 1 << 30 } }

var errIO = errors.New("input/output error")

func TestWhatABootComesTo(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*agent)
		// mount is the step that brings the volume up, if any.
		mount  decide.Effect
		starts bool
		says   string
	}{
		"an intact member":                         {func(*agent) {}, decide.MountVolume, true, "the disk is intact"},
		"with nobody else":                         {func(a *agent) { a.Down = []string{"b", "c"} }, decide.MountVolume, true, "waits for a quorum"},
		"with a kubelet that starts nothing":       {func(a *agent) { a.Down, a.Seen.Process.Pending = []string{"a", "b", "c"}, true }, decide.MountVolume, true, "the kubelet has not started etcd"},
		"with its role unknown":                    {func(a *agent) { a.Seen.Identity.Unsure = errIO }, decide.MountVolume, true, "the disk is intact"},
		"with its root disk unread":                {func(a *agent) { a.Unreadable[decide.ReadRootDisk] = errIO }, decide.MountVolume, true, "the disk is intact"},
		"with a bad configuration":                 {func(a *agent) { a.Seen.Config.Invalid = errIO }, decide.MountVolume, true, "input/output"},
		"with its port taken":                      {func(a *agent) { a.Failing[decide.OpenPort] = errIO }, decide.MountVolume, true, "peers cannot see this agent"},
		"with its port taken, and silent peers":    {func(a *agent) { a.Failing[decide.OpenPort], a.asking = errIO, decide.StartTimeout }, decide.MountVolume, true, "peers cannot see this agent"},
		"with a garbled record of its etcd":        {func(a *agent) { a.Unreadable[decide.ReadEtcdState] = record.ErrGarbled }, decide.MountVolume, true, "the disk is intact"},
		"with an unread record of its etcd":        {func(a *agent) { a.Unreadable[decide.ReadEtcdState] = errIO }, decide.MountVolume, false, "input/output"},
		"with its WAL unread":                      {func(a *agent) { a.Unreadable[decide.ReadWAL] = errIO }, decide.MountVolume, false, "cannot read etcd's WAL"},
		"with its process unknown":                 {func(a *agent) { a.Unreadable[decide.ReadProcess] = errIO }, decide.MountVolume, false, "cannot tell whether etcd is running"},
		"with its data's version unread":           {func(a *agent) { a.Unreadable[decide.ReadDataVersion] = errIO }, decide.MountVolume, false, "the version of the data is unknown"},
		"with data of another minor":               {func(a *agent) { a.Seen.DataVersion = etcd.Version{Major: 3, Minor: 5} }, decide.MountVolume, false, "must not open"},
		"with a read-only volume":                  {func(a *agent) { a.Seen.ReadOnly = true }, decide.MountVolume, false, "read-only"},
		"with a full volume":                       {func(a *agent) { a.Seen.Records.Space.Free = 0 }, decide.MountVolume, false, "the disk is full"},
		"with a WAL behind the leader's word":      {func(a *agent) { a.Seen.Acknowledged = 101 }, decide.MountVolume, false, "out of date"},
		"with its volume unread":                   {func(a *agent) { a.Unreadable[decide.ReadVolume] = errIO }, "", false, "input/output"},
		"a blank member":                           {func(a *agent) { a.Wipe(); a.Down = []string{"b", "c"} }, decide.FormatVolume, false, "no cluster has quorum"},
		"a blank machine of unknown role":          {func(a *agent) { a.Wipe(); a.Seen.Identity.Unsure = errIO }, "", false, "role is unknown"},
		"a blank machine with two names":           {func(a *agent) { a.Wipe(); a.Seen.Identity.Tag = "b" }, "", false, "correct the wrong one"},
		"a blank member with its root disk unread": {func(a *agent) { a.Wipe(); a.Unreadable[decide.ReadRootDisk] = errIO }, decide.FormatVolume, false, "all that shows that there was a cluster"},
		"a machine that nothing names":             {func(a *agent) { clear(a.Seen.Addresses) }, "", false, "nothing names this machine"},
	} {
		a := rebooted()
		c.change(a)
		a.run(5 * time.Second)
		for _, mount := range []decide.Effect{decide.MountVolume, decide.FormatVolume} {
			if slices.Contains(a.Taken, mount) != (mount == c.mount) {
				t.Errorf("%s: it took %v", name, a.Taken)
			}
		}
		if slices.Contains(a.Taken, decide.StartEtcd) != c.starts || !strings.Contains(a.says(), c.says) {
			t.Errorf("%s: it took %v, and says %s", name, slices.Compact(a.Taken), a.says())
		}
	}
}

func TestAHealthyMemberReadsNothingSlow(t *testing.T) {
	a := voting()
	a.Seen.Config.BackupEvery = time.Hour
	a.run(time.Minute)
	for _, slow := range []decide.Reading{
		decide.ReadStore, decide.ReadDatabase, decide.ReadWALAgain, decide.ReadDataVersion, decide.ReadConfiguredEtcd, decide.ReadUUID, decide.ReadAlarms, decide.ReadLock,
	} {
		if slices.Contains(a.Asked, slow) {
			t.Errorf("it read %s", slow)
		}
	}
}

func TestPreparationAsksNoPeer(t *testing.T) {
	a := rebooted().turn().turn()
	if want := []decide.Effect{decide.MountVolume, decide.IssueCertificates, decide.OpenPort}; !slices.Equal(a.Taken, want) || slices.Contains(a.Asked, decide.ReadPeers) {
		t.Errorf("it took %v after reading %q", a.Taken, a.Asked)
	}
}

func TestInterpretLeavesItsMemoryAlone(t *testing.T) {
	a := voting()
	a.setFlag()
	a.Seen.Config.Invalid = errIO
	for range 20 {
		before := fmt.Sprintf("%+v", a.memory)
		results := a.results
		if a.look(); fmt.Sprintf("%+v", a.memory) != before {
			t.Fatal("the memory has changed")
		}
		a.results = results
		a.turn()
	}
}

func TestTheStatesOfAnUpgrade(t *testing.T) {
	crashOnTrial := func(a *agent) {
		for range 100 {
			if a.turn(); a.Seen.EtcdState.Trial != nil && a.Seen.Process.Active {
				a.Crash()
			}
		}
	}
	type states = []decide.UpgradeState
	for name, c := range map[string]struct {
		then func(*agent)
		want states
		says string
	}{
		"it works":                {func(*agent) {}, states{decide.InLine, decide.Switching, decide.OnTrial, decide.Passed, decide.Unlocking}, ""},
		"its trial run fails":     {func(a *agent) { a.Broken[decide.ProveProgram] = errIO }, nil, "is refused"},
		"a member is down":        {func(a *agent) { a.Down = []string{"c"} }, states{decide.InLine}, "would cost the quorum"},
		"another has failed":      {func(a *agent) { a.Turns["b"] = decide.Turn{Halted: "it crashed"} }, states{decide.InLine}, "the rolling restart has stopped"},
		"it leads, and goes last": {func(a *agent) { a.Leader, a.Turns["b"] = "a", decide.Turn{Queued: true} }, states{decide.InLine}, "the leader goes last"},
		"it keeps exiting":        {crashOnTrial, states{decide.InLine, decide.Switching, decide.OnTrial, decide.Reverting, decide.Halted}, "keeps exiting"},
		"and is put right": {
			func(a *agent) { crashOnTrial(a); a.Seen.Config.Etcd.Flags = nil },
			states{decide.InLine, decide.Switching, decide.OnTrial, decide.Reverting, decide.Halted, decide.Resuming, decide.Unlocking}, "",
		},
		"it cannot serve on its last settings": {
			func(a *agent) { a.Down = []string{"a"}; a.run(130 * time.Second); a.Down = nil },
			states{decide.Rescuing, decide.OnTrial, decide.Passed}, "",
		},
	} {
		a := voting()
		a.setFlag()
		c.then(a)
		a.run(time.Minute)
		got := slices.DeleteFunc(a.states, func(s decide.UpgradeState) bool { return s == decide.Current })
		if change := a.message.Status.Change; !slices.Equal(got, c.want) || change.Exists() != (c.says != "") || !strings.Contains(change.String(), c.says) {
			t.Errorf("%s: it went through %v, and says %q", name, got, change)
		}
	}
}

func TestEveryPauseGoesThroughTheGate(t *testing.T) {
	paused := func(a *agent) bool {
		return slices.Contains(a.Taken, decide.StopEtcd) || slices.Contains(a.Taken, decide.RemoveMember) || slices.Contains(a.Done, decide.Defragment)
	}
	for pause, want := range map[string]func(*agent){
		"a restart":         (*agent).setFlag,
		"a defragmentation": (*agent).bloat,
		"leave":             func(a *agent) { a.request(record.Request{Command: record.Leave}) },
		"leave c":           func(a *agent) { a.request(record.Request{Command: record.Leave, Target: "c"}) },
		"reclone":           func(a *agent) { a.request(record.Request{Command: record.Reclone}) },
	} {
		for obstacle, raise := range map[string]func(*agent){
			"b has claimed the turn": func(a *agent) { a.Turns["b"] = decide.Turn{Busy: decide.Restarting} },
			"b holds the lock":       func(a *agent) { a.Seen.Holder = scene.Bootstrap.MemberID("b") },
			"the lock is unread":     func(a *agent) { a.Unreadable[decide.ReadLock] = errIO },
			"b is down":              func(a *agent) { a.Down = []string{"b"} },
		} {
			a := voting()
			want(a)
			for a.message.Turn.Busy == "" && a.now.Sub(a.message.Status.Since) < 2*time.Minute {
				a.turn()
			}
			if paused(a) || a.message.Turn.Busy == "" {
				t.Fatalf("%s: it has not told its peers first, and took %v", pause, a.Taken)
			}
			// This comes between the claim and the look that would grant it.
			if raise(a); paused(a.run(5*time.Second)) || slices.Contains(a.Taken, decide.PutTombstone) {
				t.Errorf("%s went ahead although %s: %v", pause, obstacle, a.Taken)
			}
			a.Turns, a.Seen.Holder, a.Unreadable, a.Down = nil, 0, nil, nil
			if !paused(a.run(5 * time.Second)) {
				t.Errorf("%s did not go on after %s: %s", pause, obstacle, a.says())
			}
		}
	}
}

func TestNoPauseFollowsALockThatWasNotTaken(t *testing.T) {
	a := voting()
	a.Failing[decide.TakeLock] = errIO
	a.setFlag()
	if a.run(time.Minute); slices.Contains(a.Taken, decide.StopEtcd) || !strings.Contains(a.says(), "cannot take the lock") {
		t.Errorf("it took %v, and says %s", slices.Compact(a.Taken), a.says())
	}
}

func TestALockThatACommandHasLeftIsReleased(t *testing.T) {
	for name, released := range map[string]bool{"a": true, "b": false} {
		a := rebooted()
		a.Seen.Holder = scene.Bootstrap.MemberID(name)
		if a.run(time.Minute); (a.Seen.Holder == 0) != released {
			t.Errorf("the lock of %s: it took %v", name, a.Taken)
		}
	}
}

func TestNewKeysMakeASnapshotDue(t *testing.T) {
	for _, otherKeys := range []bool{false, true} {
		a := voting()
		a.Leader, a.Seen.Config.BackupEvery = "a", time.Hour
		a.turn()
		i := slices.IndexFunc(a.results, func(r decide.Result) bool { return r.Kind == decide.CheckStore })
		a.results[i].Snapshots, a.results[i].OtherKeys = []time.Time{a.now}, otherKeys
		if a.turn(); slices.Contains(a.Done, decide.SaveSnapshot) != otherKeys {
			t.Errorf("with a fresh snapshot under other keys (%t) it did %v", otherKeys, a.Done)
		}
	}
}

func TestOnlyTheLeaderSavesASnapshot(t *testing.T) {
	for leader, want := range map[string]bool{"a": true, "b": false} {
		a := voting()
		a.Leader, a.Seen.Config.BackupEvery = leader, time.Hour
		if a.run(10 * time.Second); slices.Contains(a.Done, decide.SaveSnapshot) != want || !slices.Contains(a.Done, decide.CheckStore) {
			t.Errorf("with %s leading it did %v", leader, a.Done)
		}
	}
}

func TestDataThatMustNotServeIsStoppedEvenIfThatCannotBeRecorded(t *testing.T) {
	a := voting()
	a.Failing[decide.SaveRecord], a.Down, a.Seen.Acknowledged = errIO, []string{"a"}, 101
	a.Seen.Process.Exits = 2
	if a.turn(); !slices.Equal(a.Taken, []decide.Effect{decide.SaveRecord, decide.StopEtcd}) {
		t.Errorf("it took %v, and says %s", a.Taken, a.says())
	}
}

func TestADryRunShowsTheAgentsFailedProof(t *testing.T) {
	a := rebooted()
	a.Wipe()
	a.setFlag()
	a.Failing[decide.ProveEtcd] = errors.New("etcd turns the flag down")
	a.run(time.Second)

	command := &agent{Machine: a.Machine, now: a.now, memory: decide.Memory{DryRun: true}}
	a.Agent = a.message
	v, _ := command.look()
	if plan := decide.Decide(&v); plan.Action != decide.Refuse || plan.Reason != a.message.Status.Reason {
		t.Errorf("the agent says %q, and the plan is to %s: %s", a.says(), plan.Action, plan.Reason)
	}
}

func TestAStatusAges(t *testing.T) {
	then := time.Unix(1e9, 0)
	for _, c := range []struct {
		phase, want record.Phase
		age, limit  time.Duration
		stuck       bool
	}{
		{record.Voting, record.Voting, 30 * time.Second, time.Hour, false},
		{record.Voting, record.Waiting, 31 * time.Second, time.Hour, false},
		{record.Voting, record.Waiting, 21 * time.Second, 20 * time.Second, true},
		{record.Refused, record.Refused, time.Minute, time.Hour, false},
	} {
		s := decide.Status{Phase: c.phase, Observed: then, Quorum: true}.Aged(decide.Activity{Due: then.Add(c.limit)}, then.Add(c.age))
		if s.Phase != c.want || s.Stuck != c.stuck || s.Quorum != (c.want == record.Voting) {
			t.Errorf("%+v: got %+v", c, s)
		}
	}
}

func TestWhatCanBeRestored(t *testing.T) {
	for _, c := range []struct {
		free  int64
		minor int
		want  string
	}{{272 << 20, 7, "<nil>"}, {271 << 20, 7, "needs 272 MiB"}, {1 << 30, 6, "<nil>"}, {1 << 30, 5, "must not open"}, {1 << 30, 8, "must not open"}} {
		v := decide.View{Space: decide.Space{Total: 1 << 30, Free: c.free}}
		v.Spec.Program.Version = etcd.Version{Major: 3, Minor: 7}
		if err := v.CanRestore("large", 200<<20, etcd.Version{Major: 3, Minor: c.minor}); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestMembersRememberedOnTheRootDiskCountOnlyOnTheMachineThatWroteThem(t *testing.T) {
	for machine, want := range map[string]int{"builder": 3, "clone": 0} {
		a := rebooted()
		a.memory.DryRun = true
		a.Seen.Root = decide.RootDisk{MachineID: machine, Machine: &record.Machine{Owner: record.MachineID{Machine: "builder"}, Volume: *a.Seen.Records.Record}}
		if v, _ := a.look(); len(v.Inquiry.Known) != want {
			t.Errorf("the %s would ask %v", machine, v.Inquiry.Known)
		}
	}
}

func TestAReadingThatIsUnknownUndoesNothing(t *testing.T) {
	halted := func() *agent {
		a := voting()
		a.setFlag()
		for range 100 {
			if a.turn(); a.Seen.EtcdState.Trial != nil && a.Seen.Process.Active {
				a.Crash()
			}
		}
		return a
	}
	readings := slices.Compact(slices.Sorted(slices.Values(halted().Asked)))
	for _, reading := range readings {
		a := halted()
		a.Taken, a.Done, a.Unreadable[reading] = nil, nil, errIO
		if reading == decide.ReadRootDisk {
			a.Seen.Root = decide.RootDisk{}
		}
		if a.run(10 * time.Second); len(a.Taken) > 0 || reading == decide.ReadRootDisk && slices.Contains(a.Done, decide.Mirror) {
			t.Errorf("without %s it took %v, and did %v", reading, slices.Compact(a.Taken), a.Done)
		}
	}
}

func TestNoMemberIsMadeWhileTheOthersCouldNotBeAsked(t *testing.T) {
	a := rebooted()
	a.Wipe()
	a.Seen.Config.Members, a.Seen.PortOpen, a.Unreadable[decide.ReadPeers] = a.Seen.Config.Members[:1], true, errIO
	if a.run(time.Minute); len(a.Seen.Records.Record.Bootstraps) > 0 || !strings.Contains(a.says(), errIO.Error()) {
		t.Errorf("it took %v, and says %s", a.Taken, a.says())
	}
}

func TestAnAddressThatKeepsChangingKeepsNoEtcdDown(t *testing.T) {
	a := rebooted()
	for i := range 10 {
		a.Seen.Addresses["10.0.0.1"] = decide.Locality{Answer: decide.Yes, Own: []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, byte(i)})}}
		a.turn()
	}
	if !slices.Contains(a.Taken, decide.StartEtcd) {
		t.Errorf("it took %v", a.Taken)
	}
}

func TestPreparationThatNeverEndsDoesNotSpin(t *testing.T) {
	a := rebooted()
	for range 30 {
		a.Seen.Volume.Mounted = false
		a.turn()
	}
	if took := a.now.Sub(rebooted().now); took < time.Second {
		t.Errorf("30 mounts took %s", took)
	}
}

func TestOneOfTwoVotersLetsAJoinerInBeforeItPauses(t *testing.T) {
	a := voting()
	a.Removed = "c"
	a.setFlag()
	if a.run(time.Minute); slices.Contains(a.Taken, decide.StopEtcd) || !strings.Contains(a.says(), "c is on its way into the cluster") {
		t.Errorf("it took %v, and says %s", a.Taken, a.says())
	}
	// The restart may be what the joiner lacks.
	if a.run(2 * time.Minute); !slices.Contains(a.Taken, decide.StopEtcd) {
		t.Errorf("it waits for ever: %s", a.says())
	}
}

func TestAMemberThatWouldRejoinAtOnceIsNotRemoved(t *testing.T) {
	a := voting()
	a.Own = func(p *decide.Probe) { p.Errors = []string{"memberID:1 alarm:NOSPACE"} }
	a.request(record.Request{Command: record.Leave, Target: "c"})
	if a.turn(); !slices.Equal(a.Taken, []decide.Effect{decide.CloseRequest}) || !strings.Contains(a.says(), "run 'etcdboot leave' on c") {
		t.Errorf("it took %v, and says %s", a.Taken, a.says())
	}
}

func TestADiskThatHangsIsNamed(t *testing.T) {
	a := voting()
	a.Down, a.Unreadable[decide.ReadWritable] = []string{"a"}, errIO
	if a.run(10 * time.Minute); !strings.Contains(a.says(), "'dmesg'") || strings.Contains(a.says(), "reclone") {
		t.Errorf("of the volume it says %s", a.says())
	}
	a = voting()
	a.Seen.Busy = []decide.TaskKind{decide.Mirror}
	if a.run(30 * time.Second); len(a.message.Status.Warnings) > 0 {
		t.Errorf("it warns early: %s", a.says())
	}
	if a.run(2 * time.Minute); !strings.Contains(a.says(), "the task mirror has not ended") {
		t.Errorf("of a task it says %s", a.says())
	}
	if a.Seen.Busy = nil; len(a.turn().message.Status.Warnings) > 0 {
		t.Errorf("it still says %s", a.says())
	}
}

func TestADryRunShowsAChangeThatTheAgentHasYetToSee(t *testing.T) {
	a := voting()
	a.Agent = a.message
	command := &agent{Machine: a.Machine, now: a.now, memory: decide.Memory{DryRun: true}}
	if v, _ := command.look(); v.Change.Exists() {
		t.Errorf("with nothing changed: %s", v.Change)
	}
	a.setFlag()
	if v, _ := command.look(); v.Change.State != decide.Queued {
		t.Errorf("with a new flag: %q", v.Change)
	}
}

func TestAFaultOutsideTheDataIsNotMetWithAReclone(t *testing.T) {
	for name, fault := range map[string]func(*agent){
		"etcd is cut off": func(a *agent) { a.Down = []string{"a"}; a.run(6 * time.Minute) },
		"etcd exits once": func(a *agent) { a.Down = []string{"a"}; a.Crash(); a.turn() },
		"etcd keeps exiting": func(a *agent) {
			a.Down = []string{"a"}
			for range 6 {
				a.Crash()
				a.run(15 * time.Second)
			}
		},
	} {
		a := voting()
		fault(a)
		if said := a.says(); !strings.Contains(said, "[etcd ") || strings.Contains(said, "reclone") || strings.Contains(said, "1 times") {
			t.Errorf("%s: the agent says %s", name, said)
		}
	}
}

func TestAnEtcdThatExitsIsNotSaidToWaitForAQuorum(t *testing.T) {
	a := voting()
	a.Down = []string{"a", "b", "c"}
	a.Crash()
	a.run(time.Second).Crash()
	if said := a.run(2 * time.Second).says(); strings.Contains(said, "waits for a quorum") || !strings.Contains(said, "it crashed") {
		t.Errorf("the agent says %s", said)
	}
}

func TestACommandDoesNotTakeItsAgentForAnotherEtcd(t *testing.T) {
	a := rebooted()
	a.Wipe()
	a.Down, a.Seen.Volume = []string{"b", "c"}, decide.Volume{Mounted: true}
	a.memory.DryRun, a.Agent.Status.Member, a.Seen.Surroundings.PeerPort = true, "a", "10.0.0.1:2380"
	if v, _ := a.look(); !strings.Contains(v.Self.Trace.Reason, "yet to search") {
		t.Errorf("while the agent has yet to report, a command finds %+v", v.Self.Trace)
	}
}
