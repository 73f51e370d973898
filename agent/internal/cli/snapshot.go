package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
)

func snapshotCommand(g *globals) *cobra.Command {
	return commandGroup("snapshot", "Save, list and verify snapshots",
		`  etcdboot snapshot save
  etcdboot snapshot list
  etcdboot snapshot verify`,
		snapshotSaveCommand(g), snapshotListCommand(g), snapshotVerifyCommand(g))
}

var errNoBackupStore = usageError{errors.New("no backup store is configured; set backup.store to file:///directory or s3://bucket/prefix")}

// storedSnapshot is a snapshot with the place that holds it.
type storedSnapshot struct {
	backup.Snapshot
	cluster    string
	repository *backup.Repository
	// history is empty on a machine that has never been a member, and for another tool's backup.
	history decide.Kinship
}

// listStored needs only the configuration, so it also works on a machine that is no member.
func listStored(ctx context.Context, g *globals) (all []storedSnapshot, err error) {
	s, err := settings.Load(ctx, g.root, g.configFile)
	if errors.Is(err, settings.ErrMetadata) {
		return nil, err
	} else if err != nil {
		return nil, usageError{err}
	}
	clusters, err := s.Config.Select(g.cluster)
	if err != nil {
		return nil, usageError{err}
	}
	err = errNoBackupStore
	for _, c := range clusters {
		if c.Backup == nil {
			continue
		}
		var repository *backup.Repository
		if repository, err = backup.Open(ctx, g.root, c.Name, *c.Backup, backup.On(s.Identity.Platform), backup.Beside(s.Config.Clusters)); err != nil {
			return nil, usageError{err}
		}
		snapshots, err := repository.List(ctx)
		if err != nil {
			return nil, fmt.Errorf("cluster %s: %w", c.Name, err)
		}
		all = append(all, ownFirst(g, c, repository, snapshots)...)
	}
	return all, err
}

// ownFirst keeps a drill's snapshots, and a stranger's, from heading the list.
func ownFirst(g *globals, c config.Cluster, repository *backup.Repository, snapshots []backup.Snapshot) (all []storedSnapshot) {
	machine, err := datadir.Of(g.root, c).Machine()
	if err != nil {
		g.log.Warn("cannot tell this cluster's snapshots from another's, which may head the list", "error", err)
	}
	var others []storedSnapshot
	for _, snapshot := range snapshots {
		s := storedSnapshot{Snapshot: snapshot, cluster: c.Name, repository: repository}
		if machine != nil && machine.Volume.Launched() && s.ClusterID != 0 {
			s.history = decide.Store{}.ClusterOf(machine.Volume).KinshipOf(member.StoredCluster(s.Origin))
		}
		if s.history == decide.Branch || s.history == decide.Unrelated {
			others = append(others, s)
		} else {
			all = append(all, s)
		}
	}
	return append(all, others...)
}

// showProgress draws the repository's transfers on a terminal until finish is called.
func showProgress(r *backup.Repository, what string) (finish func()) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return func() {}
	}
	var bar *progressbar.ProgressBar
	r.Progress = func(done, total int64) {
		if bar == nil {
			bar = progressbar.NewOptions64(max(total, 1), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(what),
				progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionSetRenderBlankState(true),
				progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
		}
		_ = bar.Set64(min(done, bar.GetMax64()))
	}
	return func() {
		if r.Progress = nil; bar != nil {
			_ = bar.Clear()
		}
	}
}
