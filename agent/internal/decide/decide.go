// Package decide makes every decision. It does no I/O and reads no clock, so the agent,
// `plan` and the model checker all run the very same code. docs/contribute/architecture.md describes the loop around it.
package decide

// Decide turns a view into the steps and the tasks of one round of the loop.
func Decide(v *View) Plan {
	if !v.Complete() {
		return Plan{Steps: v.Preparation, Tasks: v.Tasks}
	}
	plan := v.gated(v.Base)
	if v.Change.Exists() && plan.Action == Restart {
		plan.Reason, plan.Next = plan.Reason+"; "+v.Change.String(), v.Change.Next
	}
	switch steps := v.upgradeSteps(); {
	case len(steps) > 0:
		plan.Steps = steps
	case v.Now.Before(v.startAt):
		plan.Steps = nil
	}
	if len(plan.Steps) == 0 {
		plan.Steps = v.Maintenance.steps
	}
	plan.Tasks = v.Tasks
	return plan.after(v.Preparation...)
}
