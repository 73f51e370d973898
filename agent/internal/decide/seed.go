package decide

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Seed says how to build the first member of a recovered cluster.
type Seed struct {
	Proposal record.RecoveryProposal
	// FromSurvivor is true if this disk's data is read. Without it, Source is used.
	FromSurvivor bool
	Source       record.Source
	// Staying are members, whatever tombstones the source holds for them.
	Staying []string
	// inherited is the start of a survivor's cluster that never wrote to the store, and so cannot be followed there.
	inherited record.Start
	// Prove asks for etcd to be tried on the seed, while the members can still go back to their data.
	Prove bool
}

// Instead is the snapshot to use in place of a survivor whose data ends at this revision, or "".
// A survivor that was cut off long ago can be older than a snapshot of its own history.
func (s Seed) Instead(revision int64) (snapshot string) {
	if s.Proposal.Fallback.Revision > revision {
		return s.Proposal.Fallback.Name
	}
	return ""
}

// generationSpan is more revisions than any one generation can use.
const generationSpan = 1e12

// Lineage is that of the new cluster, once its source has been read: this disk's data, or else a snapshot or a file.
func (s Seed) Lineage(source record.Start, ancestry record.Lineage, own record.ID, now time.Time) record.Lineage {
	lineage := s.Proposal.Lineage
	if source.ClusterID != 0 {
		lineage = lineage.Merge(ancestry.Next(source.ClusterID))
	}
	// The clock keeps revisions rising even when every record of earlier generations is gone.
	lineage.BaseRevision = max(now.UnixMicro(), max(lineage.BaseRevision, source.Revision)+generationSpan)
	lineage.Start = s.Start(source, s.FromSurvivor && source.ClusterID == own)
	return lineage
}

// Start is what the new cluster remembers of its source.
func (s Seed) Start(source record.Start, ownData bool) record.Start {
	if source.Proposal = s.Proposal.Token; ownData && s.inherited.ClusterID != 0 {
		source.ClusterID, source.Revision = s.inherited.ClusterID, s.inherited.Revision
	}
	return source
}

// Blame is what a failure to build a seed says about its source.
type Blame string

// What can be to blame. Most failures, such as a time-out or a full disk, say nothing of the source.
const (
	BlameUnknown  Blame = ""
	BlameSurvivor Blame = "survivor"
	BlameSnapshot Blame = "snapshot"
)

// SeedFailure is a failed attempt to build the seed of a proposal.
type SeedFailure struct {
	Proposal record.Token `json:"order"`
	Reason   string       `json:"reason"`
	Blame    Blame        `json:"blame,omitempty"`
}

// Retried reports whether the same step will be tried for as long as it fails in this way.
func (s Seed) Retried(failure SeedFailure) bool {
	return failure.Blame == BlameUnknown && !s.Proposal.Revocable
}

// buildSeed chooses among the sources that the proposal names, once every member has promised.
func buildSeed(f Facts, o record.RecoveryProposal, present []Report, why string) Plan {
	builder, seed := o.Proposer, Seed{Proposal: o, Source: o.Source, Prove: o.Revocable && f.Self.Disk == Intact}
	named := o.Source != record.Source{}
	for _, r := range present {
		if !named && r.Record.Invalidated.Reason != "" && !r.readable() && slices.Contains(o.Holders, r.Record.Disk) {
			why += fmt.Sprintf("; %s is passed over, because %s", r.Name, r.Record.Invalidated.Reason)
		}
	}
	if survivors := slices.DeleteFunc(present, func(r Report) bool { return !r.holdsData() }); len(survivors) > 0 && !named {
		builder, seed.FromSurvivor = slices.MaxFunc(survivors, byKnowledge).Name, true
	} else if !named {
		seed.Source.Snapshot = o.Fallback.Name
	}
	var failure SeedFailure
	if f.SeedFailure.Proposal == o.Token {
		failure = f.SeedFailure
	}

	// RequestStuck knows its own recovery by the token.
	stuck := func(because string) Plan {
		return replan(f, fmt.Sprintf("%s%s (recovery %s)", why, because, o.Token), builder)
	}
	switch {
	case !o.AcceptLoss && (!seed.FromSurvivor || !Assess(f, nil).Lossless):
		return stuck(" that was to lose no write, but the stopped survivors cannot show that they hold every write")
	case builder != f.Self.Name:
		return act(Recover, RuleRecovering, fmt.Sprintf("%s; %s is building the new cluster's first member", why, builder))
	case o.Revocable && failure.Proposal != "":
		return withdraw(f, record.Withdrawal{Token: o.Token, Sequence: o.Sequence, Reason: failure.Reason})
	case o.Revocable && f.installObstacle().Permanent:
		return withdraw(f, record.Withdrawal{Token: o.Token, Sequence: o.Sequence, Reason: f.installObstacle().Reason})
	case failure.Blame == BlameSnapshot:
		return stuck(", but " + failure.Reason)
	case !seed.FromSurvivor && seed.Source == record.Source{}:
		return stuck(", but none of its sources is left")
	case seed.FromSurvivor && !slices.Contains(o.Holders, f.Self.Record.Disk):
		return stuck(", which did not count on this member's data")
	case seed.FromSurvivor && failure.Blame == BlameSurvivor:
		rec := f.Self.Record
		rec.Invalidated = record.Damage{Reason: failure.Reason}
		return act(Recover, RuleRecovering, fmt.Sprintf("%s, and goes on to its next source: %s", why, failure.Reason), save(rec, "mark this disk's data as no longer to be used"))
	}
	if obstacle := f.installObstacle(); obstacle.Exists() {
		return blocked(obstacle)
	}
	seed.Staying = staying(o, f.Self.Record)
	if _, stored := f.Store.cluster(f.Self.Record.Launch.ClusterID); !stored && f.Store.Trace == Yes {
		seed.inherited = f.Self.Record.Lineage.Start
	}
	rec := withoutMember(f.Self.Record)
	rec.Launch.Token, rec.Lineage = o.Token, o.Lineage
	stage := Step{Effect: StageSeed, Record: rec, Seed: seed, Text: "build the new cluster's first member from " + seed.String()}
	return act(Recover, RuleRecovering, fmt.Sprintf("%s, and every member has stopped etcd; the source is %s", why, seed), launch(f, stage)...)
}

// String names the source.
func (s Seed) String() string {
	switch {
	case !s.FromSurvivor:
		return sourceText(s.Source)
	case s.Proposal.Fallback.Name == "":
		return "this member's data, the latest that survives"
	}
	return "this member's data, the latest that survives, or " + record.ParsePoint(s.Proposal.Fallback.Name).String() + " if that proves later"
}

// replan is for a proposal that cannot be carried out as it stands. Another source needs another proposal.
func replan(f Facts, why, builder string) Plan {
	if a := Assess(f, nil); f.AutoRecover && len(a.Missing) == 0 && len(f.liveQuorums()) == 0 {
		return a.recoverUnasked(f, why, builder)
	}
	return wait(RuleQuorumGone, why, "run 'etcdboot recover', which shows its source and asks first")
}

func staying(o record.RecoveryProposal, rec record.Volume) (names []string) {
	for _, slot := range o.Slots {
		names = append(names, slot.Name)
	}
	for _, m := range rec.Members {
		names = append(names, m.Name)
	}
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(o.Left, name) })
}
