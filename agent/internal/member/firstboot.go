package member

import (
	"os"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/volume"
)

func firstBootPath(root hostfs.Root, c config.Cluster) string {
	return root.Path(hostfs.RunDir, c.Name+".first-boot")
}

// IsNew reports whether first-boot provisioning is due. The agent may make a member before
// provisioning asks, so a node that was new when it booted stays new until it reboots.
func IsNew(root hostfs.Root, c config.Cluster) bool {
	_, err := os.Stat(firstBootPath(root, c))
	return err == nil || !HasRun(root, c)
}

// noteFirstBoot is called before the agent puts a member on a machine that never had one.
func (m *Member) noteFirstBoot() {
	_, err := hostfs.WriteFile(firstBootPath(m.root, m.Cluster), nil, 0o644)
	m.warnErr("first boot", err)
}

// guardMountPoint keeps an etcd that is not the agent's off the root disk.
func (m *Member) guardMountPoint() {
	if c := m.Cluster; c.Membership == config.MembershipExternal && m.daemon() {
		m.warnErr("guard", volume.Guard(m.root, c.Volume.MountPoint, c.DataDir))
	}
}
