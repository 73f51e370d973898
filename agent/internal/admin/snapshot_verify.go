package admin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// VerifySnapshots checks the named files and snapshots, or all in the store with its changes, and reports a line for each.
func VerifySnapshots(ctx context.Context, o node.Options, args []string, progress Progress, report func(verdict string) error) error {
	snapshots, changes, err := snapshotChecks(ctx, o, args, progress)
	if err != nil {
		return err
	}
	var failed, failedChanges int
	for i, check := range slices.Concat(snapshots, changes) {
		verdict, err := check()
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil && i < len(snapshots) {
			failed, verdict = failed+1, "FAILED "+err.Error()
		} else if err != nil {
			failedChanges, verdict = failedChanges+1, "FAILED "+err.Error()
		}
		if err := report(verdict); err != nil {
			return err
		}
	}
	if failed > 0 && len(args) > 0 {
		return fmt.Errorf("%d of %d snapshots failed", failed, len(snapshots))
	} else if failed > 0 {
		return fmt.Errorf("%d of %d snapshots failed; take a new one with 'etcdboot snapshot save'", failed, len(snapshots))
	} else if failedChanges > 0 {
		return errors.New("some changes cannot be restored; 'etcdboot snapshot save' backs up the current data, and a damaged segment fails here until it is put back or deleted")
	}
	return nil
}

type check = func() (verdict string, err error)

// snapshotChecks opens the store only if an argument is not a file.
func snapshotChecks(ctx context.Context, o node.Options, args []string, progress Progress) (checks, changes []check, err error) {
	var names []string
	for _, arg := range args {
		if info, err := os.Stat(arg); err != nil || info.IsDir() {
			names = append(names, arg)
			continue
		}
		checks = append(checks, func() (string, error) { return verifyFile(ctx, o, arg) })
	}
	if len(args) > 0 && len(names) == 0 {
		return checks, changes, nil
	}
	stored, err := ListSnapshots(ctx, o)
	if err != nil {
		return nil, nil, err
	}
	for _, name := range names {
		i := slices.IndexFunc(stored.Snapshots, func(s StoredSnapshot) bool { return s.Name == record.ParsePoint(name).Snapshot })
		if i < 0 {
			return nil, nil, fmt.Errorf("%q is neither a file nor a snapshot in the store; run 'etcdboot snapshot list'", name)
		}
		checks = append(checks, func() (verdict string, err error) {
			s := stored.Snapshots[i]
			if s.snapshot, err = s.repository.Find(ctx, name); err != nil {
				return "", err
			}
			s.Name = name
			return verifyStored(ctx, s, progress)
		})
	}
	if len(args) > 0 {
		return checks, changes, nil
	}
	for _, s := range stored.Snapshots {
		checks = append(checks, func() (string, error) { return verifyStored(ctx, s, progress) })
	}
	for _, r := range stored.Restorable {
		if len(r.changes) > 0 {
			changes = append(changes, func() (string, error) {
				o.Log.Info("verifying the changes of cluster " + r.ClusterID.String())
				return verifyChanges(ctx, r)
			})
		}
	}
	if len(checks) == 0 {
		return nil, nil, decide.ErrNoSnapshot
	}
	return checks, changes, nil
}

func verifyChanges(ctx context.Context, r Restorable) (string, error) {
	damaged, opened, err := r.repository.VerifyChanges(ctx, uint64(r.ClusterID), r.changes)
	verdict := fmt.Sprintf("ok the changes of cluster %s: %s in %s", r.ClusterID, english.Plural(len(r.changes), "segment", ""), english.Plural(len(r.Windows), "window", ""))
	switch {
	case err != nil:
		return "", err
	case len(damaged) > 0:
		return "", fmt.Errorf("%d of %d segments of cluster %s, such as %w", len(damaged), len(r.changes), r.ClusterID, damaged[len(damaged)-1])
	case r.Gap != "":
		return "", fmt.Errorf("in cluster %s, %s", r.ClusterID, r.Gap)
	case !opened:
		verdict += ", unchanged but not opened: no key at backup.ageIdentity"
	}
	return verdict, nil
}

// SnapshotFiles returns what reads a file on any machine. Without a configuration it has no key, and knows of no etcd.
func SnapshotFiles(ctx context.Context, o node.Options) backup.Files {
	files := backup.Files{Guard: room.Guard{Root: o.Root}}
	s, err := o.Load(ctx)
	if files.KeysErr = err; err == nil {
		files.Guard.Clusters = s.Config.Clusters
		files.KeysOf, files.KeysErr = s.Config.Select(o.Cluster)
	}
	return files
}

func verifyFile(ctx context.Context, o node.Options, path string) (string, error) {
	o.Log.Info("verifying " + path)
	files := backup.Files{Guard: room.Guard{Root: o.Root}}
	// Loading the configuration may wait for metadata.
	if !backup.IsPlain(path) {
		files = SnapshotFiles(ctx, o)
	}
	s, err := files.Check(ctx, path)
	return snapshotVerdict(s), err
}

func verifyStored(ctx context.Context, s StoredSnapshot, progress Progress) (string, error) {
	defer progress(s.repository, "verifying "+s.Name)()
	verified, err := s.repository.Verify(ctx, s.snapshot)
	if errors.Is(err, backup.ErrNoIdentity) {
		return "ok " + s.Name + ": unchanged since it was saved, but not opened: no key at backup.ageIdentity", s.repository.VerifyStored(ctx, s.snapshot)
	}
	return snapshotVerdict(verified), err
}

func snapshotVerdict(s backup.Snapshot) string {
	if s.ChecksumOnly {
		return "ok " + s.Name + ": by its checksum alone, for want of scratch space in /var/lib/etcdboot"
	}
	verdict := fmt.Sprintf("ok %s: revision %d", s.Name, s.Revision)
	if !s.Version.IsZero() {
		verdict += ", etcd " + s.Version.Series()
	}
	if s.Entry != "" {
		verdict += fmt.Sprintf(", entry %q", s.Entry)
	}
	if s.Bare {
		verdict += "; " + backup.BareCaveat
	}
	return verdict
}
