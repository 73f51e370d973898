package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/member/task"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// RecoveryChoice is what the operator has asked for.
type RecoveryChoice struct {
	// From is a snapshot's name in the store, or a file.
	From                       string
	Empty, Unrelated, Disputed bool
	Lost                       []string
}

// Recovery is what will be done, once the operator agrees.
type Recovery struct {
	decide.Recovery
	Choice RecoveryChoice
	// Snapshot is the one to restore, if any. It has been checked from end to end.
	Snapshot backup.Snapshot
}

// PlanRecovery changes nothing.
func PlanRecovery(ctx context.Context, o node.Options, v member.View, c RecoveryChoice) (r Recovery, err error) {
	r.Choice = c
	var source record.Source
	if source, r.Snapshot, err = c.namedSource(ctx, o.Root, v); err != nil {
		return r, err
	}
	for facts := v.Facts; ; {
		if r.Recovery, err = decide.PlanRecovery(facts, source, c.Lost); err != nil {
			return r, fmt.Errorf("cannot recover: %w", err)
		}
		if dispute := r.Dispute(); dispute.Exists() && !c.Disputed {
			return r, fmt.Errorf("cannot recover: %s; %s", dispute.Reason, dispute.Next)
		}
		name, needed := r.SnapshotToVerify(source)
		if name == "" {
			return r, v.CheckRestore(r.Snapshot)
		}
		switch verified, err := verifyNamed(ctx, v.Store, name); {
		case errors.Is(err, backup.ErrDamaged), errors.Is(err, store.ErrNotFound):
			o.Log.Error("skipping a damaged snapshot", "snapshot", name, "error", err)
			facts.Store = facts.Store.Without([]string{name})
		case !needed:
			return r, nil
		case err != nil:
			return r, err
		default:
			r.Snapshot = verified
			return r, v.CheckRestore(verified)
		}
	}
}

func (c RecoveryChoice) namedSource(ctx context.Context, root hostfs.Root, v member.View) (record.Source, backup.Snapshot, error) {
	if c.From == "" {
		return record.Source{Empty: c.Empty}, backup.Snapshot{}, nil
	}
	for _, file := range []string{c.From, root.Path(c.From)} {
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			s, err := v.SnapshotFiles().Check(ctx, file)
			s.Name = c.From
			return record.Source{File: file, Checksum: s.Checksum()}, s, err
		}
	}
	if v.Store == nil {
		return record.Source{}, backup.Snapshot{}, cmp.Or(v.StoreErr, fmt.Errorf("there is no file %s, and no backup.store to look in", c.From))
	}
	s, err := verifyNamed(ctx, v.Store, c.From)
	if taker := s.Cluster(); err == nil && !c.Unrelated && decide.KinshipOf(v.Facts, taker) == decide.Unrelated {
		err = fmt.Errorf("snapshot %s is of cluster %s, which has no history in common with this one; to serve its keys here all the same, add --unrelated", s.Name, taker.ClusterID)
	}
	return record.Source{Snapshot: s.Name}, s, err
}

func verifyNamed(ctx context.Context, repository *backup.Repository, name string) (backup.Snapshot, error) {
	s, err := repository.Find(ctx, name)
	if err != nil {
		return s, err
	}
	return repository.Verify(ctx, s)
}

// CheckUnchanged fails if the file to restore has changed since it was shown.
func (r Recovery) CheckUnchanged(ctx context.Context, v member.View) error {
	if r.Source.File == "" {
		return nil
	}
	now, err := v.SnapshotFiles().Check(ctx, r.Source.File)
	if err = cmp.Or(err, now.CheckUnchanged(r.Source)); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	return nil
}

// Recover orders a recovery. Unless told not to wait, it succeeds only once this member votes
// in the cluster that its own request has built, and returns the record of a member of that.
func (r Requester) Recover(ctx context.Context, m *member.Member, before member.View, plan Recovery) (built record.Volume, err error) {
	if before.Store != nil && plan.Quorum {
		// A cluster that cannot be saved may be the very one that needs restoring.
		if saved, err := task.SaveSnapshot(ctx, before.Set, before.Store, before.View, task.CompareHashes(ctx, before.Set, before.View), "before recovery"); err != nil {
			r.Log.Warn("the present state could not be saved to the store, and is kept only in each member's quarantine", "error", err)
		} else {
			r.Log.Info("saved the present state", "snapshot", saved.Name)
		}
	}
	request := record.Request{Token: member.FreshToken(), Command: record.Recover, Source: plan.Source, Lost: plan.Choice.Lost, Shown: &plan.Shown}
	if file := plan.Source.File; file != "" {
		if request.Source.File, err = importFile(r.Root, before, file, request.Token); err != nil {
			return built, err
		}
	}
	err = r.submit(ctx, m, before, request, func(now member.View) (ok bool, err error) {
		if built, ok, err = decide.RecoveryOutcome(now.Facts, request.Token, before.Self.Record.Launch.ClusterID); err != nil {
			_ = os.Remove(r.Root.Path(now.Dir.ImportPath(request.Token)))
		}
		return ok && now.Voting() && now.Self.Record.Launch.ClusterID == built.Launch.ClusterID, err
	})
	return built, err
}

// importFile returns the host path at which the agent finds a file. One that lies outside the root is copied to the volume.
func importFile(root hostfs.Root, v member.View, file string, token record.Token) (hostPath string, err error) {
	if file, err = filepath.Abs(file); err != nil {
		return "", err
	}
	if file, err = filepath.EvalSymlinks(file); err != nil {
		return "", err
	}
	if under, err := filepath.Rel(root.Path(), file); err == nil && filepath.IsLocal(under) {
		return "/" + under, nil
	}
	return v.Dir.ImportPath(token), hostfs.CopyFile(file, root.Path(v.Dir.ImportPath(token)), 0o600)
}
