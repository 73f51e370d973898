package model

import (
	"fmt"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// checkPause is called when the agent of i has taken the serving voter j out of service.
func (c *roller) checkPause(w *rollWorld, i, j int, why decide.PauseReason, t *turn, overtaken bool) {
	c.paused[why] = true
	// A known gap: where etcd takes no key, a short pause goes ahead although an agent does not answer.
	blind := false
	for other, a := range t.answers[:c.Nodes] {
		blind = blind || c.NoKeys && !why.Lasts() && other != i && a.message == nil
	}
	for other := range c.Nodes {
		earlier := w.members[other].paused
		if other != j && earlier != "" && !c.passes(why, earlier, t.answers[other]) && !blind && !w.members[other].blind {
			c.breaks("one pause: %s is %s %s while %s is %s", name(i), why, name(j), name(other), earlier)
		}
	}
	voters, serving := w.count(up)
	if short := why != decide.Removing && voters <= 2 && serving == voters-1; serving <= voters/2 && !short && !overtaken && !blind {
		c.breaks("law 5: %s is %s %s, which leaves %d of %d voters serving", name(i), why, name(j), serving, voters)
	}
	if why != decide.Removing {
		w.members[j].paused, w.members[j].blind = why, blind
	}
	if blind {
		w.overtake()
	}
}

// passes reports whether a pause may begin beside an earlier one, whose member gave this answer. It
// may only if that member was seen to be away, so that the quorum was counted without it.
func (c *roller) passes(why, earlier decide.PauseReason, a answer) bool {
	told := valueOf(a.message).Turn.Busy != ""
	switch {
	case a.list != nil:
		return false
	case why == decide.Removing:
		// It is a repair, and must not wait for a member that may never come back.
		return true
	case earlier == decide.Defragmenting:
		// That has outlasted its lease and its agent's word, and looks like any member that is down.
		return !told
	}
	return why == decide.Defragmenting && (!told || !c.NoKeys)
}

// checkStart is called when an agent has started etcd.
func (c *roller) checkStart(w *rollWorld, i int, v *decide.View) {
	m := &w.members[i]
	switch minor := m.program.version.Minor; {
	case m.data != 0 && (minor < m.data || minor > m.data+1):
		c.breaks("versions: %s opens data of 3.%d with etcd %s", name(i), m.data, m.program.version)
	case minor > max(m.asked, m.data, w.version):
		c.breaks("versions: %s starts etcd %s, which etcd.version has never asked for", name(i), m.program.version)
	case m.program.fate() == failsTrialRun:
		c.breaks("law 6: %s starts an etcd that fails its trial run", name(i))
	}
	if v.Upgrade.State != decide.Switching || m.program.fate() != keepsExiting {
		return
	}
	for other := range c.Nodes {
		if w.members[other].tasted {
			c.breaks("halt: %s restarts on a broken etcd that %s has tried already", name(i), name(other))
		}
	}
	m.tasted = settings[m.setting].fate == keepsExiting
}

// checkNewMember is called when an agent has chosen the etcd of a new member.
func (c *roller) checkNewMember(i int, t *turn) {
	choice := t.round.View.Choice
	q, _ := t.round.View.Quorum()
	halted := slices.ContainsFunc(t.answers[:], func(a answer) bool {
		said := valueOf(a.message)
		_, listed := q.Member(valueOf(said.Report).Record.Launch.MemberID)
		return listed && said.Turn.Halted != ""
	})
	broken := programOf(etcd.Spec{Program: choice.NewMember.Program}, "").fate() == keepsExiting
	if halted && broken && choice.State.Working.Version.Minor == choice.NewMember.Version.Minor {
		c.breaks("halt: %s joins on a broken etcd although the roll has stopped, and it keeps one that works", name(i))
	}
}

// unfinished says what is wrong with a world that is at rest, in which every node has the same setting.
func (c *roller) unfinished(w *rollWorld) string {
	members, sound := 0, settings[w.wanted].fate == works
	if !sound && slices.ContainsFunc(w.members[:c.Nodes], func(m member) bool { return m.state.Member != m.wal && m.program.fate() == keepsExiting }) {
		// A known gap: a new member has no etcd to go back to, and others may have to join after it.
		return ""
	}
	for i := range c.Nodes {
		m := &w.members[i]
		// No etcd but the broken one may open its data.
		stranded := !sound && m.data > m.state.Working.Version.Minor
		switch {
		case m.request != nil:
			return "the request on " + name(i) + " stays open"
		case m.letGo() || m.maintenance.Asking != "" && sound:
			return "the maintenance of " + name(i) + " does not end"
		case m.record.Left && m.phase == down:
			continue
		case stranded:
		case !w.serves(i):
			return name(i) + " does not serve"
		case sound && m.program != w.wanted.program():
			return fmt.Sprintf("%s runs %+v, and not %s", name(i), m.program, settings[w.wanted].text)
		case sound && (m.state.Trial != nil || m.state.Failure != nil || m.state.Locked || m.state.Downgrade || m.message.Turn != decide.Turn{}):
			return name(i) + " has not ended its roll"
		case sound && m.bloated:
			return name(i) + " has not been defragmented"
		}
		members++
	}
	// The lock counts only in a listed member's name.
	switch _, held := w.listed(w.lock.holder); {
	case members != len(*w.list):
		return "the cluster lists a member that does not run"
	case sound && (held || w.guard.exists):
		return "the lock is not free"
	case sound && (w.downgradeTo != 0 || w.version != settings[w.wanted].version.Minor):
		return "the cluster's version is not the configured one"
	}
	return ""
}
