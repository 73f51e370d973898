package nspawn

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/lab/need"
)

// Disk returns a blank loop device. Make disks before the machines that use them.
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
	n.t.Cleanup(func() {
		if out, err := exec.Command(losetup, "--detach", device).CombinedOutput(); err != nil {
			n.t.Errorf("losetup --detach %s: %v\n%s", device, err, out)
		}
	})
	return device
}

// WriteOS formats a disk as ext4 and fills it with the root that a new machine would get.
func (n *Network) WriteOS(device string) {
	n.t.Helper()
	m := n.Machine("image")
	n.run(`mkfs.ext4 -q -E nodiscard -d "$1" "$2"`, m.mountPoint(), device)
}

// BootDisk makes an ext4 disk the machine's root, from its next boot on.
func (m *Machine) BootDisk(device string) {
	m.t.Helper()
	m.network.run(`umount "$1"; mount -t ext4 "$2" "$1"`, m.mountPoint(), device)
}

func (m *Machine) mountPoint() string { return filepath.Join(m.dir, "root") }
