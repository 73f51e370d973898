package decide

import "github.com/etcdboot/etcdboot/agent/internal/record"

// upgradeSteps are the effects that take a member out of its upgrade's state.
func (v *View) upgradeSteps() []Step {
	u, state, id := v.Upgrade, v.Choice.State, v.MemberID()
	q, _ := v.Quorum()
	switch u.State {
	case Cached:
		if state.Working.Version.Minor != u.cached.Version.Minor {
			// There was no way back, and the etcd that had failed has come up after all.
			state.Failure = nil
		}
		if state.Member, state.Working = id, u.cached; !v.hasStarted() {
			// It was running when the agent came.
			state.Started = v.run(id, u.cached, v.Spec)
		}
		// As the next start would write it, so that it need not.
		state.Started.Etcd = u.cached
		return u.thenPrune(saveState(state, "keeping this etcd as the last working one"))
	case Snapshotting:
		return v.lockForRestart()
	case Downgrading:
		steps := v.lockForRestart()
		state.Locked, state.Downgrade = true, true
		to := u.next.etcd.Version
		return append(steps, saveState(state, ""), Step{Effect: EnableDowngrade, ClusterID: q.ClusterID, EtcdStep: &EtcdStep{To: to}, Text: "enable etcd's downgrade to " + to.Series()})
	case Switching:
		steps := v.lockForRestart()
		state.Locked = true
		return append(steps, v.beginTrial(state)...)
	case Rescuing:
		return v.beginTrial(state)
	case Refreshing:
		return []Step{v.stopBecause("restarting etcd, which is not serving", u.reason, v.Choice.Etcd), startEtcd}
	case Passed:
		state.Member, state.Working, state.Trial, state.Failure = id, state.Trial.Etcd, nil, nil
		return u.thenPrune(saveState(state, "etcd is back and votes"))
	case Reverting:
		// The next look starts the last working etcd, unless the data has moved beyond it.
		trial := *state.Trial
		if u.reason == changedAgain {
			// That says nothing against the configuration, should it come back.
			trial.Key = ""
		}
		if state.Trial = nil; !trial.Rescue {
			state.Failure = &record.Failure{Trial: trial, Reason: u.reason}
		}
		if trial.Before.Member != 0 {
			state.Started = trial.Before
		}
		return []Step{v.stopBecause("going back to the last working etcd", u.reason, state.Working), saveState(state, "")}
	case Resuming:
		state.Failure = nil
		return []Step{saveState(state, "")}
	case EndingDowngrade:
		var steps []Step
		// etcd ends a finished one itself.
		if to := v.versionsOf(q).DowngradeTo; !to.IsZero() {
			steps = []Step{{Effect: CancelDowngrade, ClusterID: q.ClusterID, EtcdStep: &EtcdStep{To: to}, Text: "cancel etcd's downgrade"}}
		}
		state.Downgrade = false
		return append(steps, saveState(state, ""))
	case Unlocking:
		steps := []Step{releaseLock(Lock{Pause: Pause{Restarting, id}, Quorum: q})}
		if state.Locked {
			state.Locked = false
			steps = append(steps, saveState(state, ""))
		}
		return steps
	}
	return nil
}

// saveState stores the record of the member's etcd. With no news to tell, it is routine.
func saveState(state record.EtcdState, news string) Step {
	return Step{Effect: SaveEtcdState, Text: "record etcd's version and settings", Routine: true, EtcdStep: &EtcdStep{State: state, Note: news, To: state.Working.Version}}
}

func (u Upgrade) thenPrune(save Step) []Step {
	if u.keep == nil {
		return []Step{save}
	}
	keep := append([]record.Etcd{save.State.Working}, u.keep...)
	return []Step{save, {Effect: PruneBinaries, Text: "delete the copies of etcd that are no longer needed", Routine: true, EtcdStep: &EtcdStep{Keep: keep}}}
}

func (v *View) stopBecause(note, because string, to record.Etcd) Step {
	stop := stopEtcd
	stop.EtcdStep = &EtcdStep{Note: note, Because: because, From: v.Choice.Etcd.Version, To: to.Version}
	return stop
}

// lockForRestart takes the lock, which is on record first so that it is released after any crash. Only a stop needs it taken afresh.
func (v *View) lockForRestart() (steps []Step) {
	if state := v.Choice.State; !state.Locked {
		state.Locked = true
		steps = append(steps, saveState(state, ""))
	}
	if lock := v.Turn.Lock; v.Upgrade.State == Switching {
		me, _ := lock.Quorum.Member(lock.Member)
		handOver := change(HandOver, lock.Quorum, me.Member, "move leadership away from")
		handOver.Routine = !v.leads()
		steps = append(steps, handOver, takeLock(lock))
	} else if !v.Turn.held {
		steps = append(steps, takeLock(lock))
	}
	return steps
}

// beginTrial restarts etcd. The record names the trial only once the old etcd is gone, so it is never mistaken for the new.
func (v *View) beginTrial(state record.EtcdState) []Step {
	next := v.Upgrade.next
	state.Trial = &record.Trial{Key: v.Choice.key, Etcd: next.etcd, Rescue: v.Upgrade.State == Rescuing}
	if v.hasStarted() {
		state.Trial.Before = state.Started
	}
	state.Started = v.run(v.MemberID(), next.etcd, next.spec)
	start := startEtcd
	start.Routine = true
	return []Step{v.stopBecause("restarting etcd", next.why, next.etcd), saveState(state, ""), start}
}
