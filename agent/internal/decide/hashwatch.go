package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// joinHashAge is how long a comparison allows a learner to be added, which etcd may put off for five seconds.
	joinHashAge = 10 * time.Second
	// uncomparedTimeout is how long comparisons may fail before that is worth a warning.
	uncomparedTimeout = time.Minute
)

type hashMemory struct {
	// last are the last two comparisons, the later one first. asked are the voters that answered for it.
	last  [2]Comparison
	asked []record.ID
	// arrived are the hashes of the next, until a look takes them in.
	arrived *Result
	// uncompared is since when every comparison has failed.
	uncompared time.Time
	// alerted is set when the comparison before a snapshot finds a difference.
	alerted bool
	// life is the member's etcd as last seen. started is true until a comparison has begun in that life,
	// and votes is when the member first voted in it.
	life    etcdLife
	started bool
	votes   time.Time
	// borrowed is as in Comparison.
	borrowed bool
}

// etcdLife changes when etcd starts, and when its database is replaced by a snapshot or a defragmentation.
type etcdLife struct {
	seen     bool
	member   record.ID
	start    time.Time
	exits    int
	database uint64
}

// watchHashes takes in the comparison that has ended, and begins the next when it is due.
func (in *interpreter) watchHashes() {
	w := &in.m.hashes
	// The database was looked at after the hashes had come, or one that arrived in between would pass for the member's own.
	in.noteLife()
	if r := w.arrived; r != nil && r.Key == in.MemberID().String() {
		in.takeHashes(r.Hashes)
	}
	w.arrived = nil
	q, hasQuorum := in.Quorum()
	if hasQuorum && w.last[0].Differs() && !w.last[0].Concerns(q) {
		w.last = [2]Comparison{{Outcome: Pending}}
	}
	in.Hashes, in.Borrowed = w.last[0], w.borrowed
	if in.m.warn("hashes", ""); in.Hashes.Differs() || in.Hashes.Outcome == Uncompared && in.Hashes.At.Sub(w.uncompared) > uncomparedTimeout {
		in.m.warnOf("hashes", in.Hashes.Trouble())
	}
	me, _ := q.Member(in.MemberID())
	if !me.Answers || me.Learner || in.Self.Disk != Intact || in.busy(HashData) {
		return
	}
	w.votes = cmp.Or(w.votes, in.Now)
	answering := in.AnsweringVoters(q.ClusterID)
	timing := HashTiming{
		Last: w.last[0], Size: in.databaseInUse(), Place: slices.Index(answering, me.ID),
		Started: w.started, Changed: !slices.Equal(answering, w.asked), Alerted: w.alerted,
		Unconfirmed: w.last[0].Outvotes(me.ID) && !w.last[1].Outvotes(me.ID),
	}
	for _, message := range in.Messages {
		timing.Alerted = timing.Alerted || message.Hashes.Concerns(q)
	}
	since := w.last[0].At
	if w.started {
		since = w.votes
	}
	if due := since.Add(timing.Pause()); due.After(in.Now) {
		in.wake(due)
		return
	}
	w.started = false
	in.begin(in.hashTask(q.ClusterID))
}

func (in *interpreter) hashTask(clusterID record.ID) Task {
	in.m.hashes.asked, in.m.hashes.alerted = in.AnsweringVoters(clusterID), false
	return Task{Kind: HashData, Key: in.MemberID().String(), ClusterID: clusterID}
}

func (in *interpreter) noteLife() {
	w, records := &in.m.hashes, in.seen.Records
	old := w.life
	now := etcdLife{seen: true, member: in.MemberID(), start: in.m.etcd.started, exits: in.Process.Exits, database: old.database}
	if records.DatabaseKnown {
		now.database = records.Database
	}
	if !old.seen || now.member != old.member {
		w.last, w.borrowed = [2]Comparison{{Outcome: Pending}}, false
	}
	founded := old.database == 0 && in.Self.Record.Launch.Token != ""
	replaced := old.seen && now.database != 0 && old.database != now.database && !founded
	if replaced || !old.seen || now.member != old.member || !now.start.Equal(old.start) || now.exits != old.exits {
		w.started, w.votes = true, time.Time{}
	}
	// Until the volume can be read, nothing is known of the file.
	now.seen = old.seen || in.Self.Disk != Unavailable
	w.life, w.borrowed = now, w.borrowed || replaced
	in.Borrowed = w.borrowed
}

func (in *interpreter) takeHashes(hashes []Hash) {
	w, c := &in.m.hashes, in.Compare(hashes, in.Now)
	in.m.peers.news = in.m.peers.news || c.Differs() && !w.last[0].Differs()
	if c.Outcome == Uncompared && w.last[0].Outcome != Uncompared {
		w.uncompared = c.At
	}
	w.last = [2]Comparison{c, w.last[0]}
	w.borrowed = w.borrowed && (!c.Unanimous() || w.started)
}

// Compare is CompareHashes with what the agents know of whose database is a copy.
func (v *View) Compare(hashes []Hash, at time.Time) Comparison {
	agents, hashes := v.peerHashes(), slices.Clone(hashes)
	for i, h := range hashes {
		hashes[i].Borrowed = agents[h.Member.ID].Borrowed || h.Member.ID == v.MemberID() && v.Borrowed
	}
	return CompareHashes(hashes, at)
}

