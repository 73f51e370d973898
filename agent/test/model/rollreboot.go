package model

import (
	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// errand is what the operator who has asked for a node's maintenance means to do.
type errand uint8

const (
	toReboot errand = iota
	toStop
	// toWithdraw is a command that is killed while it waits.
	toWithdraw
)

// askForMaintenance is 'maintenance begin'. Each has its own token.
func (c *roller) askForMaintenance(w *rollWorld, i int, e errand) bool {
	m := &w.members[i]
	if m.off || (e == toWithdraw) != (m.maintenance.Asking != "") || m.letGo() {
		return false
	}
	if e == toWithdraw {
		c.tell("FAULT: 'maintenance begin' is killed on %s", name(i))
		m.endMaintenance()
		return true
	}
	c.tell("the operator runs 'etcdboot maintenance begin' on %s", name(i))
	m.asks, m.errand = m.asks+1, e
	m.maintenance.Asking = token(i, m.asks)
	return true
}

func (m *member) letGo() bool {
	return !m.maintenance.Begun.IsZero() || !m.maintenance.Stopped.IsZero()
}

func (m *member) endMaintenance() {
	if m.maintenance, m.passed = (decide.MaintenanceRequest{}), false; m.phase != down && m.paused.IsMaintenance() {
		m.paused = ""
	}
}

// mayMaintain reports whether the command or its operator has something to do. They act on the agent's last word, however old.
func (m *member) mayMaintain() bool {
	said := valueOf(m.message).Status.Maintenance
	switch {
	case m.off:
		return false
	case !m.maintenance.Stopped.IsZero():
		return said.State == decide.MaintenanceStopped
	case m.letGo():
		return true
	}
	return m.maintenance.Asking != "" && said.Answers == m.maintenance.Asking && (said.MayGoDown() || said.State == decide.MaintenanceUnsafe)
}

// dawdles lets an operator who was told to go ahead outlast a lease. Without faults, that would only multiply the states.
func (c *roller) dawdles(m *member) bool { return m.letGo() && c.Budget > 0 }

// maintain is member/maintenance, and then the operator.
func (c *roller) maintain(w *rollWorld, i int) {
	switch m := &w.members[i]; {
	case !m.maintenance.Stopped.IsZero():
		c.tell("the operator runs 'etcdboot maintenance end' on %s", name(i))
		m.endMaintenance()
	case m.letGo():
		c.tell("%s goes down for its reboot", name(i))
		m.agent, m.off, m.phase, m.exits = agent{}, true, down, 0
		m.endMaintenance()
	case !decide.ClustersToAsk([]decide.Maintenance{m.message.Status.Maintenance})[0]:
		m.endMaintenance()
		c.askForMaintenance(w, i, m.errand)
	default:
		c.tell("'maintenance begin' exits 0 on %s", name(i))
		if !m.paused.IsMaintenance() && w.serves(i) {
			c.breaks("one pause: %s may go down, and has not passed the gate", name(i))
		}
		if m.maintenance = (decide.MaintenanceRequest{Begun: epoch}); m.errand == toStop {
			m.maintenance.Stopped = epoch
		}
	}
	w.still = 0
	w.stir()
}

// lockedForMaintenance counts the member as out of service from the moment when its agent could say so.
func (c *roller) lockedForMaintenance(w *rollWorld, i int, t *turn) {
	m := &w.members[i]
	if m.passed && m.paused.IsMaintenance() || m.maintenance == (decide.MaintenanceRequest{}) {
		return
	}
	if was := m.phase; w.serves(i) && t.answers[i].list != nil {
		m.phase = down
		c.checkPause(w, i, i, decide.Rebooting, t, m.overtaken)
		m.phase = was
	}
	m.paused, m.passed = decide.Rebooting, true
}
