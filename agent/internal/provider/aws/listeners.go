package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	stacktypes "github.com/aws/aws-sdk-go-v2/service/cloudformation/types"
)

var errWrongTarget = errors.New("the signal was refused")

// connect sets up the SDK, and fills in the instance's ID if metadata was unreadable when the agent started.
func (s *signaller) connect(ctx context.Context) (err error) {
	if s.id.InstanceID == "" {
		if s.id.InstanceID, err = s.session.metadata(ctx, "instance-id"); err != nil {
			return err
		}
	}
	s.sdk, err = s.session.in(ctx, cmp.Or(s.config.Region, s.id.Region))
	return err
}

// target returns the stack and resource, reading the instance's tags again if they were late.
func (s *signaller) target(ctx context.Context) (stack, resource string, err error) {
	if s.id.Tags[tagResource] == "" && (s.config.Signal.Stack == "" || s.config.Signal.Resource == "") {
		tags, err := describeTags(ctx, s.sdk, s.id.InstanceID)
		if err != nil {
			return "", "", failed("ec2:DescribeTags", err)
		}
		s.id.Tags = tags
	}
	return cmp.Or(s.config.Signal.Stack, s.id.Tags[tagStackID], s.id.Tags[tagStack]), cmp.Or(s.config.Signal.Resource, s.id.Tags[tagResource]), nil
}

// ownResourceDiffers reports whether the configuration names something other than what launched this instance.
func (s *signaller) ownResourceDiffers() bool {
	c, tags := s.config.Signal, s.id.Tags
	return tags[tagResource] != "" && (c.Resource != "" && c.Resource != tags[tagResource] ||
		c.Stack != "" && c.Stack != tags[tagStack] && c.Stack != tags[tagStackID])
}

// retarget turns to the instance's own resource, and reports whether that is a change.
func (s *signaller) retarget() bool {
	differs := s.ownResourceDiffers()
	s.config.Signal.Stack, s.config.Signal.Resource = "", ""
	return differs
}

// stackIsBeingCreated is true while later members may be waiting for this one's signal.
func (s *signaller) stackIsBeingCreated(ctx context.Context) (bool, error) {
	status, err := s.stackStatus(ctx)
	return status == stacktypes.StackStatusCreateInProgress, err
}

// stackStatus is empty if the instance is in no stack.
func (s *signaller) stackStatus(ctx context.Context) (stacktypes.StackStatus, error) {
	stack, _, err := s.target(ctx)
	switch {
	case err != nil:
		return "", err
	case stack == "" && s.config.Signal.CloudFormation:
		return "", errNoStackTags
	case stack == "":
		return "", nil
	}
	out, err := cloudformation.NewFromConfig(s.sdk).DescribeStacks(ctx, &cloudformation.DescribeStacksInput{StackName: &stack})
	if err != nil {
		return "", failed("cloudformation:DescribeStacks", err)
	} else if len(out.Stacks) != 1 {
		return "", nil
	}
	return out.Stacks[0].StackStatus, nil
}

var errNoStackTags = fmt.Errorf("this instance lacks the tags %s and %s; set aws.signal.stack and aws.signal.resource", tagStack, tagResource)

func (s *signaller) signalStack(ctx context.Context, success bool) error {
	stack, resource, err := s.target(ctx)
	if err != nil {
		return err
	}
	if stack == "" || resource == "" {
		return errNoStackTags
	}
	status := stacktypes.ResourceSignalStatusFailure
	if success {
		status = stacktypes.ResourceSignalStatusSuccess
	}
	_, err = cloudformation.NewFromConfig(s.sdk).SignalResource(ctx, &cloudformation.SignalResourceInput{
		StackName: &stack, LogicalResourceId: &resource, UniqueId: &s.id.InstanceID, Status: status,
	})
	switch code, message := apiError(err); {
	case err == nil:
		s.log.Info("signalled CloudFormation", "status", status, "stack", stack, "resource", resource)
	case code != "ValidationError":
		return failed("cloudformation:SignalResource", err)
	// Only the text tells an idle stack, as on a reboot, from a mistake.
	case !strings.Contains(message, "cannot be signaled") && !strings.Contains(message, "already exists"):
		return fmt.Errorf("%w by resource %q of stack %q: %q; correct or remove aws.signal.stack and aws.signal.resource", errWrongTarget, resource, stack, message)
	case s.ownResourceDiffers():
		s.log.Warn("the configured resource is not waiting for a signal, and is not this instance's own; check aws.signal.resource",
			"configured", resource, "own", s.id.Tags[tagResource], "answer", message)
	default:
		s.log.Info("CloudFormation is not waiting for a signal", "answer", message)
	}
	return nil
}

// completeHook looks at the instance's state first, because "no active
// lifecycle action" means finished, expired or not yet started.
func (s *signaller) completeHook(ctx context.Context, success bool) error {
	api := autoscaling.NewFromConfig(s.sdk)
	out, err := api.DescribeAutoScalingInstances(ctx, &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{s.id.InstanceID}})
	if err != nil {
		return failed("autoscaling:DescribeAutoScalingInstances", err)
	}
	if len(out.AutoScalingInstances) != 1 {
		return fmt.Errorf("%s is in no Auto Scaling group yet; if it never will be, remove aws.signal.lifecycleHook", s.id.InstanceID)
	}
	instance, hook := out.AutoScalingInstances[0], s.config.Signal.LifecycleHook
	state := sdk.ToString(instance.LifecycleState)
	if phase := strings.TrimPrefix(state, "Warmed:"); phase != "Pending" && phase != "Pending:Wait" {
		if target, _ := s.session.targetState(ctx); isWarmed(state) && target == "InService" {
			return fmt.Errorf("the instance is still %s; waiting for hook %q to start", state, hook)
		}
		s.log.Info("no lifecycle hook is waiting", "state", state)
		return nil
	}
	result := map[bool]string{true: "CONTINUE", false: "ABANDON"}[success]
	_, err = api.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: instance.AutoScalingGroupName, LifecycleHookName: &hook, InstanceId: &s.id.InstanceID, LifecycleActionResult: &result,
	})
	if _, message := apiError(err); strings.Contains(message, "No active Lifecycle Action found") {
		return fmt.Errorf("the instance is %s, but hook %q has not started; if this lasts, compare aws.signal.lifecycleHook with 'aws autoscaling describe-lifecycle-hooks'", state, hook)
	} else if err != nil {
		return failed("autoscaling:CompleteLifecycleAction", err)
	}
	s.log.Info("completed the lifecycle action", "hook", hook, "result", result)
	return nil
}
