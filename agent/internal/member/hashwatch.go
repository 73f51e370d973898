package member

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// joinHashAge is how long a comparison allows a learner to be added, which etcd may put off for five seconds.
	joinHashAge = 10 * time.Second
	// uncomparedPatience is how long comparisons may fail before that is worth a warning.
	uncomparedPatience = time.Minute
)

// hashWatch compares the voters' hashes beside the loop. All but alerted belongs to the loop's goroutine.
type hashWatch struct {
	// last are the last two comparisons, the later one first. asked are the voters that answered for it.
	last  [2]decide.Comparison
	asked []record.ID
	// running delivers the hashes of the next. It is nil while none are asked for.
	running chan []decide.Hash
	timer   *time.Timer
	// uncompared is since when every comparison has failed.
	uncompared time.Time
	// alerted is set when the comparison before a snapshot finds a difference.
	alerted atomic.Bool

	// life is the member's etcd as last seen. started is true until a comparison has begun in that life,
	// and votes is when the member first voted in it.
	life    etcdLife
	started bool
	votes   time.Time
	// borrowed is as in decide.Comparison.
	borrowed bool
}

// etcdLife changes when etcd starts, and when its database is replaced by a snapshot or a defragmentation.
type etcdLife struct {
	seen     bool
	member   record.ID
	start    time.Time
	exits    int
	database fs.FileInfo
}

// watchHashes takes in the comparison that has ended, and begins the next when it is due.
func (m *Member) watchHashes(ctx context.Context, v *View) {
	w := &m.health.hashes
	// The database is looked at after the hashes have come, or one that arrived in between would pass for the member's own.
	ended := len(w.running) > 0
	m.noteLife(v)
	if ended {
		w.take(v, <-w.running)
	}
	q, hasQuorum := v.Quorum()
	if hasQuorum && w.last[0].Differs() && !w.last[0].Concerns(q) {
		w.last = [2]decide.Comparison{{Outcome: decide.Pending}}
	}
	m.publishHashes()

	me, _ := q.Member(v.memberID())
	if !me.Answers || me.Learner || v.Facts.Self.Disk != decide.Intact || w.running != nil {
		return
	}
	if w.votes.IsZero() {
		w.votes = time.Now()
	}
	answering := v.answeringVoters(q.ClusterID)
	timing := decide.HashTiming{
		Last: w.last[0], Size: v.databaseSize(), Place: slices.Index(answering, me.ID),
		Started: w.started, Changed: !slices.Equal(answering, w.asked), Alerted: w.alerted.Load(),
		Unconfirmed: w.last[0].Outvotes(me.ID) && !w.last[1].Outvotes(me.ID),
	}
	for _, message := range v.Messages {
		timing.Alerted = timing.Alerted || message.Hashes.Concerns(q)
	}
	since := w.last[0].At
	if w.started {
		since = w.votes
	}
	if w.timer != nil {
		w.timer.Stop()
	}
	if left := timing.Pause() - time.Since(since); left > 0 {
		w.timer = time.AfterFunc(left, m.Wake)
		return
	}
	w.started = false
	m.beginComparison(ctx, *v, q.ClusterID)
}

func (m *Member) noteLife(v *View) {
	w := &m.health.hashes
	old := w.life
	now := etcdLife{seen: true, member: v.memberID(), start: m.started, exits: v.Process.Exits, database: old.database}
	if info, err := m.Dir.StatDatabase(); err == nil || errors.Is(err, fs.ErrNotExist) {
		now.database = info
	}
	if !old.seen || now.member != old.member {
		w.last, w.running, w.borrowed = [2]decide.Comparison{{Outcome: decide.Pending}}, nil, false
	}
	founded := old.database == nil && v.Facts.Self.Record.Launch.Token != ""
	replaced := old.seen && now.database != nil && !os.SameFile(old.database, now.database) && !founded
	if replaced || !old.seen || now.member != old.member || !now.start.Equal(old.start) || now.exits != old.exits {
		w.started, w.votes = true, time.Time{}
	}
	// Until the volume can be read, nothing is known of the file.
	now.seen = old.seen || v.Facts.Self.Disk != decide.Unavailable
	w.life, w.borrowed = now, w.borrowed || replaced
	v.borrowed = w.borrowed
}

