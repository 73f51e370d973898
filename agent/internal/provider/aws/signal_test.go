package aws

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/provider/aws/awsfake"
)

var (
	inStack = awsfake.Machine{Stack: "etcd", Resource: "GroupA", Group: "group"}
	inHook  = awsfake.Machine{Stack: "etcd", Resource: "GroupA", Group: "group", Hook: "ready"}
	toStack = listeners{CloudFormation: true, Deadline: time.Hour}
	toBoth  = listeners{CloudFormation: true, LifecycleHook: "ready", Deadline: time.Hour}
)

// watch is a running Signal.
type watch struct {
	*host
	progress atomic.Pointer[decide.Readiness]
	looks    atomic.Int64
	// evidence is how many signals had been sent when it was saved, plus one.
	evidence atomic.Int64
	stop     context.CancelFunc
	done     chan struct{}
	err      error
	state    signalState
}

func stackIn(t *testing.T, status string, waiting ...string) *awsfake.Cloud {
	cloud := awsfake.New(t, awsfake.Options{})
	cloud.SetStack("etcd", status, waiting...)
	return cloud
}

func (h *host) signal(c listeners, p decide.Readiness) *watch {
	w := &watch{host: h, done: make(chan struct{})}
	w.progress.Store(&p)
	s := &signaller{session: h.session(), root: h.root, config: section{Signal: c}, id: h.id, log: h.logger()}
	progress := func() decide.Readiness {
		w.looks.Add(1)
		return *w.progress.Load()
	}
	evidence := func() { w.evidence.Store(int64(len(h.Signals())) + 1) }
	ctx, stop := context.WithTimeout(h.t.Context(), time.Minute)
	w.stop = stop
	go func() {
		defer close(w.done)
		w.err = s.Watch(ctx, progress, evidence)
		w.state = s.state
	}()
	h.t.Cleanup(func() { <-w.done })
	return w
}

func (w *watch) wait() error {
	<-w.done
	return w.err
}

func (h *host) sent() string {
	var all []string
	for _, s := range h.Signals() {
		all = append(all, s.Resource+" "+s.Status)
	}
	return fmt.Sprint(all)
}

// holdsBack checks that several looks at the present progress send nothing.
func (w *watch) holdsBack() {
	w.t.Helper()
	from := w.looks.Load()
	eventually(w.t, func() error { return equal(w.looks.Load() > from+3 || len(w.Signals()) > 0, true) })
	check(w.t, equal(w.sent(), "[]"), equal(w.HookResult(), ""))
}

func (w *watch) failsWith(words ...string) {
	w.t.Helper()
	check(w.t, w.wait())
	check(w.t, equal(w.state.Outcome, "failure"), mentions(w.state.Reason, words...), equal(w.sent(), "[GroupA FAILURE]"), equal(w.evidence.Load(), 1))
}

func TestAtCreationPreparedIsSuccess(t *testing.T) {
	t.Parallel()
	w := launch(t, stackIn(t, "CREATE_IN_PROGRESS", "GroupA"), inHook).signal(toBoth, decide.Readiness{Reason: "attaching"})
	w.holdsBack()
	w.progress.Store(&decide.Readiness{Prepared: true})
	check(t, w.wait(), equal(w.sent(), "[GroupA SUCCESS]"), equal(w.HookResult(), "CONTINUE"), equal(w.evidence.Load(), 0))
}

func TestOtherwiseOnlyVotingIsSuccess(t *testing.T) {
	t.Parallel()
	for _, status := range []string{"UPDATE_IN_PROGRESS", "UPDATE_ROLLBACK_IN_PROGRESS", "unreadable"} {
		cloud := stackIn(t, status, "GroupA")
		if status == "unreadable" {
			cloud.SetStack("etcd", "CREATE_IN_PROGRESS", "GroupA")
			cloud.Break(awsfake.Fault{Action: "cloudformation:DescribeStacks", Code: "AccessDenied"})
		}
		w := launch(t, cloud, inHook).signal(toBoth, decide.Readiness{Prepared: true})
		w.holdsBack()
		w.progress.Store(&decide.Readiness{Prepared: true, Voting: true})
		check(t, w.wait(), equal(w.sent(), "[GroupA SUCCESS]"), equal(w.HookResult(), "CONTINUE"))
	}
}

func TestWhatCannotWorkFailsAtOnceAfterTheEvidence(t *testing.T) {
	t.Parallel()
	w := launch(t, stackIn(t, "CREATE_IN_PROGRESS", "GroupA"), inHook).signal(toBoth, decide.Readiness{Prepared: true, Fatal: "no such image"})
	w.failsWith("no such image")
	check(t, equal(w.HookResult(), "ABANDON"))
}

func TestRestartsOfTheAgentDoNotPutOffTheDeadline(t *testing.T) {
	t.Parallel()
	h := launch(t, stackIn(t, "UPDATE_IN_PROGRESS", "GroupA"), inStack)
	w := h.signal(toStack, decide.Readiness{Reason: "held by i-old"})
	w.holdsBack()
	w.stop()
	check(t, equal(w.wait(), context.Canceled), equal(h.sent(), "[]"))

	short := toStack
	short.Deadline = 3 * progressEvery
	w = h.signal(short, decide.Readiness{Reason: "held by i-old"})
	w.failsWith("aws.signal.deadline", "held by i-old")
	check(t, equal(w.looks.Load(), 1))
}

