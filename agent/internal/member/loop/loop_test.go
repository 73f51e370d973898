package loop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/scene"
)

// fake is a machine on which any reading, step or task can be made to hang, as a system call does: past its context.
type fake struct {
	mu      sync.Mutex
	machine *scene.Machine
	hanging map[string]chan struct{}
	// stuck counts the calls that hang now.
	stuck   int
	changed chan struct{}
	log     bytes.Buffer
}

func (f *fake) with(do func(*scene.Machine)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do(f.machine)
}

func hang[T decide.Reading | decide.Effect | decide.TaskKind](f *fake, what ...T) (release func()) {
	gate := make(chan struct{})
	f.with(func(*scene.Machine) {
		for _, one := range what {
			f.hanging[string(one)] = gate
		}
	})
	return sync.OnceFunc(func() { close(gate) })
}

func (f *fake) pass(what string) {
	var gate chan struct{}
	f.with(func(*scene.Machine) { gate, f.stuck = f.hanging[what], f.stuck+1 })
	if gate != nil {
		<-gate
	}
	f.with(func(*scene.Machine) { f.stuck-- })
}

func (f *fake) Begin() (seen decide.Seen) {
	f.with(func(m *scene.Machine) { seen = m.Begin() })
	return seen
}

func (f *fake) Read(_ context.Context, need decide.Need, _ *decide.View, seen *decide.Seen) (err error) {
	f.pass(string(need.Reading))
	f.with(func(m *scene.Machine) { err = m.Read(need, seen) })
	return err
}

func (f *fake) Apply(_ context.Context, v *decide.View, step decide.Step) (o decide.Outcome) {
	f.pass(string(step.Effect))
	f.with(func(m *scene.Machine) { o = m.Apply(v, step) })
	return o
}

func (f *fake) Work(_ context.Context, v *decide.View, t decide.Task, _ func(decide.Result)) (r decide.Result) {
	f.pass(string(t.Kind))
	// Reading the view lets the race detector see if the loop still changes it.
	_ = fmt.Sprint(v.Self, v.Probes, v.Messages, v.Quorums)
	f.with(func(m *scene.Machine) { r = m.Work(t) })
	return r
}

func (f *fake) Write(p []byte) (n int, err error) {
	f.with(func(*scene.Machine) { n, err = f.log.Write(p) })
	return n, err
}

func (*fake) Notify(context.Context, string)             {}
func (*fake) Remember(*decide.View, decide.Plan, string) {}
func (f *fake) Changed() <-chan struct{}                 { return f.changed }

func (f *fake) crash() {
	f.with((*scene.Machine).Crash)
	select {
	case f.changed <- struct{}{}:
	default:
	}
}

func (f *fake) taken(effect decide.Effect) (n int) {
	f.with(func(m *scene.Machine) { n = count(m.Taken, effect) })
	return n
}

func (f *fake) done(kind decide.TaskKind) (n int) {
	f.with(func(m *scene.Machine) { n = count(m.Done, kind) })
	return n
}

func count[T comparable](all []T, one T) int {
	return len(slices.DeleteFunc(slices.Clone(all), func(other T) bool { return other != one }))
}

// agent is a loop on a fake machine and a fake clock.
type agent struct {
	*testing.T
	*fake
	loop *Loop
}

func run(t *testing.T, prepare func(*scene.Machine), test func(a agent)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{machine: scene.Rebooted(), hanging: map[string]chan struct{}{}, changed: make(chan struct{}, 1)}
		if prepare != nil {
			prepare(f.machine)
		}
		a := agent{t, f, New(f, "main", slog.New(slog.NewTextHandler(f, nil)))}
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { a.loop.Run(ctx, func() {}) })
		defer running.Wait()
		defer cancel()
		test(a)
	})
}

// after lets time pass, and returns the status then.
func (a agent) after(d time.Duration) decide.Status {
	time.Sleep(d)
	synctest.Wait()
	return a.loop.Message().Status
}

