package member

import (
	"cmp"
	"context"
	"os"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member/deps"
	"github.com/etcdboot/etcdboot/agent/internal/member/observe"
)

// View is a look and its plan, with what a command needs to act on them.
type View struct {
	*decide.View
	*deps.Set
	Plan decide.Plan
}

// WakeAgent makes the agent that runs on this node look again, if there is one.
func (v View) WakeAgent(ctx context.Context) { notify(ctx, v.Set, v.Host.Dial()) }

// CheckRestore says what is known to stand in the way of restoring a snapshot, before anything stops for it.
func (v View) CheckRestore(s backup.Snapshot) error {
	return cmp.Or(v.CanRestore(s.Name, s.DatabaseSize, s.Version), v.CanManage(s))
}

// IsNew says whether first-boot provisioning is due. It is unknown until the volume is mounted,
// and an error means that waiting will not help. The agent may make a member before
// provisioning asks, so a node that was new when it booted stays new until it reboots.
func (v View) IsNew() (decide.Answer, error) {
	_, unmarked := os.Stat(v.FirstBootPath())
	ran, err := observe.HasRun(v.Root, v.Cluster)
	switch {
	case ran && unmarked != nil:
		return decide.No, nil
	case v.Cluster.Volume != nil && !v.Volume.Mounted:
		return decide.Unknown, nil
	case err != nil && unmarked != nil:
		return decide.Unknown, err
	}
	return decide.Yes, nil
}
