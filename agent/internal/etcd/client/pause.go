package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Holder reads which member the lock names, if any. It knows the reason only of a maintenance.
func (v Voters) Holder(ctx context.Context) (decide.Pause, error) {
	holder, _, err := v.readLock(ctx, decide.LockKey)
	return holder, unless(err, takesNoKey...)
}

// Pause takes the lock that decide.MayPause has allowed, and has the voters answer once more. It is the last thing
// before a voter goes out of service. release ends all of the lock but the part that lasts, which Unlock does.
func (v Voters) Pause(ctx context.Context, lock decide.Lock) (release func(), err error) {
	// A member may take its own guard again. That of a removal is nobody's.
	owner := lock.Member
	if lock.Reason == decide.Removing {
		owner, v = 0, v.Except(lock.Member)
	}
	var lease int64
	release = func() {
		if lease != 0 {
			// If this fails, the lease ends by itself.
			_, _ = pb.NewLeaseClient(v).LeaseRevoke(context.WithoutCancel(ctx), &pb.LeaseRevokeRequest{ID: lease})
		}
	}
	err = v.take(ctx, lock, owner, &lease)
	if is(err, takesNoKey...) && !lock.ByWord {
		err = fmt.Errorf("%w: %w; and not every member's agent answers", ErrNoWrites, err)
	} else if unless(err, takesNoKey...) == nil {
		err = v.Confirm(ctx, lock.Quorum)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func (v Voters) take(ctx context.Context, lock decide.Lock, owner record.ID, lease *int64) error {
	// All of it has the time of one request, so that the lease outlasts it.
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	busy := errors.New("another member is being removed or paused")
	guarded, guardRevision, guardErr := v.readLock(ctx, guardKey)
	held, revision, err := v.readLock(ctx, decide.LockKey)
	guard, holder := guarded.Member, held.Member
	if err = cmp.Or(guardErr, err); err != nil {
		return err
	}
	if other, listed := lock.Quorum.Member(guard); listed && guard != lock.Member {
		return fmt.Errorf("%w (%s)", busy, other.Label())
	} else if guardRevision != 0 && guard != lock.Member {
		return busy
	}
	stays := holder != 0 && (holder == lock.Member || holder == lock.Passed)
	if holder != 0 && !stays {
		// The lock counts only in a listed member's name. A list from before the read might lack one that has just joined.
		members := linearizableMembers(ctx, v, v.probes[0].Version)
		if members == nil || slices.ContainsFunc(members, func(m record.Member) bool { return m.ID == holder }) {
			return busy
		}
	}
	granted, err := pb.NewLeaseClient(v).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: guardLease})
	if err != nil {
		return err
	}
	*lease = granted.ID
	taken, err := v.putLock(ctx, guardKey, guardRevision, decide.Pause{Member: owner}, *lease)
	switch {
	case !taken:
	case lock.Reason.Lasts():
		// Written again, a key that a shorter pause has left loses its lease.
		taken, err = v.putLock(ctx, decide.LockKey, revision, lock.Pause, 0)
	case !stays:
		taken, err = v.putLock(ctx, decide.LockKey, revision, lock.Pause, *lease)
	}
	if err == nil && !taken {
		return busy
	}
	return err
}

// Confirm has those of the voters that a decision counted on give their linearizable list again.
func (v Voters) Confirm(ctx context.Context, q decide.Quorum) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	var asked errgroup.Group
	for _, before := range v.probes {
		asked.Go(func() error {
			again, _ := v.client.Probe(ctx, before.Address)
			if again.MemberID != before.MemberID {
				again.Members = nil
			}
			return q.StillHolds(before.MemberID, again.Members)
		})
	}
	return asked.Wait()
}
