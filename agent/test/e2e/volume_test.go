package e2e

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

const filler = lab.MountPoint + "/filler"

// fillVolume writes a file that leaves only so many bytes free, even for root.
func fillVolume(n *lab.Node, hostPath string, leave int) {
	n.Shell(`file=$ROOT$1; : >"$file"
		for step in 64M 4M 256K 4K; do
			while fallocate -o "$(stat -c %s "$file")" -l $step "$file" 2>/dev/null; do :; done
		done
		truncate -s "-$2" "$file"`, hostPath, strconv.Itoa(leave))
}

func expectOnDisk(t *testing.T, n *lab.Node, hostPath string, disk *lab.Disk) {
	t.Helper()
	var stat syscall.Stat_t
	if err := syscall.Stat(n.Path(hostPath), &stat); err != nil || stat.Dev != disk.Number {
		t.Fatalf("%s is on device %x, want %x (%v)", hostPath, stat.Dev, disk.Number, err)
	}
}

// kops's protokube compared the mount table's "/dev/xvdv" with its own "/rootfs/dev/xvdv", and gave up.
func TestVolumesAlreadyMountedUnderAnotherNameAreAccepted(t *testing.T) {
	t.Parallel()
	for name, mount := range map[string]string{
		"the host's name": `mount "$host" "$target"`,
		"a by-id symlink": `mkdir -p "$ROOT/dev/disk/by-id"; mv "$device" "$ROOT/dev/nvme$$n1"
			ln -s "../../nvme$$n1" "$ROOT/dev/disk/by-id/nvme-$$"; ln -s "/dev/disk/by-id/nvme-$$" "$device"
			mount "$ROOT/dev/nvme$$n1" "$target"`,
		"a bind mount": `mkdir -p "$ROOT/first$$"; mount "$host" "$ROOT/first$$"; mount --bind "$ROOT/first$$" "$target"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := lab.New(t, lab.Options{Members: 1, Volumes: true})
			a, events := c.Node("a"), c.NewDisk(lab.VolumeSize)
			a.Attach(events, "/dev/xvdw")
			c.Layer("20-events", eventsCluster(c, "volume: {device: /dev/xvdw, mountPoint: /mnt/etcd-events}"))
			const prepare = `host=$1 device=$ROOT$2 target=$ROOT$3; mkfs.ext4 -q "$host"; mkdir -p "$target"; `
			a.Shell(prepare+mount, a.Disk.Path, lab.Device, lab.MountPoint)
			a.Shell(prepare+mount, events.Path, "/dev/xvdw", "/mnt/etcd-events")
			mounts := a.Shell(`cat /proc/self/mounts`)

			a.Start()

			c.WaitHealthy()
			c.Try("events takes a write", func(ctx context.Context) error {
				_, err := c.ClientAt(eventsPort).Put(ctx, "event", "")
				return err
			})
			expectOnDisk(t, a, c.DataDir()+"/member/wal", a.Disk)
			expectOnDisk(t, a, "/mnt/etcd-events/data/member/wal", events)
			if now := a.Shell(`cat /proc/self/mounts`); now != mounts {
				t.Errorf("the mounts changed from\n%s\nto\n%s", mounts, now)
			}
		})
	}
}

func TestEtcdWaitsForItsVolumeAndNeverUsesTheRootDisk(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Volumes: true})
	a := c.Node("a")
	a.PowerCut()
	a.Detach(lab.Device)
	a.Start()

	expectStuck(t, a, "wait", lab.Device)
	expectNoEtcd(t, c, a)
	if entries, _ := os.ReadDir(a.Path(lab.MountPoint)); len(entries) > 0 {
		t.Errorf("%s was written on the root disk", entries[0].Name())
	}

	a.Attach(a.Disk, lab.Device)
	expectHealed(t, c, before)
}

func TestDiskThatHoldsSomethingElseIsNeverFormatted(t *testing.T) {
	t.Parallel()
	for name, fill := range map[string]string{
		"swap":                           `mkswap "$1"`,
		"ext4 with a damaged superblock": `mkfs.ext4 -q "$1"; dd if=/dev/zero of="$1" bs=4096 count=1 conv=fsync`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := lab.New(t, lab.Options{Members: 1, Volumes: true})
			a := c.Node("a")
			c.Shell(fill, a.Disk.Path)
			const digest = `head -c 8M "$1" | cksum`
			before := c.Shell(digest, a.Disk.Path)

			a.Start()

			expectStuck(t, a, "wait", lab.Device)
			expectNoEtcd(t, c, a)
			if c.Shell(digest, a.Disk.Path) != before {
				t.Error("the disk was written to")
			}
		})
	}
}

// The volume is XFS because growing a mounted ext4 takes CAP_SYS_RESOURCE, which containers seldom have.
func TestEnlargedDeviceIsGrownAtBoot(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Volumes: true, Config: "clusters: [{name: main, volume: {filesystem: xfs}}]"})
	a := c.Node("a")
	a.PowerCut()
	a.Disk.Grow(2 * lab.VolumeSize)
	a.Start()

	expectHealed(t, c, before)
	var stat syscall.Statfs_t
	err := syscall.Statfs(a.Path(lab.MountPoint), &stat)
	if size := int64(stat.Blocks) * stat.Bsize; err != nil || size < lab.VolumeSize*3/2 {
		t.Errorf("the filesystem has %d bytes (%v)", size, err)
	}
}

func TestFullDiskIsNamedAndNeverCostsTheMemberItsPlace(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Volumes: true, Config: shortGrace})
	b := c.Node("b")
	waitIdle(c, b)
	b.Stop()
	leftover := c.DataDir() + "/member/snap/0000000000000002-00000000000186a1.snap.broken"
	b.Shell(`rm -f "$ROOT$1"/member/wal/*.tmp`, c.DataDir())
	fillVolume(b, leftover, 0)
	logged := len(b.Log())
	b.Start()

	c.Eventually("b names the leftovers and the free space", func() error {
		if log := b.Log()[logged:]; !strings.Contains(log, ".broken") || !strings.Contains(log, "free") {
			return fmt.Errorf("it has not")
		}
		return nil
	})
	c.Consistently(2*quietPeriod, "b is not replaced", func() error {
		for _, m := range c.Members(c.Others(b)...) {
			if m.ID == before.IDs["b"] {
				return nil
			}
		}
		return fmt.Errorf("it was removed")
	})

	b.Shell(`rm "$ROOT$1"`, leftover)
	expectHealed(t, c, before)
}

// showAsNVMe attaches a disk with a serial number, which a loop device can only have in a sysfs of the node's own.
func showAsNVMe(n *lab.Node, disk *lab.Disk, name, serial string) {
	n.Attach(disk, "/dev/"+name)
	n.WriteFile("/sys/block/"+name+"/dev", fmt.Sprintf("%d:%d\n", unix.Major(disk.Number), unix.Minor(disk.Number)))
	n.WriteFile("/sys/block/"+name+"/device/serial", serial+"\n")
}

func TestVolumeIsFoundBySerialWhenItComesLateOrUnderAnotherName(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Config: `clusters:
  - {name: main, volume: {serial: vol-0123456789abcdef0, mountPoint: /mnt/etcd}}`})
	a, ours, other := c.Node("a"), c.NewDisk(lab.VolumeSize), c.NewDisk(lab.VolumeSize)
	showAsNVMe(a, other, "nvme0n1", "vol0aaaaaaaaaaaaaaaa")
	a.Start()
	expectStuck(t, a, "wait", "nvme0n1")

	showAsNVMe(a, ours, "nvme1n1", "vol0123456789abcdef0")
	before := c.WaitHealthy()
	c.WriteKeys(5)

	a.PowerCut()
	a.Detach("/dev/nvme1n1")
	showAsNVMe(a, ours, "nvme0n1", "vol0123456789abcdef0")
	showAsNVMe(a, other, "nvme1n1", "vol0aaaaaaaaaaaaaaaa")
	a.Start()

	expectHealed(t, c, before)
	expectOnDisk(t, a, "/mnt/etcd/data/member", ours)
	if found := c.Shell(`blkid -p "$1" || true`, other.Path); found != "" {
		t.Errorf("the other disk was formatted: %s", found)
	}
}

// Without a serial number, a copy of a volume is told only by the root disk's record.
func TestRestoredSnapshotOfAVolumeIsReplacedEvenOnANewMachine(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3, Volumes: true})
	b := c.Node("b")
	showAsNVMe(b, b.Disk, "xvdv", "vol0aaaaaaaaaaaaaaaa")
	c.Start()
	before := c.WaitHealthy()
	c.WriteKeys(5)

	b.ReplaceRootDisk()
	showAsNVMe(b, b.Disk.Clone(), "xvdv", "vol0bbbbbbbbbbbbbbbb")
	b.Start()

	expectHealed(t, c, before, b)
}
