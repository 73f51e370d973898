package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// plan is the recovery that the flags ask for. The snapshot that it restores has been checked from end to end.
func (r recovery) plan(ctx context.Context, g *globals, v member.View) (plan decide.Recovery, s backup.Snapshot, err error) {
	source, s, err := r.namedSource(ctx, g.root, v)
	if err != nil {
		return plan, s, err
	}
	for facts := v.Facts; ; {
		if plan, err = decide.PlanRecovery(facts, source, r.lost); err != nil {
			return plan, s, fmt.Errorf("cannot recover: %w", err)
		}
		if o := plan.Dispute(); o.Exists() && !r.disputed {
			return plan, s, fmt.Errorf("cannot recover: %s; %s", o.Reason, o.Next)
		}
		name := cmp.Or(plan.Source.Snapshot, plan.Fallback.Name)
		if source != (record.Source{}) || name == "" {
			return plan, s, v.CheckRestore(s)
		}
		verified, err := verifyNamed(ctx, v.Store, name)
		switch {
		case errors.Is(err, backup.ErrDamaged), errors.Is(err, store.ErrNotFound):
		case len(plan.Survivors) > 0:
			// It is needed only if it proves later, and its other faults are named then.
			return plan, s, nil
		case err != nil:
			return plan, s, err
		default:
			return plan, verified, v.CheckRestore(verified)
		}
		g.log.Error("skipping a damaged snapshot", "snapshot", name, "error", err)
		facts.Store = facts.Store.Without([]string{name})
	}
}

func (r recovery) namedSource(ctx context.Context, root hostfs.Root, v member.View) (record.Source, backup.Snapshot, error) {
	if r.snapshot == "" {
		return record.Source{Empty: r.empty}, backup.Snapshot{}, nil
	}
	for _, file := range []string{r.snapshot, root.Path(r.snapshot)} {
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			s, err := backup.InspectFile(file)
			s.Name = r.snapshot
			return record.Source{File: file, Checksum: s.Checksum()}, s, err
		}
	}
	if v.Store == nil {
		return record.Source{}, backup.Snapshot{}, cmp.Or(v.StoreErr, fmt.Errorf("there is no file %s, and no backup.store to look in", r.snapshot))
	}
	s, err := verifyNamed(ctx, v.Store, r.snapshot)
	if taker := member.StoredCluster(s.Origin); err == nil && !r.unrelated && decide.KinshipOf(v.Facts, taker) == decide.Unrelated {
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

func (r recovery) describe(v member.View, plan decide.Recovery, s backup.Snapshot) string {
	var b strings.Builder
	line := func(label, what string) { fmt.Fprintf(&b, "%-10s%s\n", label+":", text.Plain(what)) }
	source, loss := plan.String(), "writes that only the other members had, if any"
	switch {
	case r.empty:
		loss = "every key"
	case plan.Source.File != "":
		// A file's time is that of its last copying.
		source += fmt.Sprintf("; at revision %d, of unknown age", s.Revision)
		loss = "every write that the file lacks"
	case s.Name != "":
		source += fmt.Sprintf("; at revision %d, taken %s ago", s.Revision, time.Since(s.Taken).Round(time.Second))
		loss = "every write since " + s.Taken.UTC().Format(time.RFC3339)
	case plan.Lossless:
		loss = "nothing: by their records, the survivors hold every acknowledged write"
	}
	line("Cluster", v.Cluster.Name)
	line("Source", source)
	line("Lost", loss)
	if len(plan.Survivors) > 1 || len(plan.Survivors) == 1 && plan.Fallback.Name != "" {
		line("Fallback", "data that proves damaged is passed over for the next latest of these, and writes that only it had are lost")
	}
	if taker := member.StoredCluster(s.Origin); decide.KinshipOf(v.Facts, taker) == decide.Branch {
		line("Warning", "this snapshot is of another branch of the cluster's history, cluster "+taker.ClusterID.String())
	}
	for _, c := range plan.Branches {
		if uint64(c.ClusterID) != s.ClusterID {
			line("Not used", "another branch of the cluster's history: "+c.String()+"; to use that, name it with --snapshot")
		}
	}
	if o := plan.Dispute(); o.Exists() {
		line("Warning", o.Reason)
	}
	for _, doubt := range plan.Doubts {
		line("Warning", doubt)
	}
	if plan.Quorum {
		line("Warning", "the cluster has quorum now, and will be taken back on purpose")
	}
	if len(r.lost) > 0 {
		line("Gone", strings.Join(slices.Sorted(slices.Values(r.lost)), ", ")+" (make sure that they serve no clients)")
	}
	line("Old data", "kept in each member's quarantine")
	return b.String()
}
