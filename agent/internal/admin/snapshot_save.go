package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/member/task"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// Progress shows a repository's transfers until finish is called.
type Progress func(r *backup.Repository, what string) (finish func())

// SaveSnapshots takes one of each cluster, and reports its name.
func SaveSnapshots(ctx context.Context, o node.Options, members []*member.Member, progress Progress, report func(name string) error) error {
	var outcomes []error
	for _, m := range members {
		outcomes = append(outcomes, saveSnapshot(ctx, o, m.Observe(ctx), progress, report))
	}
	return errors.Join(outcomes...)
}

func saveSnapshot(ctx context.Context, o node.Options, v member.View, progress Progress, report func(string) error) error {
	to, err := v.OwnBackups()
	if err != nil {
		return BadStore{err}
	} else if v.Store == nil && v.Self.Disk != decide.Intact {
		return BadStore{fmt.Errorf("cluster %s has no store, and this machine no data volume of a member; set backup.store, or run this on a member", v.Cluster.Name)}
	}
	o.Log.Info("comparing the members' hashes", "cluster", v.Cluster.Name)
	hashes := task.CompareHashes(ctx, v.Set, v.View)
	if trouble := hashes.Trouble(); hashes.Outcome == decide.Outvoted {
		o.Log.Warn(text.Plain(trouble.Reason)+"; the snapshot is of the majority's", "next", text.Plain(trouble.Next))
	}
	finish := progress(to, "saving a snapshot of "+v.Cluster.Name)
	s, err := task.SaveSnapshot(ctx, v.Set, to, v.View, hashes, "manual")
	if finish(); err != nil {
		return fmt.Errorf("cluster %s: %w", v.Cluster.Name, err)
	}
	o.Log.Info("saved a snapshot", "cluster", v.Cluster.Name, "revision", s.Revision, "size", text.Bytes(s.Size), "store", to.URL())
	if v.Store != nil {
		err = to.Prune(ctx, s.ClusterID)
	} else {
		o.Log.Warn(decide.NothingOffMachine, "cluster", v.Cluster.Name)
		_, err = to.Trim(ctx, s.ClusterID)
	}
	if err != nil {
		o.Log.Warn("the snapshot is saved, but retention met a problem", "error", err)
	}
	return report(s.Name)
}
