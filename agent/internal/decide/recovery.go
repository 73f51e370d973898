package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Assessment is what a recovery would have to work with.
type Assessment struct {
	// Survivors hold data that could seed the new cluster.
	Survivors []string
	// Missing are members that neither take part nor were declared lost.
	Missing []string
	// Lossless is true if the survivors hold every acknowledged write.
	Lossless bool

	present []Report
	// latest is the report that knows most about the newest cluster.
	latest  Report
	history history
}

// Assess takes stock of the members for a recovery, counting those named as gone.
func Assess(f Facts, lost []string) Assessment {
	var a Assessment
	for _, r := range f.reports() {
		if r.Disk == Unavailable || r.Disk == Foreign || r.Record.Left {
			continue
		}
		a.present = append(a.present, r)
		if r.holdsData() {
			a.Survivors = append(a.Survivors, r.Name)
		}
	}
	slices.SortFunc(a.present, func(x, y Report) int { return cmp.Compare(x.Name, y.Name) })
	slices.Sort(a.Survivors)
	if len(a.present) > 0 {
		a.latest = slices.MaxFunc(a.present, byKnowledge)
	}
	for _, r := range a.present {
		// Nothing says whose member list is the later until the WALs stop, and a member that was
		// removed keeps an old one for ever. So any list may begin a recovery; the WALs then decide.
		rival := a
		rival.latest = r
		if compareKnowledge(r, a.latest) == 0 && rival.caseForRecovery(f) > a.caseForRecovery(f) {
			a = rival
		}
	}

	var expected []string
	for _, slot := range f.Self.Slots {
		expected = append(expected, slot.Name)
	}
	for _, r := range a.present {
		for _, m := range r.Record.Members {
			if r.holdsData() && !m.Learner && m.Name != "" {
				expected = append(expected, m.Name)
			}
		}
	}
	slices.Sort(expected)
	for _, name := range slices.Compact(expected) {
		r, answered := f.report(name)
		if (!answered || r.Disk == Unavailable || r.Disk == Foreign) && !slices.Contains(lost, name) {
			a.Missing = append(a.Missing, name)
		}
	}
	a.history = a.readHistory(f)
	a.Lossless = a.lossless(f) && len(a.history.branches) == 0 && a.history.own.ClusterID == a.latest.Record.Launch.ClusterID
	return a
}

// holdsData reports whether the member's files could seed a cluster. A learner may have next to nothing.
func (r Report) holdsData() bool {
	me, listed := find(r.Record.Members, func(m record.Member) bool { return m.ID == r.Record.Launch.MemberID })
	learner := listed && me.Learner && !slices.Contains(r.Position.Voters, me.ID)
	return r.readable() && !learner
}

func (r Report) readable() bool { return r.Disk == Intact || (r.Disk == Lost && r.Damage.Readable) }

// byKnowledge orders reports by how late a state of the cluster they know.
func byKnowledge(a, b Report) int { return cmp.Or(compareKnowledge(a, b), cmp.Compare(b.Name, a.Name)) }

func rank(yes bool) int {
	if yes {
		return 1
	}
	return 0
}

func compareKnowledge(a, b Report) int {
	return cmp.Or(
		cmp.Compare(a.Record.Lineage.Generation, b.Record.Lineage.Generation),
		cmp.Compare(rank(a.holdsData()), rank(b.holdsData())),
		cmp.Compare(rank(a.Record.Launched()), rank(b.Record.Launched())),
		cmp.Compare(a.Position.Term, b.Position.Term),
		cmp.Compare(a.Position.Index, b.Position.Index),
	)
}

func votersOf(rec record.Volume) []record.Member {
	return slices.DeleteFunc(slices.Clone(rec.Members), func(m record.Member) bool { return m.Learner })
}

// voters are those that the latest survivor's WAL ends with; until it has stopped, those it recorded.
func (a Assessment) voters() []record.ID {
	if a.latest.Record.Proposal.Exists() {
		return a.latest.Position.Voters
	}
	var ids []record.ID
	for _, m := range votersOf(a.latest.Record) {
		ids = append(ids, m.ID)
	}
	return ids
}

