package aws

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/provider/aws/awsfake"
)

const (
	heartbeatCall = "autoscaling:RecordLifecycleActionHeartbeat"
	completeCall  = "autoscaling:CompleteLifecycleAction"
)

// holding is an instance whose agent watches for its termination.
type holding struct {
	*host
	cloud      *awsfake.Cloud
	looks      atomic.Int64
	asked      atomic.Int64
	gate, done chan struct{}
}

func holdIn(t *testing.T, status string) *holding {
	cloud, cfg := stackIn(t, status), parse(t, kops)
	sectionOf(cfg).TerminationHook = "leave"
	h := &holding{host: launch(t, cloud, inStack), cloud: cloud, gate: make(chan struct{}), done: make(chan struct{})}
	s := terminator{signaller: signaller{session: h.session(), id: h.id, log: h.logger()}, pace: 10 * time.Millisecond}
	go func() {
		defer close(h.done)
		s.hold(t.Context(), func() *config.Config { h.looks.Add(1); return cfg }, func(ctx context.Context) error {
			if h.asked.Add(1) == 1 {
				return errors.New("the volume is busy")
			}
			select {
			case <-h.gate:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	}()
	t.Cleanup(func() { <-h.done })
	return h
}

func (h *holding) keepsCalling(action string) {
	h.t.Helper()
	from := len(h.cloud.Calls(action))
	eventually(h.t, func() error { return equal(len(h.cloud.Calls(action)) > from+3, true) })
	check(h.t, equal(h.HookResult(), ""))
}

func TestAnInstanceIsHeldUntilTheGateOpens(t *testing.T) {
	t.Parallel()
	h := holdIn(t, "UPDATE_IN_PROGRESS")
	eventually(t, func() error { return equal(h.looks.Load() > 3, true) })
	check(t, equal(h.asked.Load(), 0), equal(len(h.cloud.Calls("")), 0))

	h.BeginTermination("leave")
	h.keepsCalling(heartbeatCall)
	h.cloud.Break(awsfake.Fault{Action: "cloudformation:DescribeStacks", Code: "AccessDenied"})
	h.SilenceMetadata(true)
	h.keepsCalling(heartbeatCall)

	close(h.gate)
	<-h.done
	check(t, equal(h.HookResult(), "CONTINUE"), mentions(h.log.String(), "the volume is busy"))
}

func TestAHookThatHasNotBegunIsTriedAgain(t *testing.T) {
	t.Parallel()
	h := holdIn(t, "UPDATE_IN_PROGRESS")
	close(h.gate)
	h.SetLifecycle("Terminating", "Terminated")
	h.keepsCalling(completeCall)
	h.BeginTermination("leave")
	<-h.done
	check(t, equal(h.HookResult(), "CONTINUE"), mentions(h.log.String(), "compare aws.terminationHook"))
}

func TestDeletingTheStackEndsTheWait(t *testing.T) {
	t.Parallel()
	h := holdIn(t, "UPDATE_ROLLBACK_FAILED")
	h.BeginTermination("leave")
	h.keepsCalling(heartbeatCall)
	h.cloud.SetStack("etcd", "DELETE_IN_PROGRESS")
	<-h.done
	check(t, equal(h.HookResult(), "CONTINUE"))
}
