package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
)

// Prune deletes those snapshots of one cluster that retention does not keep, with their changes. It leaves all others alone,
// even an ancestor's: a restore drill cannot tell that the cluster which it copied goes on.
// Before it deletes any, it reads the best one back from the store, so that what stays is known to be good.
// If it met damage on the way, it prunes around it and returns an error that wraps ErrDamaged.
func (r *Repository) Prune(ctx context.Context, clusterID uint64) error {
	all, leftovers, err := r.listOwn(ctx)
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(s Snapshot) bool { return s.ClusterID != clusterID })
	good := slices.DeleteFunc(slices.Clone(all), func(s Snapshot) bool { return s.Damage != "" || s.format != formatVersion })
	var damage []error
	for len(retain(good, r.config.Keep)) < len(good) {
		err := r.VerifyStored(ctx, good[0])
		if err == nil {
			break
		} else if !errors.Is(err, ErrDamaged) {
			return fmt.Errorf("nothing was pruned: %w", err)
		}
		damage, good = append(damage, err), good[1:]
	}
	if len(good) == 0 {
		return nil
	}

	kept := retain(good, r.config.Keep)
	oldestKept := slices.MinFunc(kept, func(a, b Snapshot) int { return a.Taken.Compare(b.Taken) }).Taken
	var staying, dropped []int64
	var going []Snapshot
	for _, s := range slices.Backward(all) {
		named := func(other Snapshot) bool { return other.Name == s.Name }
		stored := decide.StoredSnapshot{Taken: s.Taken, Newer: s.format > formatVersion, Good: slices.ContainsFunc(good, named), Retained: slices.ContainsFunc(kept, named)}
		if stored.Stays(oldestKept) {
			staying = append(staying, s.Revision)
		} else {
			dropped, going = append(dropped, s.Revision), append(going, s)
		}
	}
	// The changes go first: only their snapshot shows where they end.
	if err := r.pruneChanges(ctx, clusterID, staying, dropped); err != nil {
		return err
	}
	for _, s := range going {
		if err := r.delete(ctx, s); err != nil {
			return err
		}
	}
	for _, l := range leftovers {
		if decide.UploadAbandoned(l.taken, good[0].Taken) {
			if err := r.store.Delete(ctx, l.key); err != nil {
				return err
			}
		}
	}
	return errors.Join(damage...)
}

func (r *Repository) pruneChanges(ctx context.Context, clusterID uint64, staying, dropped []int64) error {
	if len(dropped) == 0 {
		return nil
	}
	changes, err := r.Changes(ctx, clusterID)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(listWorkers)
	for _, s := range changes.Expired(staying, dropped) {
		group.Go(func() error { return r.store.Delete(ctx, s.Name) })
	}
	return errors.Join(err, group.Wait())
}

// delete unpublishes first, so that a kill leaves a leftover and never a listed snapshot with no data.
func (r *Repository) delete(ctx context.Context, s Snapshot) error {
	if err := r.store.Delete(ctx, r.metadataKey(s.Name)); err != nil {
		return err
	}
	crashpoint.Pass("unpublishing a snapshot")
	return r.store.Delete(ctx, r.dataKey(s.Name, s.Encrypted))
}

func retain(good []Snapshot, keep config.Retention) []Snapshot {
	return decide.Retain(good, func(s Snapshot) time.Time { return s.Taken }, decide.Retention(keep))
}
