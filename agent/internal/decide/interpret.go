package decide

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// Memory is what one look hands to the next. None of it needs to survive the agent. The zero value is an agent's first.
type Memory struct {
	// DryRun is true for a command's look, whose steps nobody carries out.
	DryRun bool

	// warnings are by topic, so that each is withdrawn by whoever raised it.
	warnings map[string]string
	jobs     map[TaskKind]job
	// busySince is when each running task was first seen, and taskTimeout how long one may take.
	busySince   map[TaskKind]time.Time
	taskTimeout time.Duration
	// last is the last look that was complete.
	last Facts

	place   placeMemory
	certs   certMemory
	peers   peerMemory
	health  healthMemory
	hashes  hashMemory
	lookout lookoutMemory
	store   storeMemory
	etcd    etcdMemory
	upgrade upgradeMemory
	upkeep  upkeepMemory
	backup  backupMemory
	stream  streamMemory
	drill   drillMemory
	pace    paceMemory
	vitals  vitalsMemory

	maintenance maintenanceMemory
	onVolume    volumeSnapshotMemory
	// trimmed is when the snapshots on the data volume were last held against its room.
	trimmed time.Time

	// request is the open one, made when this agent first saw it.
	request record.Request
	seed    SeedFailure
	// claim is the pause that the peers have been told of.
	claim  Pause
	status Status
}

// clone returns a memory that shares nothing that is changed in place.
func (m Memory) clone() Memory {
	warnings, jobs := m.warnings, m.jobs
	m.warnings, m.jobs = map[string]string{}, map[TaskKind]job{}
	maps.Copy(m.warnings, warnings)
	maps.Copy(m.jobs, jobs)
	return m
}

// warn raises a warning that lasts until its topic is given "".
func (m *Memory) warn(topic, warning string) {
	if delete(m.warnings, topic); warning != "" {
		m.warnings[topic] = text.Plain(warning)
	}
}

func (m *Memory) warnErr(topic string, err error) {
	if m.warn(topic, ""); err != nil {
		m.warn(topic, err.Error())
	}
}

func (m *Memory) warnOf(topic string, o Obstacle) {
	if m.warn(topic, ""); o.Exists() {
		m.warn(topic, o.Reason+"; "+o.Next)
	}
}

// View is one look at the world, interpreted.
type View struct {
	Facts
	// Began is earlier than all that the view shows, and Now later.
	Began, Now time.Time
	DryRun     bool
	Config     Config
	// Idle is true on a machine that nothing names as a member.
	Idle bool

	// Preparation are the steps without which the look cannot go on. For the agent, such a view is incomplete.
	Preparation []Step
	// Base is the plan for membership, which the rest builds on.
	Base  Plan
	Tasks []Task

	// Place is where the member is looked for, and Recorded where the root disk remembers it.
	Place, Recorded record.Place
	Volume          Volume
	Process         Process
	Space           Space
	Host            Host
	// Listen is the agent's own host:port.
	Listen  string
	Subject Subject

	Inquiry Inquiry
	// Probes are the etcds that answered, and Messages the agents, by member name.
	Probes   []Probe
	Messages map[string]Message

	// Spec is what etcd would start with now. It is zero if the member has no name yet.
	Spec   etcd.Spec
	Choice Choice
	// Change is how the running etcd differs from the configuration, and what becomes of that.
	Change  Change
	Upgrade Upgrade
	Turn    PauseTurn
	// Maintenance is the running agent's, for a command.
	Maintenance maintenancePlan
	// Borrowed is true if this member's database may be a copy of another's, and has not been compared since.
	Borrowed bool
	// Warning is for a command, which has no status to show it in.
	Warning string

	mirror mirror
	// logEnd is known only while etcd is stopped.
	logEnd LogEnd
	// startAt is when an etcd that keeps exiting may be started again, and wakeAt when something else falls due.
	startAt, wakeAt time.Time
}

// Complete reports whether the view says all that can be known now.
func (v View) Complete() bool { return v.DryRun || len(v.Preparation) == 0 }

// MemberID is that of the member that the disk holds, or last held.
func (f Facts) MemberID() record.ID { return f.Self.Record.Launch.MemberID }

// Quorum is the linearizable list of this member's own cluster, if there was one.
func (f Facts) Quorum() (Quorum, bool) { return f.QuorumOf(f.Self.Record.Launch.ClusterID) }

// Probe returns what a member's etcd said, if it answered.
func (v *View) Probe(id record.ID) (Probe, bool) {
	return find(v.Probes, func(p Probe) bool { return p.MemberID == id })
}

// Voting reports whether this member is a voter that has just answered a linearizable read.
func (v *View) Voting() bool {
	q, _ := v.Quorum()
	me, listed := q.Member(v.MemberID())
	return listed && me.Answers && !me.Learner && v.Base.Action == Restart
}

func (v *View) leads() bool {
	me, answers := v.Probe(v.MemberID())
	return answers && me.Leader == me.MemberID
}

// interpreter builds a view, stage by stage.
type interpreter struct {
	View
	m    Memory
	seen *Seen
	// need is the first reading that was missed, and asked the view at that moment.
	need  Need
	asked *View

	disk diskView
	// unnamed is true if the plan has ended before the member was known.
	unnamed bool
	// unasked is a question to the members that has failed, and without whose answer none is made.
	unasked Obstacle
}