func (m *Member) beginComparison(ctx context.Context, v View, clusterID record.ID) (ended <-chan struct{}) {
	w, running, done := &m.health.hashes, make(chan []decide.Hash, 1), make(chan struct{})
	w.running, w.asked = running, v.answeringVoters(clusterID)
	w.alerted.Store(false)
	// The loop goes on changing its view, and the maps in it.
	asking := View{tools: v.tools, Facts: v.Facts, Probes: v.Probes}
	go func() {
		running <- asking.askForHashes(ctx, clusterID)
		close(done)
		m.Wake()
	}()
	return done
}

func (w *hashWatch) take(v *View, hashes []decide.Hash) {
	c := v.compare(hashes)
	if c.Differs() && !w.last[0].Differs() {
		defer v.wakePeers()
	}
	if c.Outcome == decide.Uncompared && w.last[0].Outcome != decide.Uncompared {
		w.uncompared = c.At
	}
	w.last, w.running = [2]decide.Comparison{c, w.last[0]}, nil
	if c.Unanimous() && !w.started {
		w.borrowed, v.borrowed = false, false
	}
}

func (m *Member) publishHashes() {
	w := &m.health.hashes
	c := w.last[0]
	c.Borrowed = w.borrowed
	m.mu.Lock()
	m.message.Hashes = c
	m.mu.Unlock()
	switch trouble := c.Trouble(); {
	case c.Differs(), c.Outcome == decide.Uncompared && c.At.Sub(w.uncompared) > uncomparedPatience:
		m.warn("hashes", trouble.Reason+"; "+trouble.Next)
	default:
		m.warn("hashes", "")
	}
}

// vetJoin holds a plan that adds or starts a learner against a fresh comparison, and decides again if that stands in its way.
// A learner cannot be asked for its hash, so this is the last chance before it votes.
func (m *Member) vetJoin(ctx context.Context, v *View) {
	// A learner that was added before a reboot has yet to be sent anything.
	i := slices.IndexFunc(v.Plan.Steps, func(s decide.Step) bool { return s.Effect == decide.AddLearner || s.Effect == decide.StageLearner })
	if i < 0 {
		return
	}
	clusterID := cmp.Or(v.Plan.Steps[i].ClusterID, v.Plan.Steps[i].Record.Launch.ClusterID)
	var leader record.ID
	for _, p := range v.Probes {
		if p.ClusterID == clusterID && p.Members != nil {
			leader = p.Leader
		}
	}
	c := v.Messages[v.Facts.Self.Name].Hashes
	if m.daemon() {
		c = m.compareForJoin(ctx, v, clusterID, leader)
	} else if c.At.IsZero() {
		c = v.compare(v.askForHashes(ctx, clusterID))
	}
	if o := c.JoinObstacle(leader); o.Exists() {
		v.Facts.CannotInstall = o
		v.Plan = decide.Decide(v.Facts)
	}
}

func (m *Member) compareForJoin(ctx context.Context, v *View, clusterID, leader record.ID) decide.Comparison {
	w := &m.health.hashes
	refused, age := w.last[0].JoinObstacle(leader).Exists(), joinHashAge
	if refused {
		age = decide.HashTiming{Last: w.last[0], Size: v.databaseSize(), Changed: !w.last[0].Differs()}.Pause()
	}
	switch fresh := time.Since(w.last[0].At) < age && slices.Equal(w.asked, v.answeringVoters(clusterID)); {
	case fresh && w.running == nil:
		return w.last[0]
	case w.running == nil:
		// A small database is hashed at once, and its joiner never waits.
		select {
		case <-m.beginComparison(ctx, *v, clusterID):
			w.take(v, <-w.running)
			m.publishHashes()
			return w.last[0]
		case <-time.After(askPatience):
		}
	}
	if refused {
		return w.last[0]
	}
	return decide.Comparison{Outcome: decide.Pending}
}
