package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/host/network"
	"github.com/etcdboot/etcdboot/agent/internal/member/task"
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
	r := a.readiness()
	if !r.Final || r.Idle && !o.surelyIdle() {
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
		r.Refusals = append(r.Refusals, BadConfig{fmt.Errorf("running on the last good configuration, because:\n%w", err)})
	}
	return true, errors.Join(r.Refusals...)
}

// surelyIdle is false on a machine whose network is not up yet.
func (o *once) surelyIdle() bool {
	if o.idleSince.IsZero() {
		o.idleSince = time.Now()
	}
	addresses, _ := network.LocalAddresses()
	return time.Since(o.idleSince) > idleGrace && slices.ContainsFunc(addresses, netip.Addr.IsGlobalUnicast)
}