// Interpret turns readings into a view. If it lacks one, it returns that need, and the view as far as it has
// come; the caller makes the reading and calls again with the same memory. So nothing is read that no decision needs.
func Interpret(m Memory, seen *Seen) (View, Memory, Need) {
	in := &interpreter{m: m.clone(), seen: seen}
	in.View = View{Began: seen.Began, Now: seen.Now, DryRun: m.DryRun, Config: seen.Config}
	in.Facts = Facts{Fresh: seen.Fresh, Self: Report{Disk: Unavailable}}
	in.runStages(in.collect, in.findPlace, in.identify)
	if !in.unnamed {
		in.runStages(in.prepare, in.askPeers, in.guardPeerPorts, in.followSpec, in.chooseEtcd, in.lookAround, in.judgeHealth, in.readRequest, in.readMaintenance, in.readStore,
			in.findObstacles, in.planMembership, in.planUpgrade, in.planUpkeep, in.planStream, in.planBackup, in.planVolumeSnapshots, in.planDrill, in.planManagerState, in.takeTurn)
	} else if in.DryRun {
		// An operator still wants to see the other members.
		in.runStages(in.askPeers)
	}
	if in.need.Reading != "" {
		return *in.asked, m, in.need
	}
	in.finish()
	return in.View, in.m, Need{}
}

func (in *interpreter) runStages(stages ...func()) {
	for _, stage := range stages {
		if in.need.Reading == "" && in.Complete() {
			stage()
		}
	}
}

// finish does what every look ends with, however far it has come.
func (in *interpreter) finish() {
	if in.Base.Rule == RuleNoDisk && len(in.Preparation) > 0 {
		in.Base.Next = "start the agent, if it is not running"
	}
	if in.Base.Rule == RuleNoDisk && in.Volume.Mounted && in.Config.Kops != nil && len(in.Preparation) == 0 {
		in.Base.Next = "mend what the reason names; the agent then goes on by itself"
	}
	if in.disk.denied {
		in.Base.Next = "run this as root: this user may not read the disk"
	}
	if !in.Complete() {
		return
	}
	if in.logEnd = (LogEnd{in.disk.wal.Term, in.disk.wal.Index}); in.Self.Serving || !in.Self.Running {
		in.m.etcd.booted = LogEnd{}
	}
	in.describeMaintenance()
	in.m.last, in.m.taskTimeout = in.Facts, max(in.m.taskTimeout, in.startTimeout())
	in.m.warnErr("configuration", in.Config.Invalid)
	in.watchVitals()
	if !in.busy(Defragment) {
		in.m.claim = in.Turn.Claim
	}
	if !in.Voting() {
		in.m.health.votingSince = time.Time{}
	} else if in.m.health.votingSince.IsZero() {
		in.m.health.votingSince = in.Now
	}
	if in.Self.Disk != Unavailable && in.Self.Disk != Foreign {
		in.begin(Task{Kind: FlushHistory, Routine: true})
	}
}

var errNotRead = errors.New("it has yet to be read")

// ask returns why a reading is unknown, or nil. After a reading that has yet to be made,
// the stage runs to its end on zero values, and all that it has done is thrown away.
func (in *interpreter) ask(need Need) error {
	err, made := in.seen.Read[need]
	if made {
		return err
	}
	if in.need.Reading == "" {
		in.need, in.asked = need, new(in.View)
	}
	return errNotRead
}

func (in *interpreter) read(r Reading) error { return in.ask(Need{Reading: r}) }

func (in *interpreter) since(t time.Time) time.Duration { return in.Now.Sub(t) }

// wake has the loop look again by then.
func (in *interpreter) wake(at time.Time) {
	if in.wakeAt.IsZero() || at.Before(in.wakeAt) {
		in.wakeAt = at
	}
}

// prepareBy adds a step that only the agent needs, and that is not worth a line in the log.
func (in *interpreter) prepareBy(step Step) {
	if step.Routine = true; !in.DryRun {
		in.Preparation = append(in.Preparation, step)
	}
}

// requestTimeout is how long an operator's request may be held up by members that do not answer.
const requestTimeout = 10 * time.Second

func (in *interpreter) readRequest() {
	if in.Self.Disk == Unavailable {
		return
	}
	in.m.warnErr("request", in.seen.Records.RequestErr)
	request := in.seen.Records.Request
	if request == nil || request.Closed {
		return
	}
	if in.m.request.Token != request.Token {
		// A request that outlived a reboot gets its full time, or a half-done leave would undo itself.
		if in.m.request = *request; !in.DryRun {
			in.m.request.Made = in.Now
		}
	}
	in.Request, in.Overdue = *request, in.since(in.m.request.Made).Abs() > requestTimeout
}

// settleTime is how long a member must vote before its rejoins are forgotten.
const settleTime = 10 * time.Minute

func (in *interpreter) planMembership() {
	in.Settled, in.SeedFailure = in.votedFor(settleTime), in.m.seed
	in.Base = Membership(in.Facts)
	if o := in.joinObstacle(); o.Exists() {
		in.CannotInstall = o
		in.Base = Membership(in.Facts)
	}
	if in.Base.Rule == RuleLeft {
		// etcd exits when it is removed, and that was asked for.
		in.m.warn("exits", "")
	}
	if !in.DryRun && in.Base.has(CloseRequest) {
		// Time spent on its steps, which etcd may turn down for a while, is not time held up.
		in.m.request.Made = in.Now
	}
	if in.Base.has(StageSeed) {
		in.findSeedEtcds()
	}
	// The copies of a recovery that was killed may be what fills the disk.
	stuck := in.Base.Rule == RuleObstacle && !in.Self.Running && in.Self.Disk != Unavailable && !in.Staged
	if stuck && !in.m.place.swept {
		in.prepareBy(Step{Effect: DropScratch, Text: "delete the copies that a recovery has left"})
	}
	in.m.place.swept = stuck
	in.delayStart()
	in.nudge()
	in.planMirror()
}

func (p Plan) has(effects ...Effect) bool {
	return slices.ContainsFunc(p.Steps, func(s Step) bool { return slices.Contains(effects, s.Effect) })
}
