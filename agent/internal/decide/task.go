package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// TaskKind is one kind of work beside the loop. One task of each kind runs at a time.
type TaskKind string

// The kinds.
const (
	// TendVolume guards the mount point of another tool's etcd, and grows the filesystem.
	TendVolume TaskKind = "tend-volume"
	// Mirror copies the volume's record to the root disk.
	Mirror       TaskKind = "mirror"
	SaveTrace    TaskKind = "save-trace"
	FlushHistory TaskKind = "flush-history"
	// SaveManagerState writes Task.ManagerState to a kops volume.
	SaveManagerState TaskKind = "save-manager-state"

	RenewCertificates TaskKind = "renew-certificates"
	// NoteCAs records that the member has voted with its certificates.
	NoteCAs TaskKind = "note-cas"
	// SetPeerPorts opens or closes the agent's port to clients, as Task.PeersOnly says.
	SetPeerPorts TaskKind = "set-peer-ports"
	// Survey puts the certificates' open questions to the members.
	Survey TaskKind = "survey"

	// InspectEtcd finds the version and the digest of Task.Etcd.
	InspectEtcd TaskKind = "inspect-etcd"
	// These are the trial runs of another etcd, of other settings, of the same again, and for a member that serves nobody.
	ProveProgram  TaskKind = "prove-program"
	ProveSettings TaskKind = "prove-settings"
	ProveRestart  TaskKind = "prove-restart"
	ProveRescue   TaskKind = "prove-rescue"
	// CheckAuth and CheckV2 look for what stands in the way of leaving etcd 3.4 and 3.5.
	CheckAuth TaskKind = "check-auth"
	CheckV2   TaskKind = "check-v2"
	// CacheEtcd puts Task.Etcd on the volume, and UnshareEtcd replaces a hard link there by a copy.
	CacheEtcd            TaskKind = "cache-etcd"
	UnshareEtcd          TaskKind = "unshare-etcd"
	SnapshotBeforeChange TaskKind = "snapshot-before-change"

	// These are the readings behind the early warnings. Each fills its part of Result.Checkup.
	AskAccess         TaskKind = "ask-access"
	MeasureQuarantine TaskKind = "measure-quarantine"
	SampleMetrics     TaskKind = "sample-metrics"

	HashData TaskKind = "hash-data"
	// Nudge adds an entry to the cluster's log.
	Nudge TaskKind = "nudge"
	// Campaign begins a new cluster's first election, once every founder's etcd runs.
	Campaign TaskKind = "campaign"
	// Reelect begins an election once every voter has been restarted, on the one whose log ends last.
	Reelect TaskKind = "reelect"
	// Heartbeat has the leader call this member's etcd, once that runs.
	Heartbeat TaskKind = "heartbeat"
	// ClearAlarms disarms Task.Alarms, and Recount has etcd count its free pages.
	ClearAlarms TaskKind = "clear-alarms"
	Recount     TaskKind = "recount"
	Defragment  TaskKind = "defragment"
	// CheckStore writes the cluster's marker if Task.Mark is set, and lists its snapshots.
	CheckStore   TaskKind = "check-store"
	SaveSnapshot TaskKind = "save-snapshot"
	// ShipChanges goes on until it fails or is stopped, and gives a result for each segment.
	ShipChanges TaskKind = "ship-changes"
	// TrimVolume drops from the data volume the snapshots that must go, and lists the rest. SaveOnVolume first adds one.
	TrimVolume   TaskKind = "trim-volume"
	SaveOnVolume TaskKind = "save-on-volume"
	RunDrill     TaskKind = "drill"
)

// onlyReads reports whether a dry run may do such work.
func (k TaskKind) onlyReads() bool {
	return k == InspectEtcd || k == CheckAuth || k == CheckV2 || k == HashData
}

// Task is work that must hold up nothing else. It is given the view that it was planned on, and returns a Result.
type Task struct {
	Kind TaskKind
	// Key is what it is about. A task takes the place of a running one of its kind only if their keys differ.
	Key string
	// Wait is how long the loop waits for a task that it has just begun.
	Wait time.Duration
	// Routine tasks wake the loop only if their result differs from the last.
	Routine bool
	// Stop ends the running task of this kind, and begins none.
	Stop bool

	Etcd record.Etcd
	Spec etcd.Spec
	// Cache has a proved etcd copied to the volume.
	Cache           bool
	ClusterID       record.ID
	Lock            Lock
	LogEnd          LogEnd
	Alarms          []Alarm
	Mark, PeersOnly bool
	Machine         record.Machine
	ManagerState    record.ManagerState
	// Place is zero if it is not to be written.
	Place record.Place
	// Members are surveyed, and the peer certificates of the Doubtful looked at.
	Members, Doubtful []Peer
}