func TestARebootFindsNobodyWaitingAndThatIsNoError(t *testing.T) {
	t.Parallel()
	cloud := stackIn(t, "CREATE_IN_PROGRESS", "GroupA")
	h := launch(t, cloud, inHook)
	check(t, h.signal(toBoth, decide.Readiness{Voting: true}).wait())
	calls := len(cloud.Calls(""))
	check(t, h.signal(toBoth, decide.Readiness{Fatal: "later trouble"}).wait(), equal(len(cloud.Calls("")), calls))

	for _, status := range []string{"CREATE_COMPLETE", "UPDATE_IN_PROGRESS"} {
		cloud.SetStack("etcd", status, "GroupB")
		check(t, os.RemoveAll(h.root.Path(hostfs.RunDir)))
		check(t, h.signal(toBoth, decide.Readiness{Voting: true}).wait(), equal(h.sent(), "[GroupA SUCCESS]"))
	}
}

func TestASignalToTheWrongResourceFailsTheRightOne(t *testing.T) {
	t.Parallel()
	wrong := toStack
	wrong.Resource = "Typo"
	launch(t, stackIn(t, "UPDATE_IN_PROGRESS", "GroupA"), inStack).signal(wrong, decide.Readiness{Voting: true}).failsWith("Typo does not exist", "aws.signal.resource")
}

func TestASignalOutlastsLateTagsThrottlingAndLostAnswers(t *testing.T) {
	t.Parallel()
	cloud := stackIn(t, "CREATE_IN_PROGRESS", "GroupA")
	cloud.Break(awsfake.Fault{Action: "cloudformation:SignalResource", Code: "Throttling", Times: 3})
	cloud.Break(awsfake.Fault{Action: "cloudformation:SignalResource", Applied: true, Times: 1})
	h := launch(t, cloud, inStack)
	h.id = provider.Identity{}
	check(t, h.signal(toStack, decide.Readiness{Prepared: true}).wait(), equal(h.sent(), "[GroupA SUCCESS]"))
}

func TestAHookThatHasNotStartedIsWaitedFor(t *testing.T) {
	t.Parallel()
	cloud := stackIn(t, "UPDATE_IN_PROGRESS", "GroupA")
	h := launch(t, cloud, inHook)
	h.SetLifecycle("Pending", "InService")
	w := h.signal(toBoth, decide.Readiness{Voting: true})
	eventually(t, func() error { return equal(len(cloud.Calls("autoscaling:CompleteLifecycleAction")) > 0, true) })
	h.SetLifecycle("Pending:Wait", "InService")
	check(t, w.wait(), equal(h.HookResult(), "CONTINUE"), equal(len(cloud.Calls("cloudformation:SignalResource")), 1))
}

func TestAWarmPoolInstanceIsLetInAndJudgedOnlyWhenItLeaves(t *testing.T) {
	t.Parallel()
	h := launch(t, stackIn(t, "UPDATE_IN_PROGRESS", "GroupA"), inHook)
	h.SetLifecycle("Warmed:Pending:Wait", "Warmed:Running")
	w := h.signal(toBoth, decide.Readiness{Reason: "warm"})
	eventually(t, func() error { return equal(h.HookResult(), "CONTINUE") })
	check(t, equal(h.sent(), "[]"), equal(w.looks.Load(), 0))

	h.SetLifecycle("Pending:Wait", "InService")
	w.holdsBack()
	w.progress.Store(&decide.Readiness{Voting: true})
	check(t, w.wait(), equal(h.sent(), "[GroupA SUCCESS]"), equal(h.HookResult(), "CONTINUE"))
}

func TestWhomToTellIsSalvagedFromABrokenConfiguration(t *testing.T) {
	t.Parallel()
	launched := provider.Identity{Tags: map[string]string{tagResource: "GroupA"}}
	const store = "clusters:\n  - name: one\n    backup: {store: \"s3://b/p\", pathStyle: true}\n"
	for _, c := range []struct {
		documents []string
		id        provider.Identity
		want      string
	}{
		{[]string{"aws: {signal: {cloudFormation: true, deadline: soon}}\n" + store}, provider.Identity{}, "true  one s3://b/p"},
		{[]string{"pki: {caCert: [\naws:\n  signal:\n\n    lifecycleHook: ready\n" + store}, launched, "true ready one s3://b/p"},
		{[]string{store + "   oops: [\n"}, launched, "true  none"},
		{[]string{"aws: {signal: {cloudFormation: maybe}}\n" + store + "    ports: 1\n"}, launched, "true  one s3://b/p"},
		{[]string{"aws: {signal: {cloudFormation: true}}", "aws: {signal: {cloudFormation: false}}"}, launched, "false  none"},
		{[]string{"\x00{{{"}, provider.Identity{}, "false  none"},
	} {
		var documents [][]byte
		for _, text := range c.documents {
			documents = append(documents, []byte(text))
		}
		r, store := config.Salvage(config.UserDataLayers(documents)), "none"
		Provider{}.Presume(r, c.id)
		for _, cluster := range r.Clusters {
			store = cluster.Name + " " + cluster.Backup.Store
		}
		signal := sectionOf(r.Config).Signal
		check(t, equal(fmt.Sprintf("%t %s %s", signal.CloudFormation, signal.LifecycleHook, store), c.want))
	}
}

func TestEC2IsAskedOnlyOnAWS(t *testing.T) {
	t.Parallel()
	for configured, want := range map[config.Platform][2]bool{"aws": {true, true}, "auto": {false, true}, "cloud-init": {false, true}, "": {false, true}, "none": {false, false}} {
		check(t, equal([2]bool{mayAskEC2(configured, false), mayAskEC2(configured, true)}, want))
	}
}