func (a agent) votesAfter(d time.Duration) {
	a.Helper()
	if s := a.after(d); s.Phase != record.Voting || s.Stuck {
		a.Fatalf("it does not vote: %+v", s)
	}
}

func TestABootTakesNoPauseAndAHealthyMemberNoStep(t *testing.T) {
	run(t, nil, func(a agent) {
		a.votesAfter(0)
		a.after(time.Second)
		var boot []decide.Effect
		a.with(func(m *scene.Machine) { boot, m.Taken, m.Asked = m.Taken, nil, nil })
		if want := []decide.Effect{decide.MountVolume, decide.IssueCertificates, decide.OpenPort, decide.StartEtcd, decide.SaveEtcdState, decide.PruneBinaries}; !slices.Equal(boot, want) {
			a.Errorf("the boot took the steps %v", boot)
		}
		a.votesAfter(time.Hour)
		a.with(func(m *scene.Machine) {
			if looks := count(m.Asked, decide.ReadPeers); len(m.Taken) > 0 || looks > 1700 || count(m.Done, decide.Mirror) > 4 {
				a.Errorf("an hour took the steps %v, %d looks and %d writes to the root disk", m.Taken, looks, count(m.Done, decide.Mirror))
			}
		})
	})
}

func TestARootDiskThatTakesNoWritesKeepsNoEtcdDown(t *testing.T) {
	run(t, nil, func(a agent) {
		a.votesAfter(time.Second)
		defer hang(a.fake, decide.Mirror, decide.RenewCertificates, decide.NoteCAs, decide.TendVolume)()
		for range 3 {
			a.votesAfter(time.Minute)
			starts := a.taken(decide.StartEtcd)
			a.crash()
			if a.votesAfter(2 * time.Second); a.taken(decide.StartEtcd) != starts+1 {
				a.Fatal("etcd was not started again")
			}
		}
	})
}

func TestAReadingThatHangsCostsOneGoroutineAndEndsInAWait(t *testing.T) {
	run(t, nil, func(a agent) {
		a.votesAfter(time.Second)
		release := hang(a.fake, decide.ReadRecords)
		defer release()
		s := a.after(time.Hour)
		if s.Stuck || s.Rule != decide.RuleNoDisk || !strings.Contains(s.Reason, "no answer when the data directory is read") || time.Since(s.Observed) > 5*time.Second {
			a.Errorf("the status is %+v", s)
		}
		if a.with(func(*scene.Machine) {
			if a.stuck != 1 {
				a.Errorf("%d calls hang", a.stuck)
			}
		}); a.taken(decide.StopEtcd) > 0 {
			a.Error("etcd was stopped")
		}
		release()
		a.votesAfter(5 * time.Second)
	})
}

func TestAStepThatHangsEndsTheStatusAndThenCountsAsStuck(t *testing.T) {
	run(t, nil, func(a agent) {
		a.votesAfter(time.Second)
		release := hang(a.fake, decide.SaveRecord)
		defer release()
		a.with(func(m *scene.Machine) {
			rec := *m.Seen.Records.Record
			rec.Members = nil
			m.Seen.Records.Record = &rec
		})
		a.votesAfter(10 * time.Second)
		if s := a.after(30 * time.Second); !s.Stuck || s.Phase != record.Waiting || s.Quorum || !strings.Contains(s.Reason, "record the member list") {
			a.Errorf("the status is %+v", s)
		}
		release()
		a.votesAfter(time.Second)
	})
}

func TestACheckOfTheFilesystemMayTakeHours(t *testing.T) {
	run(t, func(m *scene.Machine) { m.Unreadable[decide.ReadVolume] = errors.New("not attached") }, func(a agent) {
		release := hang(a.fake, decide.MountVolume)
		defer release()
		a.with(func(m *scene.Machine) { clear(m.Unreadable) })
		if s := a.after(2 * time.Hour); s.Stuck {
			a.Errorf("the status is %+v", s)
		}
		release()
		a.votesAfter(time.Second)
	})
}

