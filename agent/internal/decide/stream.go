package decide

import (
	"fmt"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// maxCatchUp is how far behind a watch may be. For each 1,000 revisions that it sends such a watch,
// etcd reads all the remaining ones with writes locked out. Beyond this, a snapshot costs it less.
const maxCatchUp = 50_000

// TooFarBehind reports whether a watch that has come to one revision is given up, now that etcd is at another.
func TooFarBehind(revision, current int64) bool { return current-revision > maxCatchUp }

// WatchPause is how long a watch that has caught up is closed, after so many revisions have come in so much time.
//
// etcd sends an open watch a message for each write, which costs a busy cluster an eighth of its throughput. One that
// begins in the past gets up to 1,000 revisions in one message, ten times a second. Beyond that rate, it would fall behind.
func WatchPause(revisions int64, within time.Duration) (pause time.Duration, measured bool) {
	const batch, least, most = 400, 50 * time.Millisecond, 500 * time.Millisecond
	if within < least || revisions < 50 && within < time.Second {
		return 0, false
	}
	if rate := float64(revisions) / within.Seconds(); rate < 100 || rate > 8000 {
		return 0, true
	}
	return min(max(within*batch/time.Duration(revisions), least), most), true
}

// MayDropDeletes reports whether this etcd can leave deletes out of a watch, at the very revision of a compaction.
func MayDropDeletes(v etcd.Version) bool {
	return v.Minor <= 4 && v.Patch < 36 || v.Minor == 5 && v.Patch < 18
}

// ResumeAfter lists the revisions after which the stream could go on, best first. The first that etcd has not compacted is used.
func (c StoredCluster) ResumeAfter(current int64) (revisions []int64, err error) {
	end := c.Changes.end().Last
	if end > current {
		return nil, fmt.Errorf("the store holds changes of this cluster up to revision %d, and etcd is at %d, so it was restored by another tool; "+
			"move the old snapshots and changes out of the store, or give the cluster a new one", end, current)
	}
	revisions = []int64{end}
	if len(c.Snapshots) > 0 && c.Snapshots[0].Revision > end {
		revisions = append(revisions, c.Snapshots[0].Revision)
	}
	for len(revisions) > 0 && (revisions[0] == 0 || TooFarBehind(revisions[0], current)) {
		revisions = revisions[1:]
	}
	return append(revisions, current), nil
}

// Shipped is how far the change stream has come.
type Shipped struct {
	// The store holds every change after From, up to Revision.
	From, Revision int64
	// Current is when etcd last had nothing later than Revision. Zero is unknown.
	Current time.Time
}

// Resumed is where a stream stands that goes on after a revision.
func (c StoredCluster) Resumed(after int64) Shipped {
	return Shipped{From: c.Changes.unbrokenSince(after), Revision: after}
}

// Stream is the leader's word on the change stream.
type Stream struct {
	// Revision is the last in the store, or 0 if that is unknown. Behind counts those that etcd has beyond it.
	Revision int64 `json:"revision"`
	Behind   int64 `json:"behind"`
	// Current is when the store was last known to hold every change, or else when this member took the lead.
	Current time.Time `json:"current"`
}

// StreamOf is what the agents in sight say of a cluster's stream. Two speak while the lead changes, and the later counts.
func (v *View) StreamOf(clusterID record.ID) (latest Stream) {
	for _, m := range v.Messages {
		if m.Report != nil && m.Report.Record.Launch.ClusterID == clusterID && m.Status.Stream.Current.After(latest.Current) {
			latest = m.Status.Stream
		}
	}
	return latest
}

// Lack says what the store should hold of a running cluster, and does not. The leader must have spoken before the store was read.
func (c StoredCluster) Lack(stream Stream) string {
	switch windows := c.Windows(); {
	case c.ClusterID == 0 || c.Gap() != "" || stream.Revision == 0:
		return c.Gap()
	case len(windows) == 0:
		return "no snapshot of this cluster is left, so nothing can be restored"
	case windows[0].Last < stream.Revision:
		return fmt.Sprintf("the changes of %s are missing, although the leader has shipped them", Revisions(windows[0].Last+1, stream.Revision))
	}
	return ""
}

// streamTimeout is how long changes may be overdue before that is worth a warning.
const streamTimeout = time.Minute

type streamMemory struct {
	// key is the stream that the rest is about. It is empty on a follower.
	key     string
	shipped Shipped
	// failures counts the tries in a row that have shipped nothing.
	failures int
	retryAt  time.Time
	// rooted is when a snapshot was last asked for, to give the changes a base.
	rooted time.Time
	status Stream
}

func (in *interpreter) streamed(r Result) {
	s := &in.m.stream
	if r.Key != s.key {
		return
	}
	if r.Err != nil {
		// One failure is an election, or a compaction.
		s.retryAt = in.Now.Add(min(time.Duration(s.failures)*time.Second, storeRetry))
		if s.failures++; s.failures > 1 {
			in.m.warn("stream", "changes do not reach the backup store: "+r.Err.Error())
		}
		return
	}
	if r.Shipped.Revision > s.shipped.Revision && r.Shipped.From == s.shipped.From {
		s.failures = 0
	}
	if s.shipped = r.Shipped; r.Shipped.Current.After(s.status.Current) && in.m.backup.revision >= r.Shipped.From {
		s.status.Current = r.Shipped.Current
	}
}

// planStream has the leader ship its changes. Two that believe they lead only ship the same twice.
func (in *interpreter) planStream() {
	s, b := &in.m.stream, &in.m.backup
	me, answers := in.Probe(in.MemberID())
	key := fmt.Sprint(in.Config.Backup, in.ClusterID(), me.Address)
	switch {
	case in.DryRun:
		return
	case in.Config.StreamEvery > 0 && in.busy(ShipChanges) && (!answers || me.Leader == 0 || in.leads() && !in.Voting()):
		// One slow answer is no reason to stop. If etcd is gone, the watch ends by itself.
		return
	case in.Config.StreamEvery == 0 || in.Config.StoreErr != nil || !in.Voting() || !in.leads():
		*s = streamMemory{}
		in.stopStream("")
		return
	case s.key != key:
		*s = streamMemory{key: key, status: Stream{Current: in.Now}}
		if b.revision == 0 && b.marked {
			// The last leader may have taken the first snapshot since.
			b.due = time.Time{}
		}
	}
	s.status.Revision, s.status.Behind = s.shipped.Revision, 0
	if s.shipped.Revision >= me.Revision && b.revision >= s.shipped.From {
		s.status.Current = in.Began
	} else if s.shipped.Revision > 0 {
		s.status.Behind = max(0, me.Revision-s.shipped.Revision)
	}
	if s.status.Current.Equal(in.Began) && in.busy(ShipChanges) && in.since(s.retryAt) > storeRetry {
		s.failures = 0
	}
	switch {
	case s.failures > 1:
	case b.revision > 0 && in.since(s.status.Current) > in.Config.StreamEvery+streamTimeout:
		in.m.warn("stream", "the backup store lacks the changes since "+stamp(s.status.Current)+"; see whether it is slow, or hangs")
	default:
		in.m.warn("stream", "")
	}
	switch {
	case me.Corrupt() || in.Self.Record.Disputed || includes(in.Hashes.Odd, me.MemberID):
		in.stopStream("no changes are shipped while the leader's data is in doubt; run 'etcdboot status'")
	case in.Now.Before(s.retryAt):
		in.wake(s.retryAt)
	case b.revision > 0:
		in.begin(Task{Kind: ShipChanges, Key: key, Routine: true})
	}
}

func (in *interpreter) stopStream(warning string) {
	if in.m.warn("stream", warning); in.busy(ShipChanges) {
		in.begin(Task{Kind: ShipChanges, Stop: true})
	}
}

// streamLacksBase reports whether changes are being shipped that no snapshot leads up to.
// The watch comes first and the snapshot second, so no compaction can get between the two.
func (in *interpreter) streamLacksBase() bool { return in.m.stream.shipped.From > in.m.backup.revision }
