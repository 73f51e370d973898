package admin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/member/task"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// BadStore is a configuration that leads to no backup store.
type BadStore struct{ error }

func (e BadStore) Unwrap() error { return e.error }

var errNoStore = BadStore{errors.New("no backup store is configured; set backup.store to file:///directory or s3://bucket/prefix")}

// ErrNoSnapshot is an empty store.
var ErrNoSnapshot = errors.New("the store holds no snapshot; take one with 'etcdboot snapshot save'")

// Progress shows a repository's transfers until finish is called.
type Progress func(r *backup.Repository, what string) (finish func())

// StoredSnapshot is one entry of `snapshot list --json`. What another tool did not record is left out.
type StoredSnapshot struct {
	Cluster      string    `json:"cluster"`
	Name         string    `json:"name"`
	Taken        time.Time `json:"taken"`
	ClusterID    record.ID `json:"clusterID,omitempty"`
	Generation   int       `json:"generation"`
	Revision     int64     `json:"revision,omitempty"`
	Version      string    `json:"version,omitempty"`
	Size         int64     `json:"size"`
	Reason       string    `json:"reason,omitempty"`
	Encrypted    bool      `json:"encrypted"`
	ChecksumOnly bool      `json:"checksumOnly,omitempty"`
	Tool         string    `json:"tool,omitempty"`
	Damage       string    `json:"damage,omitempty"`
	// History is empty on a machine that has never been a member, and for another tool's backup.
	History decide.Kinship `json:"history,omitempty"`

	snapshot   backup.Snapshot
	repository *backup.Repository
}

// ListSnapshots needs only the configuration, so it also works on a machine that is no member.
func ListSnapshots(ctx context.Context, o node.Options) (all []StoredSnapshot, err error) {
	s, err := o.Load(ctx)
	if errors.Is(err, settings.ErrMetadata) {
		return nil, err
	} else if err != nil {
		return nil, BadStore{err}
	}
	clusters, err := s.Config.Select(o.Cluster)
	if err != nil {
		return nil, BadStore{err}
	}
	all, err = []StoredSnapshot{}, errNoStore
	for _, c := range clusters {
		if c.Backup == nil {
			continue
		}
		var repository *backup.Repository
		if repository, err = backup.Open(o.Providers, s.Identity.Platform, o.Root, c.Name, *c.Backup, s.Config.Clusters...); err != nil {
			return nil, BadStore{err}
		}
		snapshots, err := repository.List(ctx)
		if err != nil {
			return nil, fmt.Errorf("cluster %s: %w", c.Name, err)
		}
		all = append(all, ownFirst(o, c, repository, snapshots)...)
	}
	return all, err
}

// ownFirst keeps a drill's snapshots, and a stranger's, from heading the list.
func ownFirst(o node.Options, c config.Cluster, repository *backup.Repository, snapshots []backup.Snapshot) (all []StoredSnapshot) {
	machine, err := datadir.Of(o.Root, c).Machine()
	if err != nil {
		o.Log.Warn("cannot tell this cluster's snapshots from another's, which may head the list", "error", err)
	}
	var others []StoredSnapshot
	for _, s := range snapshots {
		stored := StoredSnapshot{
			Cluster: c.Name, Name: s.Name, Taken: s.Taken, ClusterID: record.ID(s.ClusterID), Generation: s.Generation, Revision: s.Revision, Size: s.Size,
			Reason: s.Reason, Encrypted: s.Encrypted, ChecksumOnly: s.ChecksumOnly, Tool: s.Tool, Damage: s.Damage, snapshot: s, repository: repository,
		}
		if !s.Version.IsZero() {
			stored.Version = s.Version.Series()
		}
		if machine != nil && machine.Volume.Launched() && s.ClusterID != 0 {
			stored.History = decide.Store{}.ClusterOf(machine.Volume).KinshipOf(s.Cluster())
		}
		if stored.History == decide.Branch || stored.History == decide.Unrelated {
			others = append(others, stored)
		} else {
			all = append(all, stored)
		}
	}
	return append(all, others...)
}

// SaveSnapshots takes one of each cluster that has a store, and reports its name.
func SaveSnapshots(ctx context.Context, o node.Options, members []*member.Member, progress Progress, report func(name string) error) error {
	var outcomes []error
	for _, m := range members {
		if m.Deps().Cluster.Backup != nil {
			outcomes = append(outcomes, saveSnapshot(ctx, o, m.Observe(ctx), progress, report))
		}
	}
	if len(outcomes) == 0 {
		return errNoStore
	}
	return errors.Join(outcomes...)
}

func saveSnapshot(ctx context.Context, o node.Options, v member.View, progress Progress, report func(string) error) error {
	if v.StoreErr != nil {
		return BadStore{v.StoreErr}
	}
	hashes := task.CompareHashes(ctx, v.Set, v.View)
	if trouble := hashes.Trouble(); hashes.Outcome == decide.Outvoted {
		o.Log.Warn(text.Plain(trouble.Reason)+"; the snapshot is of the majority's", "next", text.Plain(trouble.Next))
	}
	finish := progress(v.Store, "saving "+v.Cluster.Name)
	s, err := task.SaveSnapshot(ctx, v.Set, v.Store, v.View, hashes, "manual")
	if finish(); err != nil {
		return fmt.Errorf("cluster %s: %w", v.Cluster.Name, err)
	}
	o.Log.Info("saved a snapshot", "cluster", v.Cluster.Name, "revision", s.Revision, "size", text.Bytes(s.Size), "store", v.Store.URL())
	if err := v.Store.Prune(ctx, s.ClusterID); err != nil {
		o.Log.Warn("the snapshot is saved, but retention met a problem", "error", err)
	}
	return report(s.Name)
}

// VerifySnapshots checks the named files and snapshots, or all in the store, and reports a line for each.
func VerifySnapshots(ctx context.Context, o node.Options, args []string, progress Progress, report func(verdict string) error) error {
	checks, err := snapshotChecks(ctx, o, args, progress)
	if err != nil {
		return err
	}
	failed := 0
	for _, check := range checks {
		verdict, err := check()
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			failed, verdict = failed+1, "FAILED "+err.Error()
		}
		if err := report(verdict); err != nil {
			return err
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d snapshots failed; take a new one with 'etcdboot snapshot save'", failed, len(checks))
	}
	return nil
}

// snapshotChecks opens the store only if an argument is not a file.
func snapshotChecks(ctx context.Context, o node.Options, args []string, progress Progress) (checks []func() (verdict string, err error), err error) {
	var names []string
	for _, arg := range args {
		if info, err := os.Stat(arg); err != nil || info.IsDir() {
			names = append(names, arg)
			continue
		}
		checks = append(checks, func() (string, error) { return verifyFile(ctx, o, arg) })
	}
	if len(args) > 0 && len(names) == 0 {
		return checks, nil
	}
	stored, err := ListSnapshots(ctx, o)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !slices.ContainsFunc(stored, func(s StoredSnapshot) bool { return s.Name == name }) {
			return nil, fmt.Errorf("%q is neither a file nor a snapshot in the store; run 'etcdboot snapshot list'", name)
		}
	}
	for _, s := range stored {
		if len(args) == 0 || slices.Contains(names, s.Name) {
			checks = append(checks, func() (string, error) { return verifyStored(ctx, s, progress) })
		}
	}
	if len(checks) == 0 {
		return nil, ErrNoSnapshot
	}
	return checks, nil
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
