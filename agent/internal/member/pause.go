package member

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// clearToPause is the last thing before this member is stopped or defragmented. It shuts out removals and
// other pauses until release, hands the leadership over, and has the voters answer once more.
func (v View) clearToPause(ctx context.Context) (release func(), err error) {
	q, _ := v.Quorum()
	if err := q.CanPause(v.memberID()); err != nil {
		return nil, err
	}
	voters := v.Etcd.Voters(q.ClusterID, v.Probes)
	guard, err := voters.Guard(ctx, v.memberID())
	if err != nil {
		return nil, err
	}
	release = func() { guard.Release(ctx) }
	if err = voters.HandOver(ctx, v.memberID()); err != nil {
		err = fmt.Errorf("hand over the leadership: %w", err)
	} else {
		err = v.askAgain(ctx, q, 0)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// askAgain takes a fresh linearizable list from every voter that answered, but one that is about to go.
func (v View) askAgain(ctx context.Context, q decide.Quorum, leaving record.ID) error {
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	var asked errgroup.Group
	for _, voter := range q.Voters() {
		if before, _ := v.Probe(voter.ID); voter.Answers && voter.ID != leaving {
			asked.Go(func() error {
				again, _ := v.Etcd.Probe(ctx, before.Address)
				if again.MemberID != voter.ID {
					again.Members = nil
				}
				return q.StillHolds(voter.ID, again.Members)
			})
		}
	}
	return asked.Wait()
}

// removeLive removes a member that still votes, while no other is being removed or paused. Each
// of two such steps may be safe, and both together cost the quorum.
func (m *Member) removeLive(ctx context.Context, v *View, step decide.Step) error {
	q, _ := v.Facts.QuorumOf(step.ClusterID)
	id := step.Member.ID
	if err := q.CanRemoveDuring(id, m.turnsOf(v, q, v.Messages)); err != nil {
		return err
	}
	// Where etcd takes no key, and for agents that defragment without one, the word must do.
	m.mu.Lock()
	defragmenting := m.message.Turn.Busy == decide.Defragmenting
	if !defragmenting {
		m.message.Turn.Busy = decide.Removing
	}
	m.mu.Unlock()
	if defragmenting {
		return errors.New("this node's member is being defragmented, and the removal goes on when it is back")
	}
	defer m.release(decide.Removing)

	voters := m.Etcd.Voters(q.ClusterID, v.Probes)
	guard, err := voters.Except(id).Guard(ctx, 0)
	if err != nil {
		return err
	}
	defer guard.Release(ctx)
	turns := m.turnsOf(v, q, v.fetchAgain(ctx, q, id))
	turns.Holder, err = guard.ExcludeRolls(ctx, id, func(holder record.ID) bool {
		_, listed := q.Member(holder)
		return listed
	})
	if err == nil {
		err = q.CanRemoveDuring(id, turns)
	}
	if err == nil {
		err = v.askAgain(ctx, q, id)
	}
	if err != nil {
		return err
	}
	return voters.Remove(ctx, id)
}

// fetchAgain asks the other agents that answered what they say now.
func (v View) fetchAgain(ctx context.Context, q decide.Quorum, leaving record.ID) map[string]decide.Message {
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	var mu sync.Mutex
	var wg sync.WaitGroup
	messages := map[string]decide.Message{}
	for _, voter := range q.Voters() {
		if _, answered := v.Messages[voter.Name]; answered && voter.ID != leaving && voter.ID != v.memberID() {
			wg.Go(func() {
				message, err := v.agents.Fetch(ctx, hostPort(hostOf(voter.PeerURL), v.Cluster.Ports.Agent))
				if err != nil {
					// What it has claimed since is unknown.
					message.Turn.Busy = decide.Restarting
				}
				mu.Lock()
				defer mu.Unlock()
				messages[voter.Name] = message
			})
		}
	}
	wg.Wait()
	return messages
}

func (m *Member) turnsOf(v *View, q decide.Quorum, messages map[string]decide.Message) (t decide.Turns) {
	for _, voter := range q.Voters() {
		turn, own := messages[voter.Name].Turn, voter.ID == v.memberID()
		switch {
		case own && m.programs.onTrial(v), !own && turn.Busy != "" && turn.Busy != decide.Removing:
			t.Busy = append(t.Busy, voter.ID)
		case own, turn.Halted != "":
			t.Resting = append(t.Resting, voter.ID)
		}
	}
	return t
}