// Result is what a task came to.
type Result struct {
	Kind TaskKind
	Key  string
	Err  error
	// Warning is a failure that did not stop it.
	Warning error
	// PutOff is true if it never began, because the lock was not to be had.
	PutOff bool

	Etcd    record.Etcd
	Renewal Renewal
	Badges  Badges
	Hashes  []Hash
	// Differs is true if the comparison before a snapshot has found different data.
	Differs bool
	// Snapshots are when the cluster's sound ones were taken.
	Snapshots []time.Time
	// Revision is that of the best of them.
	Revision int64
	// OtherKeys is true if that one is not encrypted as the configuration says now.
	OtherKeys bool
	Shipped   Shipped
	Drill     Drill
	Checkup   Checkup
}

// A job that fails is run again after firstRetry, and then ever later.
const firstRetry, lastRetry = 10 * time.Second, 10 * time.Minute

// job is the last result of a kind of task.
type job struct {
	Result
	retry time.Duration
	due   time.Time
}

// collect takes in the tasks that have ended.
func (in *interpreter) collect() {
	in.watchTasks()
	for _, r := range in.seen.Results {
		retry := firstRetry
		if last := in.m.jobs[r.Kind]; last.Key == r.Key {
			retry = min(max(2*last.retry, firstRetry), lastRetry)
		}
		in.m.jobs[r.Kind] = job{r, retry, in.Now.Add(retry)}
		switch r.Kind {
		case TendVolume:
			in.m.warnErr("guard", r.Err)
		case SaveTrace, FlushHistory, SetPeerPorts, NoteCAs, Mirror, SaveManagerState:
			in.m.warnErr(string(r.Kind), r.Err)
		case RenewCertificates:
			in.m.renewed(r.Renewal, in.Now)
		case Survey:
			// A renewal may be waiting for just this.
			in.m.certs.badges, in.m.certs.surveyed, in.m.certs.checked = r.Badges, in.Now, time.Time{}
		case HashData:
			in.m.hashes.arrived = &r
		case Defragment:
			in.defragmented(r)
		case CheckStore, SaveSnapshot:
			in.backedUp(r)
		case ShipChanges:
			in.streamed(r)
		case TrimVolume, SaveOnVolume:
			in.savedOnVolume(r)
		case RunDrill:
			in.drilled(r)
		}
	}
}

// watchTasks warns of work that goes on for longer than a start of etcd may take, which grows with the database.
func (in *interpreter) watchTasks() {
	since, warning := map[TaskKind]time.Time{}, ""
	for _, kind := range in.seen.Busy {
		if since[kind] = cmp.Or(in.m.busySince[kind], in.Now); kind != ShipChanges && in.since(since[kind]) > max(in.m.taskTimeout, trialTimeout) {
			warning = fmt.Sprintf("the task %s has not ended since %s; see 'dmesg' for a disk or a mount that hangs", kind, since[kind].UTC().Format(time.RFC3339))
		}
	}
	in.m.busySince = since
	in.m.warn("tasks", warning)
}

func (in *interpreter) busy(kind TaskKind) bool { return slices.Contains(in.seen.Busy, kind) }

// begin has a task run. A dry run does only those that change nothing, and waits for them.
func (in *interpreter) begin(t Task) {
	switch {
	case !in.DryRun:
		in.Tasks = append(in.Tasks, t)
	case t.Kind.onlyReads():
		in.await(t, time.Hour)
	}
}

// await has Interpret called again once a task has ended, or has had its time.
func (in *interpreter) await(t Task, timeout time.Duration) {
	t.Wait = timeout
	in.Tasks = append(in.Tasks, t)
	_ = in.ask(Need{Reading: AwaitTask, Of: string(t.Kind)})
}

// poll has a task run once for each key, and again after a failure. It returns the last result, if there is one.
func (in *interpreter) poll(t Task) (Result, bool) {
	last, known := in.m.jobs[t.Kind]
	if known = known && last.Key == t.Key; !known || last.Err != nil && in.Now.After(last.due) {
		in.begin(t)
	}
	if !known {
		return Result{}, false
	}
	return last.Result, true
}
