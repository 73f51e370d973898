package model

import (
	"errors"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

var (
	errNoAnswer = errors.New("there is no answer")
	errDeclined = errors.New("etcd declines")
	errBusy     = errors.New("another member is being removed or paused")
)

// announces is the way for a broken etcd to exit only after it has told the leader its version.
const announces = 1

// mayRun reports whether an etcd that is starting has anything to do but wait for a quorum.
func (w *rollWorld) mayRun(i int) bool {
	m := &w.members[i]
	return m.phase == starting && (m.program.fate() != works || w.hasQuorum())
}

// runEtcd takes a starting etcd to where it serves or exits.
func (c *roller) runEtcd(w *rollWorld, i int, how uint8) {
	m := &w.members[i]
	listed, isListed := w.listed(m.wal)
	if how == announces {
		c.moveVersion(w, i)
	}
	if isListed && (m.program.fate() == works || how == announces) {
		m.data = w.version
	}
	if !isListed || m.program.fate() != works || m.program.version.Minor < m.data {
		c.tell("etcd %s exits on %s", m.program.version, name(i))
		m.phase, m.exits = down, m.exits+1
		return
	}
	c.tell("etcd %s comes up on %s", m.program.version, name(i))
	if !m.passed {
		m.paused = ""
	}
	if m.phase = up; listed.Name == "" {
		listed.Name = name(i)
		c.relist(w, listed.ID, listed)
	}
}

// nextVersions are the cluster's once the leader has asked every member for its own. A starting one may be heard too.
func (w *rollWorld) nextVersions(heard int) (version, downgradeTo int) {
	var minors []int
	for _, listed := range *w.list {
		i := nodeOf(listed.ID)
		if m := &w.members[i]; m.wal == listed.ID && (m.phase == up || i == heard) {
			minors = append(minors, m.program.version.Minor)
		}
	}
	switch {
	case !w.hasQuorum():
	case w.downgradeTo != 0 && w.version != w.downgradeTo:
		return w.downgradeTo, w.downgradeTo
	case len(minors) < len(*w.list):
	case w.downgradeTo == 0:
		return max(w.version, slices.Min(minors)), 0
	case slices.Max(minors) == w.downgradeTo:
		return w.version, 0
	}
	return w.version, w.downgradeTo
}

func (w *rollWorld) versionMoves(heard int) bool {
	version, downgradeTo := w.nextVersions(heard)
	return version != w.version || downgradeTo != w.downgradeTo
}

func (c *roller) moveVersion(w *rollWorld, heard int) {
	w.version, w.downgradeTo = w.nextVersions(heard)
	c.tell("the cluster's version is now 3.%d", w.version)
}

// settle elects a leader, lets leases end, and brings the data of those that take part up to date.
func (c *roller) settle(w *rollWorld) {
	if !w.hasQuorum() {
		return
	}
	for range c.Nodes {
		if w.members[w.leader].phase < up || !w.votes(int(w.leader)) {
			w.leader = (w.leader + 1) % uint8(c.Nodes)
		}
	}
	for _, k := range []*key{&w.lock, &w.guard} {
		if k.ends != 0 && k.ends <= w.now {
			*k = key{}
		}
	}
	for i := range c.Nodes {
		if m := &w.members[i]; m.phase >= up {
			if _, listed := w.listed(m.wal); listed {
				m.data = w.version
			} else {
				m.phase, m.exits, m.paused = down, m.exits+1, ""
			}
		}
	}
}

func (c *roller) relist(w *rollWorld, out record.ID, in ...record.Member) {
	list := append(slices.DeleteFunc(slices.Clone(*w.list), func(m record.Member) bool { return m.ID == out }), in...)
	record.SortMembers(list)
	w.list = keep(c.pool, list)
}

// reaches is client.Voters.call: of the voters that answered the look it asks the leader, or else the first.
func (w *rollWorld) reaches(t *turn, except record.ID) bool {
	asked := -1
	for i, a := range t.answers {
		if a.list != nil && a.id != except && (asked < 0 || a.leader == a.id) {
			asked = i
		}
	}
	return asked >= 0 && w.serves(asked)
}

// call is a request that changes the cluster.
func (c *roller) call(w *rollWorld, i int, t *turn) error {
	s, except := t.step, record.ID(0)
	if s.Effect == decide.RemoveMember {
		except = s.Member.ID
	} else if s.Member.Name == name(i) && (s.Effect == decide.PutTombstone || s.Effect == decide.ClearTombstone) {
		except = w.members[i].wal
	}
	if q, _ := t.round.View.Quorum(); !w.reaches(t, except) || s.Confirm && !w.confirms(t, q, s.Member.ID) {
		return errNoAnswer
	}
	listed, isListed := w.listed(s.Member.ID)
	switch s.Effect {
	case decide.AddLearner:
		if slices.ContainsFunc(*w.list, func(m record.Member) bool { return m.Learner || m.PeerURL == s.Member.PeerURL }) {
			return errDeclined
		}
		w.members[i].joins++
		c.relist(w, 0, record.Member{ID: memberID(i, w.members[i].joins), PeerURL: s.Member.PeerURL, Learner: true})
	case decide.Promote:
		if listed.Learner = false; !isListed || w.members[nodeOf(listed.ID)].phase != up {
			return errDeclined
		}
		c.relist(w, listed.ID, listed)
	case decide.RemoveMember:
		j := nodeOf(s.Member.ID)
		served := isListed && w.members[j].wal == listed.ID && w.serves(j)
		if c.relist(w, s.Member.ID); served {
			c.checkPause(w, i, j, decide.Removing, t, w.members[i].overtaken)
		}
		if isListed {
			w.members[j].paused, w.members[j].tasted = "", false
		}
	case decide.PutTombstone:
		if !c.NoKeys {
			w.left |= 1 << index(s.Member.Name)
		}
	case decide.ClearTombstone:
		w.left &^= 1 << index(s.Member.Name)
	case decide.EnableDowngrade:
		if w.downgradeTo == 0 && w.version != s.To.Minor+1 {
			return errDeclined
		}
		w.downgradeTo = s.To.Minor
	case decide.CancelDowngrade:
		w.downgradeTo = 0
	default:
		c.breaks("the model of rolls has no step %q", s.Effect)
	}
	return nil
}

// handOver is client.Voters.HandOver.
func (w *rollWorld) handOver(t *turn, from record.ID) error {
	heir := slices.IndexFunc(t.answers[:], func(a answer) bool { return a.list != nil && a.id != from })
	if a := t.answers[nodeOf(from)]; heir < 0 || a.list == nil || a.leader != from {
		return nil
	}
	if int(w.leader) != nodeOf(from) || !w.serves(nodeOf(from)) || !w.serves(heir) {
		return errDeclined
	}
	w.leader = uint8(heir)
	return nil
}

// confirms is client.Voters.Confirm.
func (w *rollWorld) confirms(t *turn, q decide.Quorum, except record.ID) bool {
	for i, a := range t.answers {
		if a.list != nil && a.id != except && (!w.serves(i) || w.members[i].wal != a.id || q.StillHolds(a.id, *w.list) != nil) {
			return false
		}
	}
	return true
}

// takeLock is client.Voters.Pause.
func (c *roller) takeLock(w *rollWorld, i int, t *turn, lock decide.Lock) error {
	owner, leaving := lock.Member, record.ID(0)
	if lock.Reason == decide.Removing {
		owner, leaving = 0, lock.Member
	}
	holder := w.lock.holder
	_, listed := w.listed(holder)
	stays := holder != 0 && (holder == lock.Member || holder == lock.Passed)
	switch {
	case !w.reaches(t, leaving):
		return errNoAnswer
	case c.NoKeys && !lock.ByWord:
		return errDeclined
	case c.NoKeys:
	case w.guard.exists && (owner == 0 || w.guard.holder != owner), listed && !stays:
		return errBusy
	default:
		w.guard = key{exists: true, holder: owner, ends: w.now + guardLease, lessee: uint8(i)}
		if lock.Reason.Lasts() {
			if w.lock = (key{exists: true, holder: lock.Member}); lock.Reason.IsMaintenance() {
				w.lock.maintenance = lock.Reason
			}
		} else if !stays {
			w.lock = key{exists: true, holder: lock.Member, ends: w.guard.ends, lessee: uint8(i)}
		}
	}
	if !w.confirms(t, lock.Quorum, leaving) {
		w.revoke(i, t, leaving)
		return errNoAnswer
	}
	return nil
}

// revoke ends the lease of an agent.
func (w *rollWorld) revoke(i int, t *turn, except record.ID) {
	for _, k := range []*key{&w.lock, &w.guard} {
		if k.ends != 0 && int(k.lessee) == i && w.reaches(t, except) {
			*k = key{}
		}
	}
}

// unlock is client.Voters.Unlock.
func (w *rollWorld) unlock(t *turn, id record.ID) error {
	if !w.reaches(t, 0) {
		return errNoAnswer
	}
	for _, k := range []*key{&w.lock, &w.guard} {
		if k.holder == id {
			*k = key{}
		}
	}
	return nil
}
