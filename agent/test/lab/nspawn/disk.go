package nspawn

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// Disk returns a blank loop device.
func (n *Network) Disk(megabytes int64) string {
	n.t.Helper()
	file, err := os.CreateTemp(n.dir, "disk")
	check(n.t, err)
	check(n.t, file.Truncate(megabytes<<20))
	check(n.t, file.Close())
	losetup := need.Program(n.t, "losetup")
	out, err := exec.Command(losetup, "--find", "--show", file.Name()).CombinedOutput()
	if err != nil {
		n.t.Fatalf("losetup: %v\n%s", err, out)
	}
	device := strings.TrimSpace(string(out))
	// A device that is open is only marked, and detaches itself on its last close, however the test ends.
	open, err := os.Open(device)
	check(n.t, errors.Join(err, exec.Command(losetup, "--detach", device).Run()))
	n.t.Cleanup(func() { _ = open.Close() })
	return device
}

// WriteOS formats a disk as ext4 and fills it with the root that a new machine would get.
func (n *Network) WriteOS(device string) {
	n.t.Helper()
	n.run(`mkfs.ext4 -qF -d "$1" "$2"`, n.Machine("os").mountPoint(), device)
}

// MountRoot makes an ext4 disk the root of a machine that is switched off.
func (m *Machine) MountRoot(device string) {
	m.t.Helper()
	m.network.run(`mount -t ext4 "$1" "$2"`, device, m.mountPoint())
}

// UnmountRoot undoes MountRoot.
func (m *Machine) UnmountRoot() {
	m.t.Helper()
	m.network.run(`umount "$1"`, m.mountPoint())
}

func (m *Machine) mountPoint() string { return filepath.Join(m.dir, "root") }