// lossless reports whether the intact survivors meet every quorum of the newest cluster.
func (a Assessment) lossless(f Facts) bool {
	if f.superseded(a.latest.Record.Launch.ClusterID) {
		return false
	}
	voters, survivors := a.voters(), 0
	for _, r := range a.present {
		if r.Position.Reconfiguring {
			return false
		}
		// A holder that has vanished may have become the seed, and acknowledged writes.
		if proposal := r.Record.Proposal; f.pending(proposal) && slices.ContainsFunc(proposal.Holders, func(d record.DiskID) bool { return !a.has(d) }) {
			return false
		}
		if r.Disk == Intact && r.holdsData() && slices.Contains(voters, r.Record.Launch.MemberID) {
			survivors++
		}
	}
	return survivors > 0 && survivors > len(voters)-majority(len(voters))
}

func (a Assessment) has(disk record.DiskID) bool {
	return slices.ContainsFunc(a.present, func(r Report) bool { return r.Record.Disk == disk })
}

// begun reports whether a member holds a proposal that has yet to be carried out.
func (a Assessment) begun(f Facts) bool {
	return slices.ContainsFunc(a.present, func(r Report) bool { return f.pending(r.Record.Proposal) })
}

// goneForGood says why quorum can never return, if that is certain.
func (a Assessment) goneForGood(f Facts) (why string, gone bool) {
	if len(a.Missing) > 0 || len(f.liveQuorums()) > 0 {
		return "", false
	}
	if a.begun(f) {
		return "a recovery was begun, and a disk that took part in it is gone", true
	}
	voters := votersOf(a.latest.Record)
	if len(voters) == 0 {
		allGone := !slices.ContainsFunc(a.present, func(r Report) bool { return r.Disk == Intact || !f.provesLoss(r) })
		return "every member's disk is blank or lost", allGone && (a.latest.Record.Launched() || f.Store.Trace == Yes)
	}
	lost, moved, stayed := a.losses(f)
	if len(voters)-len(lost) < majority(len(voters)) {
		slices.Sort(lost)
		return fmt.Sprintf("%s lost the data of %d of %d voters", strings.Join(lost, " and "), len(lost), len(voters)), true
	}
	// Members at new addresses can reach one that stayed, but not each other. A majority of
	// them need not wait for proof that the rest are gone.
	return "every member has a new address, so none can reach another", len(voters) > 1 && stayed == 0 && moved >= majority(len(voters))
}

// losses names the voters of the latest record that are gone, and counts those that moved or stayed.
func (a Assessment) losses(f Facts) (lost []string, moved, stayed int) {
	rec := a.latest.Record
	for _, v := range votersOf(rec) {
		holder, held := f.holder(v.ID)
		r, answers := find(a.present, func(r Report) bool { return r.Name == v.Name || r.PeerURL == v.PeerURL })
		switch {
		case held && !a.listedAt(v.ID, holder.PeerURL):
			moved++
		case !held && answers && f.lostVoter(r, v, rec):
			lost = append(lost, r.Name)
		case held || (answers && r.PeerURL == v.PeerURL && (r.Disk == Intact || stored(r.Record, rec.Launch.Token))):
			stayed++
		}
	}
	return lost, moved, stayed
}

// listedAt reports whether any record has the member at this address; another may just lag.
func (a Assessment) listedAt(id record.ID, peerURL string) bool {
	return slices.ContainsFunc(a.present, func(r Report) bool {
		return slices.ContainsFunc(r.Record.Members, func(m record.Member) bool { return m.ID == id && m.PeerURL == peerURL })
	})
}

// caseForRecovery is higher the better a case for a recovery the latest record makes.
func (a Assessment) caseForRecovery(f Facts) int {
	if _, gone := a.goneForGood(f); !gone {
		return 0
	}
	return 1 + rank(a.lossless(f))
}

// lostVoter reports whether the member that answers in a voter's place shows that the voter is gone.
func (f Facts) lostVoter(r Report, voter record.Member, latest record.Volume) bool {
	switch {
	case r.Disk == Blank && stored(r.Record, latest.Launch.Token):
		// A founder that has yet to launch.
		return false
	case r.Disk == Intact && r.Record.Launch.ClusterID == latest.Launch.ClusterID:
		// A successor under the same name: the list is out of date, not the cluster dead.
		return false
	case r.Disk == Lost && r.Record.Launch.MemberID == voter.ID:
		return true
	}
	return r.PeerURL == voter.PeerURL && f.fixedAddress(r.Name)
}

// provesLoss is false for a blank disk behind a DNS name: the old machine may still be out there.
func (f Facts) provesLoss(r Report) bool { return r.Disk == Lost || f.fixedAddress(r.Name) }

func (f Facts) fixedAddress(name string) bool {
	if name == f.Self.Name {
		return f.FixedAddress
	}
	return slices.ContainsFunc(f.Peers, func(p Peer) bool { return p.Name == name && p.FixedAddress })
}
