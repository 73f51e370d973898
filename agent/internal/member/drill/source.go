package drill

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// source is the point that is restored.
type source struct {
	backup.Snapshot
	from *backup.Repository
}

// agents are their messages. An agent's view lacks its own, which tells how far a leader has shipped.
func (d *drill) agents(ctx context.Context) []decide.Message {
	said := slices.Collect(maps.Values(d.view.Messages))
	if !d.view.DryRun {
		ctx, cancel := context.WithTimeout(ctx, decide.AskTimeout)
		defer cancel()
		if own, err := d.Agents.Fetch(ctx, d.AgentAt(d.view.Host.Dial())); err == nil {
			said = append(said, own)
		}
	}
	return said
}

func (d *drill) find(ctx context.Context, said []decide.Message) (s source, err error) {
	facts := d.view.Facts
	if s.from, err = d.Backups(facts); err != nil {
		return s, err
	}
	if facts.Store, err = s.from.WholeCatalog(ctx); err != nil {
		return s, unread(err)
	}
	listed, err := s.from.List(ctx)
	if err != nil {
		return s, unread(err)
	}
	point, lacking := decide.DrillPoint(facts, said)
	var base backup.Snapshot
	if i := slices.IndexFunc(listed, func(b backup.Snapshot) bool { return b.Name == record.ParsePoint(point.Name).Snapshot }); i >= 0 {
		base = listed[i]
	}
	// The catalog leaves out a snapshot that is seen to be damaged, and a recovery would go back to an earlier one.
	for _, later := range listed {
		ours := later.ClusterID == 0 || base.Name == "" || later.ClusterID == base.ClusterID
		if later.Damage != "" && !later.Foreign && ours && !later.Taken.Before(base.Taken) {
			return s, decide.DrillFailed("snapshot %s is damaged: %s; %s", later.Name, later.Damage, decide.SaveAnew)
		}
	}
	if lacking != nil {
		return s, lacking
	}
	if s.Snapshot, err = s.from.Find(ctx, point.Name); backup.Culprit(point.Name, err) != "" {
		return s, damaged(err)
	} else if err != nil {
		return s, unread(err)
	}
	return s, nil
}

func unread(err error) error {
	return fmt.Errorf("the backups cannot be read: %w; once 'etcdboot snapshot list' works, run 'etcdboot snapshot drill'", err)
}

func damaged(err error) error { return decide.DrillFailed("%w; %s", err, decide.SaveAnew) }

func (s source) fetch(ctx context.Context, file string) (backup.Snapshot, error) {
	fetched, err := s.from.Fetch(ctx, s.Snapshot, file)
	switch {
	case err == nil:
		return fetched, nil
	case backup.Culprit(s.Name, err) != "":
		return fetched, again{damaged(err)}
	case errors.Is(err, backup.ErrNoIdentity):
		return fetched, s.checkStored(ctx, err)
	case errors.As(err, new(syscall.Errno)):
		// It is a disk or the network.
		return fetched, again{fmt.Errorf("%w; mend that, then run 'etcdboot snapshot drill'", err)}
	}
	if stored := s.verifyStored(ctx); stored != nil {
		return fetched, again{stored}
	}
	// The store has all of it, so a recovery would fail in the same way, as with the wrong key.
	return fetched, again{decide.DrillFailed("%w; then run 'etcdboot snapshot drill'", err)}
}

// checkStored does what needs neither room nor a key, when a restore cannot be tried.
func (s source) checkStored(ctx context.Context, why error) error {
	if s.Foreign {
		return why
	} else if err := s.verifyStored(ctx); err != nil {
		return again{err}
	}
	return fmt.Errorf("the stored bytes are unchanged, but nothing was restored: %w", why)
}

func (s source) verifyStored(ctx context.Context) error {
	err := s.from.VerifyStored(ctx, s.Snapshot)
	if errors.Is(err, backup.ErrDamaged) {
		return damaged(err)
	} else if err != nil {
		return unread(err)
	}
	return nil
}
