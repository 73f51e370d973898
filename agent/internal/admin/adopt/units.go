package adopt

import (
	"context"
	"fmt"
	"path"

	sdbus "github.com/coreos/go-systemd/v22/dbus"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/systemd"
	"github.com/etcdboot/etcdboot/units"
)

const unitDir = "/etc/systemd/system"

// guardPath is the drop-in that keeps a unit from starting. Unlike a mask, it outlives
// provisioning that writes the unit again at every boot, as kube-aws's does.
func guardPath(unit string) string { return path.Join(unitDir, unit+".d", "etcdboot-adopted.conf") }

func guardText(from Tool, unit string) []byte {
	text := "# etcdboot runs this node's etcd. 'etcdboot adopt --revert' removes this file.\n" +
		"[Unit]\nConditionPathExists=!" + guardPath(unit) + "\n"
	if from == Systemd {
		// Somebody's own unit may unmount the data when it stops, or take the member out of its cluster.
		text += "[Service]\nExecStop=\nExecStopPost=\nKillMode=control-group\n"
	}
	return []byte(text)
}

func hasSystemd(root hostfs.Root) bool { return exists(root, "/run/systemd/system") }

// hasAgentUnit reports whether systemd can be asked to run the agent.
func hasAgentUnit(root hostfs.Root) bool {
	for _, dir := range []string{unitDir, "/usr/lib/systemd/system", "/lib/systemd/system"} {
		if exists(root, path.Join(dir, units.Agent)) {
			return hasSystemd(root)
		}
	}
	return false
}

// unitJob queues a job, and does not wait for it: the old units report ready only once there is quorum.
type unitJob func(ctx context.Context, conn *sdbus.Conn, name string) error

// tellSystemd has it read the unit files again, and do a job for each unit. It does nothing on a host that does not run it.
func tellSystemd(ctx context.Context, root hostfs.Root, job unitJob, names ...string) error {
	if len(names) == 0 || !hasSystemd(root) {
		return nil
	}
	conn, err := systemd.Connect(root)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, systemd.CallTimeout)
	defer cancel()
	if err := conn.ReloadContext(ctx); err != nil {
		return fmt.Errorf("reload systemd: %w", err)
	}
	for _, name := range names {
		if err := job(ctx, conn, name); err != nil {
			return fmt.Errorf("%s: %w; see 'systemctl status %[1]s'", name, err)
		}
	}
	return nil
}

// stopUnit leaves the units running that require this one, such as an API server: nothing would start them again.
func stopUnit(ctx context.Context, conn *sdbus.Conn, name string) error {
	_, err := conn.StopUnitContext(ctx, name, "ignore-requirements", nil)
	return systemd.IgnoreNoSuchUnit(err)
}

func startUnit(ctx context.Context, conn *sdbus.Conn, name string) error {
	_, err := conn.StartUnitContext(ctx, name, "replace", nil)
	return err
}

func enableUnit(ctx context.Context, conn *sdbus.Conn, name string) error {
	if _, _, err := conn.EnableUnitFilesContext(ctx, []string{name}, false, false); err != nil {
		return err
	}
	return startUnit(ctx, conn, name)
}

func disableUnit(ctx context.Context, conn *sdbus.Conn, name string) error {
	if _, err := conn.DisableUnitFilesContext(ctx, []string{name}, false); err != nil {
		return err
	}
	return stopUnit(ctx, conn, name)
}
