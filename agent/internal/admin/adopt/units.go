package adopt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"time"

	sdbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/units"
)

const (
	unitDir     = "/etc/systemd/system"
	callTimeout = 30 * time.Second
)

// guardPath is the drop-in that keeps a unit from starting. Unlike a mask, it outlives
// provisioning that writes the unit again at every boot, as kube-aws's does.
func guardPath(unit string) string { return path.Join(unitDir, unit+".d", "etcdboot-adopted.conf") }

func guardText(unit string) []byte {
	return []byte("# etcdboot runs this node's etcd. 'etcdboot adopt --revert' removes this file.\n" +
		"[Unit]\nConditionPathExists=!" + guardPath(unit) + "\n")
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

// systemdConnection is to the host's systemd, which has read the unit files again.
type systemdConnection struct{ *sdbus.Conn }

// withSystemd does nothing on a host that does not run it.
func withSystemd(ctx context.Context, root hostfs.Root, do func(context.Context, systemdConnection) error) error {
	if !hasSystemd(root) {
		return nil
	}
	conn, err := sdbus.NewConnection(func() (*dbus.Conn, error) { return dialSystemd(root) })
	if err != nil {
		return fmt.Errorf("cannot reach the host's systemd: %w; run as root", err)
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := conn.ReloadContext(ctx); err != nil {
		return fmt.Errorf("reload systemd: %w", err)
	}
	return do(ctx, systemdConnection{conn})
}

func dialSystemd(root hostfs.Root) (*dbus.Conn, error) {
	// Not dbus.NewConn: its transport panics when the socket closes in the middle of a message.
	dial := func(socket string) (*dbus.Conn, error) {
		return dbus.Dial("unix:path=" + dbus.EscapeBusAddressValue(root.Path(socket)))
	}
	conn, err := dial("/run/dbus/system_bus_socket")
	onBus := err == nil
	if !onBus {
		if conn, err = dial("/run/systemd/private"); err != nil {
			return nil, err
		}
	}
	err = conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))})
	if err == nil && onBus {
		err = conn.Hello()
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// stop queues the jobs. A unit that does not exist is stopped.
func (s systemdConnection) stop(ctx context.Context, names ...string) error {
	for _, name := range names {
		_, err := s.StopUnitContext(ctx, name, "replace", nil)
		if busErr, _ := errors.AsType[dbus.Error](err); err != nil && busErr.Name != "org.freedesktop.systemd1.NoSuchUnit" {
			return fmt.Errorf("stop %s: %w", name, err)
		}
	}
	return nil
}

// start queues the job: the old units report ready only once there is quorum.
func (s systemdConnection) start(ctx context.Context, name string) error {
	if _, err := s.StartUnitContext(ctx, name, "replace", nil); err != nil {
		return fmt.Errorf("start %s: %w", name, err)
	}
	return nil
}

func enableAgent(ctx context.Context, s systemdConnection) error {
	if _, _, err := s.EnableUnitFilesContext(ctx, []string{units.Agent}, false, false); err != nil {
		return fmt.Errorf("enable %s: %w", units.Agent, err)
	}
	return s.start(ctx, units.Agent)
}

func disableAgent(ctx context.Context, s systemdConnection) error {
	if _, err := s.DisableUnitFilesContext(ctx, []string{units.Agent}, false); err != nil {
		return fmt.Errorf("disable %s: %w", units.Agent, err)
	}
	return s.stop(ctx, units.Agent)
}
