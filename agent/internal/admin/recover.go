package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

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
	// PointChoice may also name a file.
	PointChoice
	Empty, Unrelated, Disputed bool
	Lost                       []string
}

// Recovery is what will be done, once the operator agrees.
type Recovery struct {
	decide.Recovery
	Choice RecoveryChoice
	// Snapshot is the one to restore, if any. It has been checked from end to end.
	Snapshot backup.Snapshot
	// point is what --at or --from has led to. One in another cluster's store is copied here once the operator agrees.
	point Point
}

// PlanRecovery changes nothing.
func PlanRecovery(ctx context.Context, o node.Options, v member.View, c RecoveryChoice) (r Recovery, err error) {
	r.Choice = c
	facts := v.Facts
	if c.Name == "" && c.From == "" && !c.Empty {
		facts.Store = wholeCatalog(ctx, v)
	}
	if c.PointChoice != (PointChoice{}) {
		o.Log.Info("reading and checking the source")
	}
	source, err := r.readNamed(ctx, o, v, facts)
	if err != nil {
		return r, err
	}
	for skipped := []string(nil); ; {
		if r.Recovery, err = decide.PlanRecovery(facts, source, c.Lost); err != nil {
			return r, fmt.Errorf("cannot recover: %w", err)
		}
		if dispute := r.Dispute(); dispute.Exists() && !c.Disputed {
			return r, fmt.Errorf("cannot recover: %s; %s", dispute.Reason, dispute.Next)
		}
		name, needed := r.SnapshotToVerify(source)
		if name == "" {
			r.Doubts = append(r.Doubts, r.point.Warnings...)
			return r, v.CheckRestore(r.Snapshot)
		}
		o.Log.Info("checking " + record.ParsePoint(name).String())
		verified, err := verifyNamed(ctx, v, name)
		switch culprit := backup.Culprit(name, err); {
		case culprit != "" && !slices.Contains(skipped, culprit):
			o.Log.Error("skipping a damaged snapshot", "snapshot", name, "error", err)
			skipped, facts.Store = append(skipped, culprit), facts.Store.Without([]string{culprit})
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

// wholeCatalog is the store as the agent will see it once it has the request.
func wholeCatalog(ctx context.Context, v member.View) decide.Store {
	ctx, cancel := context.WithTimeout(ctx, decide.Need{Reading: decide.ReadChanges}.Timeout())
	defer cancel()
	var catalog decide.Store
	all, err := v.Backups(v.Facts)
	if err == nil {
		catalog, err = all.WholeCatalog(ctx)
	}
	if err != nil {
		return decide.Store{Detail: err.Error()}
	} else if v.Cluster.Backup == nil {
		return catalog.OnVolumes()
	}
	return catalog
}

// readNamed checks the source that the operator has named, if any, from end to end.
func (r *Recovery) readNamed(ctx context.Context, o node.Options, v member.View, facts decide.Facts) (source record.Source, err error) {
	c := r.Choice
	switch {
	case c.From != "":
		return r.readOther(ctx, o, v)
	case !c.At.IsZero() && facts.Store.Trace == decide.Unknown:
		return source, errors.New("the backup store cannot be read: " + facts.Store.Detail)
	case !c.At.IsZero():
		all, err := v.Backups(facts)
		if err == nil {
			r.point, err = search{all, facts, v.View}.at(ctx, c.At, r.verifier(ctx))
		}
		return record.Source{Snapshot: r.Snapshot.Name}, err
	case c.Name == "":
		return record.Source{Empty: c.Empty}, nil
	default:
		for _, file := range []string{c.Name, o.Root.Path(c.Name)} {
			if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
				r.Snapshot, err = v.SnapshotFiles().Check(ctx, file)
				r.Snapshot.Name = c.Name
				return record.Source{File: file, Checksum: r.Snapshot.Checksum()}, err
			}
		}
	}
	r.Snapshot, err = verifyNamed(ctx, v, c.Name)
	if errors.Is(err, store.ErrNotFound) && v.Cluster.Backup == nil {
		err = fmt.Errorf("there is no file %s, no such snapshot on a member's volume, and no backup.store to look in", c.Name)
	} else if taker := r.Snapshot.Cluster(); err == nil && !c.Unrelated && decide.KinshipOf(facts, taker) == decide.Unrelated {
		err = fmt.Errorf("snapshot %s is of cluster %s, which has no history in common with this one; to serve its keys here all the same, add --unrelated", c.Name, taker.ClusterID)
	}
	return record.Source{Snapshot: r.Snapshot.Name}, err
}

// readOther makes a file of another cluster's data, so that no agent ever opens that cluster's store.
func (r *Recovery) readOther(ctx context.Context, o node.Options, v member.View) (source record.Source, err error) {
	o.Cluster = v.Cluster.Name
	if r.point, err = readPoint(ctx, o, r.Choice.PointChoice, r.verifier(ctx)); err != nil {
		return source, err
	}
	// The request's token is not drawn yet. It names the file.
	source = record.Source{File: v.Dir.ImportPath(""), Origin: fmt.Sprintf("%s in %s", record.ParsePoint(r.Snapshot.Name), r.point.Repository.URL())}
	return source, v.FitsCopy(source.Origin, r.Snapshot.DatabaseSize)
}

func (r *Recovery) verifier(ctx context.Context) func(Point) error {
	return func(p Point) (err error) {
		r.Snapshot, err = p.Repository.Verify(ctx, p.Snapshot)
		return err
	}
}

func verifyNamed(ctx context.Context, v member.View, name string) (backup.Snapshot, error) {
	from, s, err := v.FindBackup(ctx, v.Facts, name)
	if err != nil {
		return s, err
	}
	return from.Verify(ctx, s)
}

// CheckUnchanged fails if the file to restore has changed since it was shown.
func (r Recovery) CheckUnchanged(ctx context.Context, v member.View) error {
	if r.Source.Checksum == "" {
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
		r.Log.Info("saving a snapshot of the present state")
		// A cluster that cannot be saved may be the very one that needs restoring.
		if saved, err := task.SaveSnapshot(ctx, before.Set, before.Store, before.View, task.CompareHashes(ctx, before.Set, before.View), "before recovery"); err != nil {
			r.Log.Warn("the present state could not be saved to the store, and is kept only in each member's quarantine", "error", err)
		} else {
			r.Log.Info("saved the present state", "snapshot", saved.Name)
		}
	}
	request := record.Request{Token: member.FreshToken(), Command: record.Recover, Source: plan.Source, Lost: plan.Choice.Lost, Shown: &plan.Shown}
	imported := before.Dir.ImportPath(request.Token)
	if plan.Choice.From != "" {
		r.Log.Info("copying the source to the data volume")
		var fetched backup.Snapshot
		fetched, err = plan.point.Repository.Fetch(ctx, plan.point.Snapshot, r.Root.Path(imported))
		request.Source.File, request.Source.Checksum = imported, fetched.Checksum()
	} else if file := plan.Source.File; file != "" {
		request.Source.File, err = importFile(r.Root, before, file, request.Token)
	}
	if err != nil {
		return built, err
	}
	defer func() {
		// A request that was withdrawn may have been taken just before.
		if answer, _ := before.Dir.Request(); answer != nil && answer.Token == request.Token && answer.Refusal != "" && answer.Refusal != withdrawn {
			_ = os.Remove(r.Root.Path(imported))
		}
	}()
	r.Log.Info("asking every member to stop etcd")
	err = r.submit(ctx, m, before, request, func(now member.View) (ok bool, err error) {
		if built, ok, err = decide.RecoveryOutcome(now.Facts, request.Token, before.Self.Record.Launch.ClusterID); err != nil {
			_ = os.Remove(r.Root.Path(imported))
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
