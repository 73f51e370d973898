package decide

import (
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// MaintenanceRequest is what the operator has asked of this member. The zero value is nothing.
type MaintenanceRequest struct {
	// Asking names the command that waits now. It ends with that command, however that ends.
	Asking record.Token
	// Begun is since when the operator has been free to take the node down, and Updating since when a program
	// that reboots by itself has. Each ends with the boot, or when its owner says so.
	Begun, Updating time.Time
	// Stopped is since when etcd is to stay stopped. It outlives the boot.
	Stopped time.Time
}

func (r MaintenanceRequest) exists() bool { return r.Asking != "" || r.promised() }

func (r MaintenanceRequest) promised() bool { return r.byOperator() || !r.Updating.IsZero() }

func (r MaintenanceRequest) byOperator() bool { return !r.Begun.IsZero() || !r.Stopped.IsZero() }

// MaintenanceState is how far a member's maintenance has come.
type MaintenanceState string

// The states. A member that nobody has asked has none.
const (
	// MaintenanceQueued passes by itself, and MaintenanceBlocked needs a repair first.
	MaintenanceQueued  MaintenanceState = "queued"
	MaintenanceBlocked MaintenanceState = "blocked"
	// MaintenanceReady may go down now, and MaintenanceStopped has.
	MaintenanceReady   MaintenanceState = "ready"
	MaintenanceStopped MaintenanceState = "stopped"
	// MaintenanceUnsafe holds the lock, but may not go down now: another member has failed since.
	MaintenanceUnsafe MaintenanceState = "unsafe"
)

// Maintenance is what an agent says of its member's.
type Maintenance struct {
	State  MaintenanceState `json:"state,omitempty"`
	Reason string           `json:"reason,omitempty"`
	Next   string           `json:"next,omitempty"`
	// Since is when the operator was told to go ahead, or zero before that.
	Since time.Time `json:"since,omitzero"`
	// Answers is the waiting command that this is meant for.
	Answers record.Token `json:"answers,omitempty"`
	// Outage is true if the cluster has no quorum while this member is down.
	Outage bool `json:"outage,omitempty"`
	// Over is true once no lock is known to be left from a maintenance.
	Over bool `json:"over,omitempty"`
}

// MayGoDown reports whether the operator may take the node down, as far as this member goes.
func (m Maintenance) MayGoDown() bool {
	return m.State == MaintenanceReady || m.State == MaintenanceStopped
}
