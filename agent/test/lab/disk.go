package lab

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// VolumeSize has room for etcd's preallocated WAL files, a kept binary and a quarantine. Images are sparse.
const VolumeSize = 1 << 30

// Disk is a loop device that detaches itself when the test process ends, however it ends.
type Disk struct {
	// Path is the device as the test sees it.
	Path string
	// Number is its major:minor.
	Number uint64

	cluster *Cluster
	image   string
	device  *os.File
}

// NewDisk returns a blank disk.
func (c *Cluster) NewDisk(size int64) *Disk {
	c.t.Helper()
	image, err := os.CreateTemp(c.dir, "disk-*.img")
	c.must(err)
	c.must(errors.Join(image.Truncate(size), image.Close()))
	return c.loop(image.Name())
}

func (c *Cluster) loop(image string) *Disk {
	c.t.Helper()
	need.Program(c.t, "losetup")
	d := &Disk{cluster: c, image: image, Path: c.Shell(`losetup --find --show "$1"`, image)}
	var err error
	d.device, err = os.Open(d.Path)
	c.disks = append(c.disks, d)
	// Detaching an open device only marks it to go with its last user.
	c.Shell(`losetup --detach "$1"`, d.Path)
	c.must(err)
	var stat unix.Stat_t
	c.must(unix.Stat(d.Path, &stat))
	d.Number = stat.Rdev
	return d
}

// Clone returns a block-for-block copy, as restoring a volume snapshot gives.
func (d *Disk) Clone() *Disk {
	c := d.cluster
	c.t.Helper()
	c.must(d.device.Sync())
	return c.loop(c.Shell(`copy=$(mktemp "$1.XXXX"); cp --sparse=always "$1" "$copy"; echo "$copy"`, d.image))
}

// Grow enlarges the device, and leaves its filesystem as it is.
func (d *Disk) Grow(size int64) {
	d.cluster.t.Helper()
	d.cluster.must(os.Truncate(d.image, size))
	d.cluster.Shell(`losetup --set-capacity "$1"`, d.Path)
}

func (d *Disk) unused() error {
	file, err := os.OpenFile(d.Path, os.O_RDONLY|os.O_EXCL, 0)
	if err != nil {
		return err
	}
	return file.Close()
}

func (d *Disk) release() { _ = d.device.Close() }

// Attach makes the disk appear on the node under a device name, in place of any other.
func (n *Node) Attach(d *Disk, device string) {
	c := n.cluster
	c.t.Helper()
	n.Detach(device)
	c.must(n.makeDevice(d, device))
	n.disks[device] = d
}

// makeDevice is repeated at every boot, because a real /dev starts empty.
func (n *Node) makeDevice(d *Disk, device string) error {
	path := n.Path(device)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(path)); err != nil {
		return err
	}
	return unix.Mknod(path, unix.S_IFBLK|0o600, int(d.Number))
}

// Detach removes a device name from the node.
func (n *Node) Detach(device string) {
	n.cluster.t.Helper()
	n.cluster.must(os.RemoveAll(n.Path(device)))
	delete(n.disks, device)
}

// openFilesystems returns the mount points of the node's own disks. While they are open, nothing is unmounted and so flushed.
func (n *Node) openFilesystems() (dirs []*os.File, err error) {
	table, err := os.Open(n.boot.proc("mountinfo"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = table.Close() }()
	mounts, err := mountinfo.GetMountsFromReader(table, mountinfo.FSTypeFilter("ext4", "xfs"))
	for _, mount := range mounts {
		dir, err := os.Open(n.boot.proc("root", mount.Mountpoint))
		if err != nil {
			continue
		}
		// Ask the open file, not the table, so that only the node's own disks can be hit.
		var stat unix.Stat_t
		if unix.Fstat(int(dir.Fd()), &stat) == nil && n.hasDisk(stat.Dev) {
			dirs = append(dirs, dir)
		} else {
			_ = dir.Close()
		}
	}
	return dirs, err
}

// dropUnsynced shuts down filesystems without flushing data or journal, and closes them. ext4 and XFS share the ioctl.
func dropUnsynced(dirs []*os.File) (err error) {
	const goingDown, noLogFlush = 0x8004587d, 2
	for _, dir := range dirs {
		err = errors.Join(err, unix.IoctlSetPointerInt(int(dir.Fd()), goingDown, noLogFlush), dir.Close())
	}
	return err
}

func (n *Node) hasDisk(number uint64) bool {
	for _, disk := range n.disks {
		if disk.Number == number {
			return true
		}
	}
	return false
}

// Shell runs a script outside any node, with arguments $1 and on, and returns its output.
func (c *Cluster) Shell(script string, arguments ...string) string {
	c.t.Helper()
	out, err := runWithin(shell(script, arguments))
	c.must(err)
	return out
}

func shell(script string, arguments []string) *exec.Cmd {
	return exec.Command("sh", append([]string{"-ec", script, "sh"}, arguments...)...)
}
