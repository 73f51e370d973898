package awsfake

import (
	"slices"
	"strings"
	"time"
)

// Signal is one that a waiting resource accepted.
type Signal struct {
	Resource, Instance, Status string
	Time                       time.Time
}

type stack struct {
	status string
	// waiting has every resource, and is true for those that take signals now.
	waiting map[string]bool
	signals []Signal
}

func stackID(name string) string {
	return "arn:aws:cloudformation:" + Region + ":111122223333:stack/" + name + "/00000000-0000-0000-0000-000000000000"
}

// SetStack puts a stack in a status, such as UPDATE_IN_PROGRESS, in which just these resources await a signal.
func (c *Cloud) SetStack(name, status string, waiting ...string) {
	defer c.lock()()
	if c.stacks[name] == nil {
		c.stacks[name] = &stack{waiting: map[string]bool{}}
	}
	s := c.stacks[name]
	s.status = status
	for resource := range s.waiting {
		s.waiting[resource] = false
	}
	for _, resource := range waiting {
		s.waiting[resource] = true
	}
}

// Signals returns what the instance's stack has accepted from it.
func (i *Instance) Signals() []Signal {
	defer i.cloud.lock()()
	return slices.DeleteFunc(slices.Clone(i.cloud.stacks[i.Stack].signals), func(s Signal) bool { return s.Instance != i.ID })
}

func (c *Cloud) findStack(r *request) (*stack, *failure) {
	for name, s := range c.stacks {
		if r.Resource == name || r.Resource == stackID(name) {
			return s, nil
		}
	}
	return nil, fail("ValidationError", "Stack with id %s does not exist", r.Resource)
}

func (c *Cloud) describeStacks(r *request) (string, *failure) {
	s, failed := c.findStack(r)
	if failed != nil {
		return "", failed
	}
	return element("Stacks", element("member", leaf("StackStatus", s.status))), nil
}

func (c *Cloud) signalResource(r *request) (string, *failure) {
	s, failed := c.findStack(r)
	if failed != nil {
		return "", failed
	}
	signal := Signal{r.FormValue("LogicalResourceId"), r.FormValue("UniqueId"), r.FormValue("Status"), r.Time}
	switch waiting, exists := s.waiting[signal.Resource]; {
	case !strings.HasSuffix(s.status, "_IN_PROGRESS"):
		return "", fail("ValidationError", "Stack %s is in %s state and cannot be signaled", r.Resource, s.status)
	case !exists:
		return "", fail("ValidationError", "Resource %s does not exist for stack %s", signal.Resource, r.Resource)
	case !waiting:
		return "", fail("ValidationError", "Resource %s is in CREATE_COMPLETE state and cannot be signaled", signal.Resource)
	case c.instances[signal.Instance] == nil || signal.Status != "SUCCESS" && signal.Status != "FAILURE":
		return "", fail("ValidationError", "expected an instance ID and SUCCESS or FAILURE")
	}
	if !slices.ContainsFunc(s.signals, func(old Signal) bool { return old.Instance == signal.Instance }) {
		s.signals = append(s.signals, signal)
	}
	return "", nil
}

// SetLifecycle sets where the instance is in its group, and where it is headed.
func (i *Instance) SetLifecycle(state, target string) {
	defer i.cloud.lock()()
	i.state, i.target, i.result = state, target, ""
}

// HookResult is CONTINUE or ABANDON once the present lifecycle action is complete.
func (i *Instance) HookResult() string {
	defer i.cloud.lock()()
	return i.result
}

func (c *Cloud) describeGroupInstances(r *request) (string, *failure) {
	i := c.instances[r.FormValue("InstanceIds.member.1")]
	if i == nil || i.Group == "" {
		return element("AutoScalingInstances"), nil
	}
	return element("AutoScalingInstances", element("member",
		leaf("InstanceId", i.ID), leaf("AutoScalingGroupName", i.Group), leaf("LifecycleState", i.state))), nil
}

// BeginTermination has the instance's group terminate it, and wait in this hook. The states are those of the Auto Scaling
// guide's lifecycle-hooks.md and retrieving-target-lifecycle-state-through-imds.md. The hook never times out.
func (i *Instance) BeginTermination(hook string) {
	defer i.cloud.lock()()
	i.Hook, i.state, i.target, i.result = hook, "Terminating:Wait", "Terminated", ""
}

// inHook finds the instance of an active lifecycle action. That a heartbeat is refused in the same words rests on no source.
func (c *Cloud) inHook(r *request) (*Instance, *failure) {
	i := c.instances[r.FormValue("InstanceId")]
	if i == nil || i.Group != r.Resource || i.Hook != r.FormValue("LifecycleHookName") || !strings.HasSuffix(i.state, ":Wait") {
		return nil, fail("ValidationError", "No active Lifecycle Action found with instance ID %s", r.FormValue("InstanceId"))
	}
	return i, nil
}

// recordHeartbeat has the fields and the empty result of botocore's autoscaling/2011-01-01/service-2.json.
func (c *Cloud) recordHeartbeat(r *request) (string, *failure) {
	_, failed := c.inHook(r)
	return "", failed
}

func (c *Cloud) completeLifecycleAction(r *request) (string, *failure) {
	i, failed := c.inHook(r)
	if failed != nil {
		return "", failed
	}
	if i.result, i.state = r.FormValue("LifecycleActionResult"), i.target; i.result != "CONTINUE" {
		i.state = "Terminating"
	}
	return "", nil
}
