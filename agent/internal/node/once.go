package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/network"
	"github.com/etcdboot/etcdboot/agent/internal/member/task"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// idleGrace is how long --once gives an address or a tag to turn up and make the machine a member.
const idleGrace = 5 * time.Second

// once follows a run that is to end when every member votes.
type once struct {
	// idleSince is when the node was first seen to be no member.
	idleSince time.Time
}

// finished reports whether --once has its answer.
func (o *once) finished(ctx context.Context, a *Agent) (bool, error) {
	messages, waiting := a.Messages()
	if waiting != nil || len(messages) == 0 {
		return false, nil
	}
	var refusals []error
	idle := 0
	for _, m := range messages {
		switch s := m.Status; s.Phase {
		case record.Voting:
			if s.Settling {
				return false, nil
			} else if s.Fatal != "" {
				refusals = append(refusals, fmt.Errorf("cluster %s: %s; %s", m.Cluster, s.Fatal, s.Next))
			}
		case record.Idle:
			idle++
		case record.Refused:
			if s.Rule == decide.RuleRequest {
				// Only an old request was turned down.
				return false, nil
			}
			refusals = append(refusals, fmt.Errorf("cluster %s: refuse: %s; %s", m.Cluster, s.Reason, s.Next))
		default:
			return false, nil
		}
	}
	if idle == len(messages) && !o.surelyIdle() {
		return false, nil
	}
	for _, m := range a.loops.list() {
		if v := m.View(); v.Voting() {
			if err := task.MarkStore(ctx, v.Set, v.View); err != nil {
				a.Log.Warn("the backup store does not know of this cluster yet", "cluster", m.cluster, "error", err)
			}
		}
	}
	if err := a.Settings().ConfigErr; err != nil {
		refusals = append(refusals, BadConfig{fmt.Errorf("running on the last good configuration, because:\n%w", err)})
	}
	return true, errors.Join(refusals...)
}

// surelyIdle is false on a machine whose network is not up yet.
func (o *once) surelyIdle() bool {
	if o.idleSince.IsZero() {
		o.idleSince = time.Now()
	}
	addresses, _ := network.LocalAddresses()
	return time.Since(o.idleSince) > idleGrace && slices.ContainsFunc(addresses, netip.Addr.IsGlobalUnicast)
}
