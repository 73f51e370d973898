package member

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// hashRounds is how often a comparison is begun, if a compaction comes between two hashes.
const hashRounds = 3

// clusterID is that of this member's cluster or, if it has none, of the one in sight.
func (v View) clusterID() record.ID {
	if rec := v.Facts.Self.Record; rec.Launched() || len(v.Facts.Quorums) == 0 {
		return rec.Launch.ClusterID
	}
	return v.Facts.Quorums[0].ClusterID
}

// voters are a cluster's; without quorum, those last known and any other that answers.
func (v View) voters(clusterID record.ID) []record.Member {
	members := slices.Clone(v.Facts.Self.Record.Members)
	for _, p := range v.Probes {
		if p.ClusterID == clusterID && !slices.ContainsFunc(members, func(m record.Member) bool { return m.ID == p.MemberID }) {
			members = append(members, record.Member{ID: p.MemberID, PeerURL: p.Address, Learner: p.Learner})
		}
	}
	if q, ok := v.Facts.QuorumOf(clusterID); ok {
		members = q.List()
	}
	return slices.DeleteFunc(members, func(m record.Member) bool { return m.Learner })
}

func (v View) databaseSize() (size int64) {
	for _, p := range v.Probes {
		size = max(size, p.SizeInUse)
	}
	return size
}

// peerHashes are the last comparisons of the agents that answer, by the ID of their member.
func (v View) peerHashes() map[record.ID]decide.Comparison {
	all := map[record.ID]decide.Comparison{}
	for _, message := range v.Messages {
		if r := message.Report; r != nil && r.Record.Launched() {
			all[r.Record.Launch.MemberID] = message.Hashes
		}
	}
	return all
}

// CompareHashes has the voters hash their databases now.
func (v View) CompareHashes(ctx context.Context) decide.Comparison {
	return v.compare(v.askForHashes(ctx, v.clusterID()))
}

func (v View) compare(hashes []decide.Hash) decide.Comparison {
	agents := v.peerHashes()
	for i, h := range hashes {
		hashes[i].Borrowed = agents[h.Member.ID].Borrowed || h.Member.ID == v.memberID() && v.borrowed
	}
	return decide.CompareHashes(hashes, time.Now())
}

// answeringVoters are the voters whose etcd is in the view.
func (v View) answeringVoters(clusterID record.ID) (ids []record.ID) {
	for _, voter := range v.voters(clusterID) {
		if _, answers := v.Probe(voter.ID); answers {
			ids = append(ids, voter.ID)
		}
	}
	return ids
}

// askForHashes asks one voter at a time, so that the others go on applying writes.
func (v View) askForHashes(ctx context.Context, clusterID record.ID) []decide.Hash {
	voters, alone := v.voters(clusterID), len(v.answeringVoters(clusterID)) == 1
	_, hasQuorum := v.Facts.QuorumOf(clusterID)
	// The first names the revision: the latest or, where nobody can catch up, the earliest.
	slices.SortStableFunc(voters, func(a, b record.Member) int {
		p, _ := v.Probe(a.ID)
		q, _ := v.Probe(b.ID)
		if hasQuorum {
			p, q = q, p
		}
		return cmp.Compare(p.Revision, q.Revision)
	})
	hashes := make([]decide.Hash, len(voters))
	for round, again := 0, true; again && round < hashRounds; round++ {
		var first decide.Digest
		again = false
		for i, voter := range voters {
			h := decide.Hash{Failure: "its etcd does not answer"}
			if p, answers := v.Probe(voter.ID); answers && alone {
				h = decide.Hash{Reached: true, Alarm: p.Corrupt()}
			} else if answers {
				h = v.Etcd.Hash(ctx, p, first)
			}
			h.Member, first = voter, cmp.Or(first, h.Digest)
			hashes[i], again = h, again || h.Digest != decide.Digest{} && !h.Short && !h.Digest.SameSpan(first)
		}
	}
	return hashes
}
