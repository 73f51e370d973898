package aws

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// terminationPace is the time between looks at instance metadata, and then between heartbeats.
const terminationPace = 5 * time.Second

// HoldTermination implements provider.Terminator. The lock stays taken: the instance that gets the volume gives it back.
func (p Provider) HoldTermination(ctx context.Context, cfg func() *config.Config, id provider.Identity, mayGo func(context.Context) error, log *slog.Logger) {
	t := terminator{signaller: signaller{session: &session{options: p.options()}, id: id, log: log}, pace: terminationPace}
	t.hold(ctx, cfg, mayGo)
}

type terminator struct {
	signaller
	pace  time.Duration
	group *string
}

func (t *terminator) hold(ctx context.Context, cfg func() *config.Config, mayGo func(context.Context) error) {
	var seen decide.Termination
	for t.look(ctx, cfg, &seen); !seen.Asked(); t.look(ctx, cfg, &seen) {
		if !sleep(ctx, t.pace) {
			return
		}
	}
	t.log.Info("Auto Scaling is terminating this instance; holding it back until etcd can spare it")
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	spared := make(chan struct{}, 1)
	asking.Go(func() {
		for said := ""; ctx.Err() == nil; sleep(ctx, t.pace) {
			if err := mayGo(ctx); err == nil {
				spared <- struct{}{}
				return
			} else if ctx.Err() == nil && err.Error() != said {
				said = err.Error()
				t.log.Warn("cannot let the instance go yet", "error", err)
			}
		}
	})
	for {
		// The heartbeat comes first, so that a CloudFormation that does not answer cannot make it late.
		if !seen.MayProceed() && t.try(ctx, t.heartbeat) == nil {
			limited, cancel := context.WithTimeout(ctx, tryTimeout)
			status, _ := t.stackStatus(limited) // Unknown holds the instance.
			cancel()
			seen.Stack = string(status)
		}
		if seen.MayProceed() && t.try(ctx, t.proceed) == nil {
			t.log.Info("let the instance go", "stack", seen.Stack, "locked", seen.Spared)
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-spared:
			seen.Spared = true
		case <-time.After(t.pace):
		}
	}
}

// look asks only instance metadata, and only if there is a hook.
func (t *terminator) look(ctx context.Context, cfg func() *config.Config, seen *decide.Termination) {
	if c := cfg(); c != nil {
		t.config = *sectionOf(c)
	}
	if t.config.TerminationHook != "" {
		_ = t.try(ctx, func(ctx context.Context) (err error) {
			seen.Target, err = t.session.targetState(ctx)
			return err
		})
	}
}

// api also finds the instance's group.
func (t *terminator) api(ctx context.Context) (*autoscaling.Client, error) {
	if err := t.connect(ctx); err != nil {
		return nil, err
	}
	api := autoscaling.NewFromConfig(t.sdk)
	if t.group != nil {
		return api, nil
	}
	out, err := api.DescribeAutoScalingInstances(ctx, &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{t.id.InstanceID}})
	if err != nil {
		return nil, failed("autoscaling:DescribeAutoScalingInstances", err)
	} else if len(out.AutoScalingInstances) != 1 {
		return nil, fmt.Errorf("%s is no longer in an Auto Scaling group", t.id.InstanceID)
	}
	t.group = out.AutoScalingInstances[0].AutoScalingGroupName
	return api, nil
}

func (t *terminator) heartbeat(ctx context.Context) error {
	api, err := t.api(ctx)
	if err != nil {
		return err
	}
	_, err = api.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: t.group, LifecycleHookName: &t.config.TerminationHook, InstanceId: &t.id.InstanceID,
	})
	return hookFailed("autoscaling:RecordLifecycleActionHeartbeat", err)
}

func (t *terminator) proceed(ctx context.Context) error {
	api, err := t.api(ctx)
	if err != nil {
		return err
	}
	_, err = api.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: t.group, LifecycleHookName: &t.config.TerminationHook, InstanceId: &t.id.InstanceID, LifecycleActionResult: new("CONTINUE"),
	})
	return hookFailed("autoscaling:CompleteLifecycleAction", err)
}

func hookFailed(action string, err error) error {
	if code, _ := apiError(err); code == "ValidationError" {
		return fmt.Errorf("%w; if this lasts, compare aws.terminationHook with 'aws autoscaling describe-lifecycle-hooks'", failed(action, err))
	} else if err != nil {
		return failed(action, err)
	}
	return nil
}