func TestAStoreThatHangsHoldsUpNeitherAlarmsNorDefragmentation(t *testing.T) {
	run(t, func(m *scene.Machine) { m.Leader, m.Seen.Config.BackupEvery = "a", time.Hour }, func(a agent) {
		defer hang(a.fake, decide.SaveSnapshot, decide.CheckStore)()
		a.votesAfter(time.Minute)
		a.with(func(m *scene.Machine) {
			m.Seen.Alarms = []decide.Alarm{{Member: 7, Kind: decide.Corrupt}}
			m.Own = func(p *decide.Probe) { p.Size, p.Errors = 1<<30, []string{"CORRUPT"} }
		})
		if a.votesAfter(time.Minute); a.done(decide.ClearAlarms) == 0 || a.done(decide.Defragment) != 1 {
			a.Errorf("alarms were cleared %d times, and the member defragmented %d times", a.done(decide.ClearAlarms), a.done(decide.Defragment))
		}
	})
}

func TestAFaultThatLastsIsLoggedOnceAndRetriedSlowly(t *testing.T) {
	run(t, func(m *scene.Machine) { m.Broken[decide.Mirror] = syscall.ENOSPC }, func(a agent) {
		a.votesAfter(10 * time.Minute)
		a.with(func(m *scene.Machine) {
			if logged, tries := strings.Count(a.log.String(), syscall.ENOSPC.Error()), count(m.Done, decide.Mirror); logged != 1 || tries > 300 {
				a.Errorf("it was logged %d times, and tried %d times", logged, tries)
			}
			clear(m.Broken)
		})
		if s := a.after(10 * time.Second); len(s.Warnings) > 0 {
			a.Errorf("the warnings are %q", s.Warnings)
		}
	})
}

func TestAVolumeThatCannotBeMountedIsTriedAgainWithoutSpinning(t *testing.T) {
	run(t, func(m *scene.Machine) { m.Failing[decide.MountVolume] = syscall.EIO }, func(a agent) {
		if s := a.after(time.Minute); s.Rule != decide.RuleNoDisk || s.Reason != syscall.EIO.Error() || a.taken(decide.MountVolume) > 100 || a.taken(decide.StartEtcd) > 0 {
			a.Errorf("after %d tries the status is %+v", a.taken(decide.MountVolume), s)
		}
		a.with(func(m *scene.Machine) { clear(m.Failing) })
		a.votesAfter(2 * time.Second)
	})
}

func TestARestartThatNeverVotesIsRevertedAfterItsTime(t *testing.T) {
	run(t, nil, func(a agent) {
		a.votesAfter(time.Second)
		release := hang(a.fake, decide.StopEtcd)
		defer release()
		a.with(func(m *scene.Machine) { m.Seen.Config.Etcd.Flags = map[string]string{"max-txn-ops": "200"} })
		a.after(5 * time.Second)
		a.with(func(m *scene.Machine) { m.Down = []string{"a"} })
		release()
		if s := a.after(110 * time.Second); s.Change.State != decide.Rolling || a.taken(decide.StopEtcd) != 1 {
			a.Fatalf("the status is %+v", s)
		}
		a.after(15 * time.Second)
		a.with(func(m *scene.Machine) { m.Down = nil })
		a.votesAfter(time.Hour)
		if m := a.loop.Message(); m.Status.Change.State != decide.Failed || m.Turn.Halted == "" || a.taken(decide.StopEtcd) != 2 || a.taken(decide.ReleaseLock) > 0 {
			a.Errorf("after %d stops the agent says %+v", a.taken(decide.StopEtcd), m)
		}
	})
}

func TestALookTakesNoStepAndRunsNoTaskThatWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{machine: scene.Rebooted()}
		f.machine.Wipe()
		_, plan := New(f, "main", slog.New(slog.DiscardHandler)).Look(t.Context())
		if len(plan.Steps) == 0 || plan.Steps[0].Effect != decide.FormatVolume || plan.Action != decide.Replace {
			t.Errorf("the plan is %+v", plan)
		}
		if m := f.machine; len(m.Taken) > 0 || len(m.Done) > 0 {
			t.Errorf("it took %v and did %v", m.Taken, m.Done)
		}
	})
}
