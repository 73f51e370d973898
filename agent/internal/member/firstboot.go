package member

import (
	"os"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

func firstBootPath(root hostfs.Root, c config.Cluster) string {
	return root.Path(hostfs.RunDir, c.Name+".first-boot")
}

// IsNew says whether first-boot provisioning is due. It is unknown until the volume is mounted,
// and an error means that waiting will not help. The agent may make a member before
// provisioning asks, so a node that was new when it booted stays new until it reboots.
func (v View) IsNew(root hostfs.Root) (decide.Answer, error) {
	_, unmarked := os.Stat(firstBootPath(root, v.Cluster))
	ran, err := HasRun(root, v.Cluster)
	switch {
	case ran && unmarked != nil:
		return decide.No, nil
	case v.Cluster.Volume != nil && !v.disk.mounted:
		return decide.Unknown, nil
	case err != nil && unmarked != nil:
		return decide.Unknown, err
	}
	return decide.Yes, nil
}

// noteFirstBoot is called before the agent puts a member on a machine that never had one.
func (m *Member) noteFirstBoot() {
	_, err := hostfs.WriteFile(firstBootPath(m.root, m.Cluster), nil, 0o644)
	m.warnErr("first boot", err)
}
