package ignition

import (
	"cmp"
	"fmt"
	"net/netip"
)

// DefaultFleetLock is where Zincati asks the agent, unless Node.FleetLock says otherwise.
const DefaultFleetLock = "127.0.0.1:2373"

// FleetLockFile is the layer of configuration that a node gets unless Node.FleetLock is set.
func FleetLockFile() File {
	return File{Path: "/etc/etcdboot/config.d/00-fleetlock.yaml", Data: fmt.Appendf(nil, "fleetLock: {listen: %q}\n", DefaultFleetLock), Mode: 0o644}
}

const zincatiConfig = `[updates]
strategy = "fleet_lock"

[updates.fleet_lock]
base_url = "http://%s/"
`

// locksmithDropIn keeps Flatcar's own unit, so update.conf still counts, and a masked unit still reboots nothing.
// That unit's limits on memory and CPU are made for a smaller program.
const locksmithDropIn = `[Service]
Environment=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/opt/bin
ExecStart=
ExecStart=/usr/bin/env %s locksmith
MemoryHigh=infinity
CPUWeight=
`

// updaterFiles have the OS's updater ask before it reboots. Each is a drop-in of etcdboot's own:
// it replaces no file of the OS, and does nothing where its program is missing.
func (n Node) updaterFiles() (files []File, err error) {
	if n.NoRebootLock {
		return nil, nil
	}
	address, err := netip.ParseAddrPort(cmp.Or(n.FleetLock, DefaultFleetLock))
	if err != nil || !address.Addr().IsLoopback() || address.Addr().Zone() != "" {
		return nil, fmt.Errorf("FleetLock is %q; give a loopback address with a port, such as %s", n.FleetLock, DefaultFleetLock)
	}
	if n.FleetLock == "" {
		files = append(files, FleetLockFile())
	}
	program := "etcdboot"
	if n.Binary != (Download{}) {
		program = binaryPath
	}
	return append(files,
		// Fedora CoreOS's manual has users write their own strategy to 55-updates-strategy.toml, which then wins.
		File{Path: "/etc/zincati/config.d/51-etcdboot.toml", Data: fmt.Appendf(nil, zincatiConfig, address), Mode: 0o644},
		File{Path: "/etc/systemd/system/locksmithd.service.d/50-etcdboot.conf", Data: fmt.Appendf(nil, locksmithDropIn, program), Mode: 0o644},
	), nil
}
