// Package systemd connects to the systemd of the host under --root.
package systemd

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	sdbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// CallTimeout is how long systemd may take to answer.
const CallTimeout = 25 * time.Second

const (
	systemBus = "/run/dbus/system_bus_socket"
	// privateBus is systemd's own socket, for root on hosts with no D-Bus daemon.
	privateBus = "/run/systemd/private"
)

// Connect returns a connection that receives systemd's signals. The caller closes it.
func Connect(root hostfs.Root) (*sdbus.Conn, error) {
	conn, busErr := sdbus.NewConnection(func() (*dbus.Conn, error) { return dial(root, systemBus) })
	if busErr == nil {
		// On its private socket systemd sends signals unasked.
		if busErr = conn.Subscribe(); busErr == nil {
			return conn, nil
		}
		conn.Close()
	}
	conn, err := sdbus.NewConnection(func() (*dbus.Conn, error) { return dial(root, privateBus) })
	if err != nil {
		return nil, fmt.Errorf("cannot reach the host's systemd (%w; %w); run as root with the host's /run under --root", busErr, err)
	}
	return conn, nil
}

func dial(root hostfs.Root, socket string) (*dbus.Conn, error) {
	// Not dbus.NewConn: its transport panics when the socket closes in the middle of a message.
	conn, err := dbus.Dial("unix:path=" + dbus.EscapeBusAddressValue(root.Path(socket)))
	if err != nil {
		return nil, err
	}
	defer time.AfterFunc(CallTimeout, func() { _ = conn.Close() }).Stop()
	err = conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))})
	if err == nil && socket == systemBus {
		err = conn.Hello()
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("%s: %w", socket, err)
	}
	return conn, nil
}

// IgnoreNoSuchUnit is for the result of a stop: a unit that does not exist is stopped.
func IgnoreNoSuchUnit(err error) error {
	if busErr, _ := errors.AsType[dbus.Error](err); busErr.Name == "org.freedesktop.systemd1.NoSuchUnit" {
		return nil
	}
	return err
}
