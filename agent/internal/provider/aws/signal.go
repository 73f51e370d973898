package aws

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/provider/claim"
)

const (
	progressEvery = 200 * time.Millisecond
	// deliveryTimeout is how long a signal is retried, well past any stack's patience for a throttled call.
	deliveryTimeout = 15 * time.Minute
	signalPath      = hostfs.RunDir + "/aws/signal.json"
	signalFormat    = 1
)

// Listener is CloudFormation, the lifecycle hook, or both.
func (Provider) Listener(root hostfs.Root, cfg *config.Config, id provider.Identity, log *slog.Logger) (provider.Listener, error) {
	c := *sectionOf(cfg)
	if !c.Signal.CloudFormation && c.Signal.LifecycleHook == "" {
		return nil, errors.New("on an EC2 instance, set aws.signal.cloudFormation or aws.signal.lifecycleHook")
	}
	return &signaller{session: &session{}, root: root, config: c, id: id, log: log}, nil
}

// Presume tells the stack that launched the instance unless that is turned off, as the mistake may be in aws.signal itself.
func (Provider) Presume(r config.Remnant, id provider.Identity) {
	if !r.Understood("aws.signal.cloudFormation") {
		sectionOf(r.Config).Signal.CloudFormation = id.Tags[tagResource] != ""
	}
}

func (s *signaller) Tell(ctx context.Context, success bool) error {
	if err := s.try(ctx, s.connect); err != nil {
		return err
	}
	s.state = signalState{Format: signalFormat, Instance: s.id.InstanceID}
	return s.deliver(ctx, success)
}

type signaller struct {
	session *session
	sdk     sdk.Config
	root    hostfs.Root
	config  section
	id      provider.Identity
	log     *slog.Logger
	state   signalState
	lastErr string
}

// signalState outlives the agent but not the boot, so that restarts neither
// put off the deadline nor repeat a signal.
type signalState struct {
	Format   int    `json:"format"`
	Instance string `json:"instance"`
	// Started is the time since boot, which a clock correction does not move.
	Started time.Duration `json:"started"`
	// Outcome is empty until it has been delivered.
	Outcome string `json:"outcome,omitempty"`
	Reason  string `json:"reason,omitempty"`
}

func (s *signaller) Watch(ctx context.Context, progress func() decide.Readiness, evidence func()) error {
	if err := s.persist(ctx, s.connect); err != nil {
		return err
	}
	saved, found, err := hostfs.ReadJSON[signalState](s.root.Path(signalPath), signalFormat)
	if err != nil {
		// Silence would fail the stack, and a second signal does no harm.
		s.log.Warn("cannot tell whether this boot has been signalled, so it is signalled again", "error", err)
	}
	if s.state = saved; !found || saved.Instance != s.id.InstanceID {
		s.state = signalState{Format: signalFormat, Instance: s.id.InstanceID, Started: sinceBoot()}
	}
	if s.state.Outcome != "" {
		s.log.Info("already signalled in this boot", "outcome", s.state.Outcome)
		return nil
	}
	if err := s.leaveWarmPool(ctx); err != nil {
		return err
	}
	s.save()
	failure, err := s.await(ctx, progress)
	if err != nil {
		return err
	}
	if failure == "" {
		err = s.deliver(ctx, true)
		if !errors.Is(err, errWrongTarget) || !s.retarget() {
			return err
		}
		// The instance's own resource would otherwise wait out its whole time-out.
		failure = err.Error()
	}
	s.state.Reason = failure
	s.save()
	s.log.Error("signalling failure", "reason", failure)
	evidence()
	if err = s.deliver(ctx, false); errors.Is(err, errWrongTarget) && s.retarget() {
		return s.deliver(ctx, false)
	}
	return err
}

// leaveWarmPool lets the instance into a warm pool, and waits until it is called out.
func (s *signaller) leaveWarmPool(ctx context.Context) error {
	pace := claim.NewPace(500*time.Millisecond, 5*time.Second)
	for admitted, warmed := "", false; ; {
		state, err := s.session.targetState(ctx)
		if err == nil && !isWarmed(state) || err != nil && !warmed {
			return ctx.Err()
		}
		warmed = true
		if err == nil && state != admitted && s.config.Signal.LifecycleHook != "" {
			if s.try(ctx, func(ctx context.Context) error { return s.completeHook(ctx, true) }) == nil {
				admitted = state
			}
		}
		if !sleep(ctx, pace.NextBackOff()) {
			return ctx.Err()
		}
		s.state.Started = sinceBoot()
	}
}

// await returns the reason for failure, or "" for success.
func (s *signaller) await(ctx context.Context, progress func() decide.Readiness) (failure string, err error) {
	pace := claim.NewPace(time.Second, 15*time.Second)
	var creating, known bool
	var nextAsk time.Time
	for {
		p := progress()
		if p.Prepared && !p.Voting && !known && time.Now().After(nextAsk) {
			known = s.try(ctx, func(ctx context.Context) (err error) {
				creating, err = s.stackIsBeingCreated(ctx)
				return err
			}) == nil
			nextAsk, p = time.Now().Add(pace.NextBackOff()), progress()
		}
		switch deadline := s.config.Signal.Deadline; {
		case p.Fatal != "":
			return p.Fatal, nil
		case p.Voting, p.Prepared && creating:
			return "", nil
		case deadline > 0 && sinceBoot()-s.state.Started > deadline:
			return fmt.Sprintf("not ready within aws.signal.deadline (%s): %s", deadline, p.Reason), nil
		}
		if !sleep(ctx, progressEvery) {
			return "", ctx.Err()
		}
	}
}

// deliver tells both listeners. Neither waits for the other to be reachable.
func (s *signaller) deliver(ctx context.Context, success bool) error {
	hookDone, stackDone := s.config.Signal.LifecycleHook == "", !s.config.Signal.CloudFormation
	err := s.persist(ctx, func(ctx context.Context) error {
		var stackErr, hookErr error
		// The stack hears first, because an abandoned instance may be terminated at once.
		if !stackDone {
			stackErr = s.signalStack(ctx, success)
			if stackDone = stackErr == nil; errors.Is(stackErr, errWrongTarget) && s.ownResourceDiffers() {
				return stackErr
			}
		}
		if !hookDone {
			hookErr = s.completeHook(ctx, success)
			hookDone = hookErr == nil
		}
		return errors.Join(stackErr, hookErr)
	})
	if err == nil {
		s.state.Outcome = map[bool]string{true: "success", false: "failure"}[success]
		s.save()
	}
	return err
}

// persist repeats a step until it works, cannot work, or has been tried for long enough.
func (s *signaller) persist(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, deliveryTimeout)
	defer cancel()
	for pace := claim.NewPace(500*time.Millisecond, 15*time.Second); ; {
		if err := s.try(ctx, step); err == nil || errors.Is(err, errWrongTarget) || !sleep(ctx, pace.NextBackOff()) {
			return err
		}
	}
}

func (s *signaller) try(ctx context.Context, step func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	err := step(limited)
	if err != nil && ctx.Err() == nil && err.Error() != s.lastErr {
		s.lastErr = err.Error()
		s.log.Warn("cannot signal", "error", err)
	}
	return err
}

func (s *signaller) save() {
	if _, err := hostfs.WriteJSON(s.root.Path(signalPath), s.state, 0o644); err != nil {
		s.log.Warn("a restart of the agent will start the signal's deadline again", "error", err)
	}
}

func sinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Fails only for an unknown clock.
	return time.Duration(now.Nano())
}
