package dropin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// restorer obeys 'etcd-manager-ctl restore-backup'.
type restorer struct {
	node.Options
	// tookOver is true once this run has held the record of the takeover against etcd-manager's backups.
	tookOver bool
}

func (r *restorer) obey(ctx context.Context, m *member.Member, store *backup.Repository) error {
	call, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	ordered, takeover, err := r.read(call, store)
	if err != nil {
		return fmt.Errorf("a restore-backup command would not be seen: %w", err)
	} else if len(ordered) == 0 {
		return nil
	}
	opened, err := node.Open(ctx, r.Options)
	if err != nil {
		return err
	}
	defer opened.Close()
	v := opened.Members[0].Observe(ctx)
	// A command that has no record even after the look has led to nothing that the look shows.
	call, cancel = context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if again, err := store.Restores(call); err != nil || !reflect.DeepEqual(again, ordered) {
		return cmp.Or(err, errNotYet)
	}
	plan := decide.ObeyRestores(v.Facts, takeover, ordered)
	if plan.Note.ID != "" {
		return cmp.Or(store.SaveAttempt(call, plan.Note.ID, plan.Note.Attempt), errNotYet)
	} else if plan.Run.ID != "" {
		m.Relay("restore", fmt.Sprintf("the command %s to restore %q is being carried out", plan.Run.ID, plan.Run.Backup))
		return r.restore(ctx, opened.Members[0], v, store, plan.Run)
	}
	for _, id := range plan.Drop {
		if err := store.DropRestore(call, id); err != nil {
			return fmt.Errorf("the command %s has been carried out, and is still in the store, where etcd-manager would obey it again: %w", id, err)
		}
	}
	if plan.Warning != "" {
		return notice(plan.Warning)
	}
	return nil
}

func (r *restorer) read(ctx context.Context, store *backup.Repository) (ordered []decide.OrderedRestore, takeover record.Takeover, err error) {
	if ordered, err = store.Restores(ctx); err != nil || r.tookOver && len(ordered) == 0 {
		return nil, takeover, err
	}
	if takeover, err = store.Takeover(ctx); err != nil || r.tookOver && takeover.Format != 0 {
		return ordered, takeover, err
	}
	lastBackup, err := store.LastManagerBackup(ctx)
	if err != nil {
		return nil, takeover, err
	}
	takeover, isNew := decide.TakeOver(takeover, lastBackup, ordered)
	if isNew {
		err = store.SaveTakeover(ctx, takeover)
	}
	r.tookOver = err == nil
	return ordered, takeover, err
}

// restore does what 'etcdboot recover --snapshot NAME --yes' does. The next look deletes the command, or tells of its failure.
func (r *restorer) restore(ctx context.Context, m *member.Member, v member.View, store *backup.Repository, o decide.OrderedRestore) error {
	var plan admin.Recovery
	err := decide.MayRequest(v.Cluster.Name, v.Facts, v.Plan)
	if err == nil {
		plan, err = admin.PlanRecovery(ctx, r.Options, v, admin.RecoveryChoice{PointChoice: admin.PointChoice{Name: o.Backup}})
	}
	if err != nil {
		return notice(fmt.Sprintf("the command %s to restore %q waits, and nothing has been changed: %v", o.ID, o.Backup, err))
	}
	save := func(a record.RestoreAttempt) error {
		ctx, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		return store.SaveAttempt(ctx, o.ID, a)
	}
	if err := save(o.Attempt); err != nil {
		return fmt.Errorf("the command %s to restore %q waits, because the store takes no record of it: %w", o.ID, o.Backup, err)
	}
	crashpoint.Pass("taking up a restore command")
	r.Log.Warn("restoring a backup, as 'etcd-manager-ctl restore-backup' has asked", "command", o.ID, "backup", o.Backup, "revision", plan.Snapshot.Revision)
	built, err := admin.Requester{Options: r.Options}.Recover(ctx, m, v, plan)
	if err == nil {
		r.Log.Info("restored the backup", "backup", o.Backup, "clusterID", built.Launch.ClusterID)
	} else if ctx.Err() == nil {
		o.Attempt.Failure = err.Error()
		if saveErr := save(o.Attempt); saveErr != nil {
			return notice(errors.Join(err, saveErr).Error())
		}
	}
	return errNotYet
}
