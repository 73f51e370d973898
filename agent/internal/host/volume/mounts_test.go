package volume

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// The mount table says /dev/loopN, and the agent knows the device as ROOT/dev/xvdv.
func TestExistingMountIsRecognisedUnderAnyName(t *testing.T) {
	h := newHost(t)
	d := h.attach("xvdv", 32*mib, "device/serial", "vol0aaa")
	run(t, "mkfs.ext4", "-q", "-L", "etcd", d.loop)
	must(t, os.Symlink("xvdv", h.root.Path("/dev/sdv")))
	accept := func() {
		t.Helper()
		for _, v := range []config.Volume{xvdv, {Device: "/dev/sdv"}, {Serial: "vol-0aaa"}, {Label: "etcd"}} {
			h.mustMount(v)
		}
		h.unmount()
		if state, err := h.inspect(xvdv); err != nil || state.Mounted {
			t.Fatalf("the volume was mounted a second time: %+v, %v", state, err)
		}
	}
	must(t, unix.Mount(d.loop, h.root.Path(mountPoint), "ext4", 0, ""))
	accept()

	must(t, os.Mkdir(h.root.Path("/elsewhere"), 0o755))
	must(t, unix.Mount(d.loop, h.root.Path("/elsewhere"), "ext4", 0, ""))
	must(t, unix.Mount(h.root.Path("/elsewhere"), h.root.Path(mountPoint), "", unix.MS_BIND, ""))
	accept()

	// The mount point is an absolute link, as /mnt is on Fedora CoreOS; and the device is in use, so it is not checked.
	must(t, os.RemoveAll(h.root.Path("/mnt")))
	must(t, os.Symlink("/var/mnt", filepath.Join(string(h.root), "mnt")))
	h.mustMount(xvdv)
	accept()
}

func TestWrongMountIsRefused(t *testing.T) {
	h := newHost(t)
	blank, other := h.attach("xvdv", 32*mib), h.attach("xvdw", 32*mib)
	h.mustMount(config.Volume{Device: "/dev/xvdw"})
	h.mustRefuse(xvdv, blank, "xvdw (ext4", "expected /dev/xvdv", "umount /mnt/etcd")

	must(t, unix.Mount("", h.root.Path(mountPoint), "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	h.mustRefuse(config.Volume{Device: "/dev/xvdw"}, other, "read-only")
}

func TestCoveredMountDoesNotCount(t *testing.T) {
	h := newHost(t)
	h.attach("xvdv", 32*mib)
	h.mustMount(xvdv)
	must(t, unix.Mount("tmpfs", h.root.Path("/mnt"), "tmpfs", 0, ""))
	if state, err := h.inspect(xvdv); err != nil || state.Mounted {
		t.Errorf("got %+v, %v", state, err)
	}
}

func TestMountNeverHidesEtcdData(t *testing.T) {
	h := newHost(t)
	d := h.attach("xvdv", 32*mib)
	const wal = mountPoint + "/var/etcd/data/member/wal/0000000000000000-0000000000000000.wal"
	h.write(wal, "log")
	h.mustRefuse(xvdv, d, "would hide", mountPoint+"/var/etcd/data/member")

	// This is all that an etcd without a log leaves behind.
	must(t, os.Remove(h.root.Path(wal)))
	h.write(mountPoint+"/data/member/snap/db", "")
	h.mustMount(xvdv)
}

func TestRootFilesystemIsNoVolume(t *testing.T) {
	h := newHost(t)
	d := h.attach("xvdv", 32*mib)
	run(t, "mkfs.ext4", "-q", d.loop)
	must(t, unix.Mount(d.loop, h.root.Path(mountPoint), "ext4", 0, ""))
	onDisk := host{t, hostfs.Root(h.root.Path(mountPoint)), h.log}
	n, err := numberOf(d.loop)
	must(t, err)
	must(t, unix.Mknod(onDisk.root.Path("sda1"), unix.S_IFBLK|0o600, int(n)))
	must(t, os.MkdirAll(onDisk.root.Path("/sys/block"), 0o755))
	_, err = onDisk.ensure(config.Volume{Device: "/sda1"})
	wantError(t, err, "holds the root filesystem")
}

// startHost starts a stand-in for the host's systemd: a process in another mount namespace, whose / is the root.
func (h host) startHost(propagation string) (pid int) {
	must(h.t, os.MkdirAll(h.root.Path("/run/systemd/system"), 0o755))
	must(h.t, os.MkdirAll(h.root.Path("/proc/1"), 0o755))
	cmd := exec.Command("unshare", "--mount", "--propagation", propagation, "perl", "-e", `$|=1; chroot $ARGV[0] or die; print "up\n"; <STDIN>`, string(h.root))
	stdin, err := cmd.StdinPipe()
	must(h.t, err)
	stdout, err := cmd.StdoutPipe()
	must(h.t, err)
	must(h.t, cmd.Start())
	h.t.Cleanup(func() { _ = stdin.Close(); _ = cmd.Wait() })
	_, err = bufio.NewReader(stdout).ReadString('\n')
	must(h.t, err)
	must(h.t, unix.Mount(fmt.Sprint("/proc/", cmd.Process.Pid), h.root.Path("/proc/1"), "", unix.MS_BIND, ""))
	return cmd.Process.Pid
}

func TestMountFromAContainerMustReachTheHost(t *testing.T) {
	t.Run("shared", func(t *testing.T) {
		h := newHost(t)
		h.attach("xvdv", 32*mib)
		must(t, unix.Mount("", string(h.root), "", unix.MS_SHARED, ""))
		pid := h.startHost("unchanged")
		h.mustMount(xvdv)
		if table, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", pid)); !strings.Contains(string(table), " "+mountPoint+" ") {
			t.Errorf("the host has:\n%s", table)
		}
	})
	t.Run("private", func(t *testing.T) {
		h := newHost(t)
		d := h.attach("xvdv", 32*mib)
		h.startHost("private")
		h.mustRefuse(xvdv, d, "would not reach the host", "rshared")

		run(t, "mkfs.ext4", "-q", d.loop)
		must(t, unix.Mount(d.loop, h.root.Path(mountPoint), "ext4", 0, ""))
		_, err := h.ensure(xvdv)
		wantError(t, err, "not for the host")
	})
	t.Run("private, but mounted by the host first", func(t *testing.T) {
		h := newHost(t)
		h.attach("xvdv", 32*mib)
		h.mustMount(xvdv)
		h.startHost("private")
		h.mustMount(xvdv)
	})
}

func TestMountOptions(t *testing.T) {
	flags, data, err := parseOptions([]string{"defaults,relatime,suid", "x-systemd.device-timeout=5", "discard", "commit=5"})
	if err != nil || flags != unix.MS_RELATIME|unix.MS_NODEV || data != "discard,commit=5" {
		t.Errorf("got %#x, %q, %v", flags, data, err)
	}
	_, _, err = parseOptions([]string{"ro"})
	wantError(t, err, "etcd must write")
}
