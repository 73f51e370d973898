package member

import (
	"context"
	"crypto/rand"
	"net/netip"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// settleTime is how long a member must vote before its rejoins are forgotten.
	settleTime = 10 * time.Minute
	// requestPatience is how long an operator's request may be held up by members that do not answer.
	requestPatience = 10 * time.Second

	runAsRoot = "run this as root: this user may not read the disk"
)

// View is one look at the world, and the decision that follows from it.
type View struct {
	tools
	Facts decide.Facts
	Plan  decide.Plan
	// Idle is true on a machine that nothing names as a member.
	Idle bool
	// Spec is what etcd should run with. It is zero if the member has no name yet.
	Spec etcd.Spec
	// Change is how the running etcd differs from the configuration, and what becomes of that.
	Change decide.Change
	// Probes are the etcds that answered, and Messages the agents, by member name.
	Probes   []decide.Probe
	Messages map[string]decide.Message
	Process  runtime.State
	Space    decide.Space

	// tombstonesErr is set if a quorum's tombstones are unknown.
	tombstonesErr error
	// borrowed is true if this member's database may be a copy of another's, and has not been compared since.
	borrowed bool

	place
	disk   diskView
	choice choice
	// began is earlier than all that the view shows.
	began time.Time
}

// Quorum is the linearizable list of this member's own cluster, if there was one.
func (v View) Quorum() (decide.Quorum, bool) {
	return v.Facts.QuorumOf(v.Facts.Self.Record.Launch.ClusterID)
}

// Probe returns what a member's etcd said, if it answered.
func (v View) Probe(id record.ID) (decide.Probe, bool) {
	for _, p := range v.Probes {
		if p.MemberID == id {
			return p, true
		}
	}
	return decide.Probe{}, false
}

// Voting reports whether this member is a voter that has just answered a linearizable read.
func (v View) Voting() bool {
	q, _ := v.Quorum()
	me, listed := q.Member(v.Facts.Self.Record.Launch.MemberID)
	return listed && me.Answers && !me.Learner && v.Plan.Action == decide.Restart
}

// memory is what one turn hands to the next. None of it needs to survive the agent.
type memory struct {
	store  storeMemory
	seed   decide.SeedFailure
	health healthMemory
	certs  certMemory
	// request is the open one, made when this agent first saw it.
	request record.Request
	// machine is the host's ID as first read: one that changes under a running member is no clone.
	machine string
	// listed are the members of the last quorums seen, which need not be configured.
	listed []record.Member
	// told is the report for which the peers were last woken.
	told *decide.Report
	// started is when this agent last started etcd, and nudged when it last helped it along.
	started, nudged time.Time
	// newLearner is true if that start was a learner's first.
	newLearner bool
}

// Observe gathers the facts and decides. Only under Run does it change anything,
// and then only what any plan needs: the mount, the certificates and the agent's port.
func (m *Member) Observe(ctx context.Context) View {
	m.takePendingSetup()
	c := m.Cluster
	v := View{tools: m.tools, began: time.Now(), Messages: map[string]decide.Message{}}
	v.Facts = decide.Facts{
		Fresh: FreshToken(), AutoRecover: c.Recovery == config.RecoveryAuto, External: c.Membership == config.MembershipExternal,
		Self: decide.Report{Disk: decide.Unavailable},
	}
	if stop := m.locate(ctx, &v); stop != nil {
		if v.Plan = *stop; v.disk.denied {
			v.Plan.Next = runAsRoot
		}
		// An operator still wants to see the other members.
		if !m.daemon() {
			m.askAround(ctx, &v)
		}
		return v
	}

	f := &v.Facts
	m.prepare(ctx, &v)
	if m.daemon() {
		m.announceEarly(v)
	}
	m.askAround(ctx, &v)
	m.guardPeerPorts(ctx, &v)
	m.programs.choose(ctx, m, &v)
	m.lookAround(ctx, &v)
	m.judgeHealth(ctx, &v)
	m.readRequest(&v)
	f.Store, f.SeedFailure = m.readStore(ctx, v), m.seed
	f.Hashes = m.health.hashes.last[0]
	m.findObstacles(ctx, &v)
	f.Settled = m.health.votedFor(settleTime)
	v.Plan = decide.Decide(*f)
	m.vetJoin(ctx, &v)
	if m.daemon() && has(v.Plan, decide.CloseRequest) {
		// Time spent on its steps, which etcd may turn down for a while, is not time held up.
		m.request.Made = time.Now()
	}
	if v.disk.denied {
		v.Plan.Next = runAsRoot
	}
	m.programs.assess(ctx, m, &v)
	return v
}

func (m *Member) readRequest(v *View) {
	if v.Facts.Self.Disk == decide.Unavailable {
		return
	}
	request, err := m.Dir.Request()
	m.warnErr("request", err)
	if request != nil && !request.Closed {
		v.Facts.Request = *request
		if m.request.Token != request.Token {
			m.request = *request
			// A request that outlived a reboot gets its full time, or a half-done leave would undo itself.
			if m.daemon() {
				m.request.Made = time.Now()
			}
		}
		v.Facts.Overdue = time.Since(m.request.Made).Abs() > requestPatience
	}
}

// FreshToken draws a token or a disk ID.
func FreshToken() record.Token { return record.Token(strings.ToLower(rand.Text()[:16])) }

func isFixed(address string) bool {
	_, err := netip.ParseAddr(address)
	return err == nil
}