// peerHashes are the last comparisons of the agents that answer, by the ID of their member.
func (v *View) peerHashes() map[record.ID]Comparison {
	all := map[record.ID]Comparison{}
	for _, message := range v.Messages {
		if r := message.Report; r != nil && r.Record.Launched() {
			all[r.Record.Launch.MemberID] = message.Hashes
		}
	}
	return all
}

// joinObstacle holds a plan that adds or starts a learner against a fresh comparison.
// A learner cannot be asked for its hash, so this is the last chance before it votes.
func (in *interpreter) joinObstacle() Obstacle {
	// A learner that was added before a reboot has yet to be sent anything.
	step, joins := find(in.Base.Steps, func(s Step) bool { return s.Effect == AddLearner || s.Effect == StageLearner })
	if !joins {
		return Obstacle{}
	}
	clusterID, w := cmp.Or(step.ClusterID, step.Record.Launch.ClusterID), &in.m.hashes
	voter, _ := find(in.Probes, func(p Probe) bool { return p.ClusterID == clusterID && p.Members != nil })
	if own, hasAgent := in.agent(); hasAgent && !own.Hashes.At.IsZero() {
		return own.Hashes.JoinObstacle(voter.Leader)
	}
	last, age := w.last[0].JoinObstacle(voter.Leader), joinHashAge
	if last.Exists() {
		age = HashTiming{Last: w.last[0], Size: in.databaseInUse(), Changed: !w.last[0].Differs()}.Pause()
	}
	_, awaited := in.seen.Read[Need{Reading: AwaitTask, Of: string(HashData)}]
	switch r := w.arrived; {
	case in.DryRun && r != nil:
		w.arrived = nil
		return in.Compare(r.Hashes, in.Now).JoinObstacle(voter.Leader)
	case in.DryRun:
		in.begin(in.hashTask(clusterID))
	case awaited:
		if in.hashTask(clusterID); !in.busy(HashData) {
			return last
		}
	case in.busy(HashData):
	case in.since(w.last[0].At) < age && slices.Equal(w.asked, in.AnsweringVoters(clusterID)):
		return last
	default:
		// A small database is hashed at once, and its joiner never waits.
		in.await(in.hashTask(clusterID), AskTimeout)
	}
	return cmp.Or(last, Comparison{Outcome: Pending}.JoinObstacle(voter.Leader))
}

// ClusterID is that of this member's cluster or, if it has none, of the one in sight.
func (f Facts) ClusterID() record.ID {
	if rec := f.Self.Record; rec.Launched() || len(f.Quorums) == 0 {
		return rec.Launch.ClusterID
	}
	return f.Quorums[0].ClusterID
}

// VotersToHash are a cluster's; without quorum, those last known and any other that answers.
// The first names the revision: the latest or, where nobody can catch up, the earliest.
func (v *View) VotersToHash(clusterID record.ID) []record.Member {
	members := slices.Clone(v.Self.Record.Members)
	for _, p := range v.Probes {
		if p.ClusterID == clusterID && !includes(members, p.MemberID) {
			members = append(members, record.Member{ID: p.MemberID, PeerURL: p.Address, Learner: p.Learner})
		}
	}
	q, hasQuorum := v.QuorumOf(clusterID)
	if hasQuorum {
		members = q.List()
	}
	slices.SortStableFunc(members, func(a, b record.Member) int {
		x, _ := v.Probe(a.ID)
		y, _ := v.Probe(b.ID)
		if hasQuorum {
			x, y = y, x
		}
		return cmp.Compare(x.Revision, y.Revision)
	})
	return slices.DeleteFunc(members, func(m record.Member) bool { return m.Learner })
}

// AnsweringVoters are the voters whose etcd is in the view, in the order of their IDs.
func (v *View) AnsweringVoters(clusterID record.ID) (ids []record.ID) {
	for _, voter := range v.VotersToHash(clusterID) {
		if _, answers := v.Probe(voter.ID); answers {
			ids = append(ids, voter.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

// databaseInUse and databaseSize are the largest that are known, since the members hold the same data.
func (v *View) databaseInUse() (size int64) {
	for _, p := range v.Probes {
		size = max(size, p.SizeInUse)
	}
	return size
}

func (v *View) databaseSize() (size int64) {
	for _, p := range v.Probes {
		size = max(size, p.Size)
	}
	return size
}

// SnapshotSource is the etcd that a comparison allows a snapshot of.
func (v *View) SnapshotSource(hashes Comparison) (Probe, error) {
	if !slices.ContainsFunc(v.Probes, func(p Probe) bool { return p.ClusterID == v.ClusterID() }) {
		return Probe{}, fmt.Errorf("no etcd of cluster %s answers; run 'etcdboot status'", v.Config.Name)
	}
	sound, err := hashes.SnapshotSource(v.Facts)
	source, _ := v.Probe(sound.ID)
	return source, err
}

// RecordOf is this member's record, with all that the agents in sight know of a cluster's ancestry.
func (f Facts) RecordOf(clusterID record.ID) record.Volume {
	rec := f.Self.Record
	rec.Launch.ClusterID, rec.Lineage = clusterID, rec.Lineage.Merge(f.lineageOf(clusterID))
	return rec
}
