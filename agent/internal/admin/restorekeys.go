package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sync/errgroup"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/keyspace"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/member"
)

const (
	readsAtOnce = 16
	// measureEvery is how many bytes are written between two looks at the members' databases.
	measureEvery, measureTimeout = 1 << 20, 3 * time.Second
	// leaseReuse is how long one new lease is given to further keys.
	leaseReuse = 500 * time.Millisecond
)

// KeyTarget is the running cluster that keys are brought back into.
type KeyTarget struct {
	view    member.View
	keys    *client.Keys
	members []decide.Probe
}

// FindKeyTarget asks nothing of the agent, so it also works where another tool manages the members.
func FindKeyTarget(ctx context.Context, m *member.Member) (KeyTarget, error) {
	v := m.Observe(ctx)
	if _, err := v.PKI.ClientTLS(); err != nil {
		return KeyTarget{}, fmt.Errorf("no client certificate to use: %w; run this on a member", v.ExplainCertificates(err))
	}
	q, err := decide.ClusterForKeys(v.Facts)
	members := slices.DeleteFunc(slices.Clone(v.Probes), func(p decide.Probe) bool { return p.ClusterID != q.ClusterID })
	return KeyTarget{v, &client.Keys{Voters: v.Etcd.Voters(q.ClusterID, members)}, members}, err
}

// KeyRestore is what will be written, once the operator agrees. Its file must stay open until then.
type KeyRestore struct {
	decide.KeyPlan
	Warnings []string

	target KeyTarget
	stored keyspace.Keys
}

// Plan compares the selected keys of a point with the cluster's, and changes nothing.
func (t KeyTarget) Plan(ctx context.Context, from PointFile, s decide.KeySelection, overwrite bool) (r *KeyRestore, err error) {
	r = &KeyRestore{target: t}
	if taker := from.Snapshot.Cluster(); decide.KinshipOf(t.view.Facts, taker) != decide.Own {
		r.warn(fmt.Sprintf("these keys are from cluster %s, which is not in this cluster's history", taker.ClusterID))
	}
	for _, name := range s.Namespaces {
		if err := r.checkNamespace(ctx, from, name, s.NamespaceKey(name)); err != nil {
			return nil, err
		}
	}
	if r.stored, err = keyspace.Latest(ctx, from.file, s.Has); err != nil {
		return nil, err
	} else if len(r.stored.Rows) == 0 {
		return nil, from.noKeys("no key has such a prefix", r.stored)
	}
	for _, prefix := range s.Prefixes {
		if !slices.ContainsFunc(r.stored.Rows, func(row keyspace.Row) bool { return strings.HasPrefix(row.Key, prefix) }) {
			r.warn(fmt.Sprintf("no key begins with %q at this point", prefix))
		}
	}
	pairs, err := r.compare(ctx, from, s)
	if err != nil {
		return nil, err
	}
	if r.KeyPlan = decide.PlanKeys(s, pairs, overwrite); len(r.Rounds) > 0 {
		return r, t.checkRoom(r.Rounds)
	}
	if last := r.stored.LastDeletion; last > 0 {
		r.warn(fmt.Sprintf("some keys were already deleted at this point, the last at revision %d; for those, try --at %d", last, last-1))
	}
	return r, nil
}

func (r *KeyRestore) warn(warning string) {
	if warning != "" {
		r.Warnings = append(r.Warnings, warning)
	}
}

func (r *KeyRestore) checkNamespace(ctx context.Context, from PointFile, name, key string) error {
	history, err := namespaceHistory(ctx, from.file, key)
	if err != nil {
		return err
	}
	now, err := r.target.keys.Get(ctx, key)
	if err != nil {
		return cannotRead(err)
	}
	warning, err := decide.MayRestoreNamespace(name, history, namespaceState(now).Phase)
	r.warn(warning)
	return err
}

func (r *KeyRestore) compare(ctx context.Context, from PointFile, s decide.KeySelection) ([]decide.KeyPair, error) {
	granted, err := keyspace.Leases(from.file)
	if err != nil {
		return nil, err
	}
	pairs := make([]decide.KeyPair, len(r.stored.Rows))
	reads, reading := errgroup.WithContext(ctx)
	reads.SetLimit(readsAtOnce)
	for i := 0; i < len(pairs) && reading.Err() == nil; i++ {
		reads.Go(func() error {
			row := r.stored.Rows[i]
			then, err := row.Load()
			if err != nil {
				return err
			}
			now, err := r.target.keys.Get(reading, row.Key)
			if err != nil {
				return cannotRead(err)
			}
			pairs[i] = decide.KeyPair{Key: row.Key, Then: keyState(then), Now: keyState(now), TTL: granted[then.Lease]}
			if s.IsObject(row.Key) {
				pairs[i].Then.Ownership = ownership(then.Value)
			}
			return nil
		})
	}
	return pairs, cmp.Or(reads.Wait(), ctx.Err())
}

func cannotRead(err error) error {
	return fmt.Errorf("cannot read the cluster's keys: %w; run 'etcdboot status'", err)
}

func keyState(kv *mvccpb.KeyValue) decide.KeyState {
	if kv == nil {
		return decide.KeyState{}
	}
	return decide.KeyState{Digest: sha256.Sum256(kv.Value), Size: int64(len(kv.Value)), Created: kv.CreateRevision, Modified: kv.ModRevision, Lease: kv.Lease}
}

// Write carries the plan out, and returns how many keys have their old value again.
// It reports a key that has changed meanwhile or is too large, and goes on.
func (r *KeyRestore) Write(ctx context.Context, skipped func(key string, why error)) (written int, err error) {
	leases := newLeases{keys: r.target.keys, byTTL: map[int64]newLease{}}
	unmeasured := int64(measureEvery)
	for n, round := range r.Rounds {
		select {
		case <-time.After(round[0].Wait):
		case <-ctx.Done():
			return written, ctx.Err()
		}
		// Others write too, and the operator may have taken long to answer.
		if unmeasured >= measureEvery {
			if err := r.target.measure(ctx, r.Rounds[n:]); err != nil {
				return written, err
			}
			unmeasured = 0
		}
		outcomes := make([]error, len(round))
		var writing sync.WaitGroup
		for i, w := range round {
			writing.Go(func() { outcomes[i] = r.put(ctx, w, &leases) })
		}
		writing.Wait()
		for i, outcome := range outcomes {
			switch {
			case outcome == nil:
				written++
			case errors.Is(outcome, client.ErrChanged), errors.Is(outcome, client.ErrTooLarge):
				skipped(round[i].Key, outcome)
			default:
				err = outcome
			}
		}
		if err != nil {
			return written, err
		}
		crashpoint.Pass("restoring keys")
		unmeasured += decide.Growth(round)
	}
	return written, nil
}

func (r *KeyRestore) put(ctx context.Context, w decide.KeyWrite, leases *newLeases) error {
	i, _ := slices.BinarySearchFunc(r.stored.Rows, w.Key, func(row keyspace.Row, key string) int { return strings.Compare(row.Key, key) })
	then, err := r.stored.Rows[i].Load()
	if err == nil && w.TTL > 0 {
		w.Lease, err = leases.of(ctx, w.TTL)
	}
	if err != nil {
		return err
	}
	return r.target.keys.PutUnchanged(ctx, w.Key, w.Unchanged, then.Value, w.Lease)
}

// measure is checkRoom on fresh figures. A member that is silent is not waited for again.
func (t *KeyTarget) measure(ctx context.Context, left [][]decide.KeyWrite) error {
	var answering []decide.Probe
	for _, last := range t.members {
		ctx, cancel := context.WithTimeout(ctx, measureTimeout)
		if p, err := t.view.Etcd.Probe(ctx, last.Address); err == nil && p.ClusterID == last.ClusterID {
			answering = append(answering, p)
		}
		cancel()
	}
	if t.members = answering; len(answering) == 0 {
		return cmp.Or(ctx.Err(), errors.New("the cluster no longer answers; run 'etcdboot status'"))
	}
	return t.checkRoom(left)
}

func (t KeyTarget) checkRoom(left [][]decide.KeyWrite) error {
	return decide.RoomForKeys(t.members, t.view.Cluster.Etcd.Flags, left)
}

// newLeases spares etcd a lease for every key, and never hands out one that is about to end.
type newLeases struct {
	keys  *client.Keys
	mu    sync.Mutex
	byTTL map[int64]newLease
}

type newLease struct {
	id      int64
	granted time.Time
}

func (l *newLeases) of(ctx context.Context, ttl int64) (int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.byTTL[ttl].granted) > leaseReuse {
		id, err := l.keys.Grant(ctx, ttl)
		if err != nil {
			return 0, err
		}
		l.byTTL[ttl] = newLease{id, time.Now()}
	}
	return l.byTTL[ttl].id, nil
}
