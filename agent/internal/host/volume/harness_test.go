package volume

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const (
	isolatedVariable = "ETCDBOOT_TEST_OWN_MOUNTS"
	mountPoint       = "/mnt/etcd"
	// xfsSize is a little above the least that mkfs.xfs accepts.
	xfsSize = 320 * mib
)

// TestMain moves the tests into a mount namespace of their own, which takes their mounts with it when it ends.
func TestMain(m *testing.M) {
	if os.Geteuid() != 0 || os.Getenv(isolatedVariable) != "" {
		m.Run()
		return
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), isolatedVariable+"=1")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// host is a root whose sysfs and /dev show only the test's own loop devices.
type host struct {
	t    *testing.T
	root hostfs.Root
	log  *strings.Builder
}

func newHost(t *testing.T) host {
	need.Root(t)
	for _, tool := range []string{"losetup", "blkid", "mkfs.ext4"} {
		need.Program(t, tool)
	}
	dir := t.TempDir()
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=0755"))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	h := host{t, hostfs.Root(dir), new(strings.Builder)}
	for _, sub := range []string{"/sys/block", "/dev", mountPoint} {
		must(t, os.MkdirAll(h.root.Path(sub), 0o755))
	}
	return h
}

// disk is a loop device.
type disk struct {
	t           *testing.T
	loop, image string
}

// attach adds a disk of zeros as /dev/NAME, with sysfs attributes given as name, value, name, value.
func (h host) attach(name string, size int64, attributes ...string) disk {
	d := disk{t: h.t, image: filepath.Join(h.t.TempDir(), "disk")}
	must(h.t, os.WriteFile(d.image, nil, 0o600))
	must(h.t, os.Truncate(d.image, size))
	d.loop = run(h.t, "losetup", "--find", "--show", d.image)
	h.t.Cleanup(func() { run(h.t, "losetup", "--detach", d.loop) })
	n, err := numberOf(d.loop)
	must(h.t, err)
	must(h.t, unix.Mknod(h.root.Path("/dev", filepath.Base(name)), unix.S_IFBLK|0o600, int(n)))
	attributes = append(attributes, "dev", n.String()+"\n", "size", fmt.Sprintln(size/512))
	for i := 0; i < len(attributes); i += 2 {
		h.write(filepath.Join("/sys/block", name, attributes[i]), attributes[i+1])
	}
	return d
}

func (h host) write(hostPath, text string) {
	_, err := hostfs.WriteFile(h.root.Path(hostPath), []byte(text), 0o644)
	must(h.t, err)
}

func (h host) ensure(v config.Volume) (State, error) {
	v.MountPoint = mountPoint
	return Mount(h.t.Context(), h.root, v, true, slog.New(slog.NewTextHandler(io.MultiWriter(h.log, h.t.Output()), nil)))
}

func (h host) inspect(v config.Volume) (State, error) {
	v.MountPoint = mountPoint
	return Inspect(h.t.Context(), h.root, v)
}

func (h host) mustMount(v config.Volume) State {
	h.t.Helper()
	state, err := h.ensure(v)
	if err != nil || !state.Mounted || state.Blank {
		h.t.Fatalf("got %+v, %v; want a mounted volume", state, err)
	}
	return state
}

// mustRefuse checks that Inspect and Mount give the same reason, and that the disk is as it was.
func (h host) mustRefuse(v config.Volume, d disk, mentions ...string) {
	h.t.Helper()
	before := d.digest()
	for _, f := range []func(config.Volume) (State, error){h.inspect, h.ensure} {
		state, err := f(v)
		wantError(h.t, err, mentions...)
		if state.Mounted || state.Blank {
			h.t.Errorf("a refused volume is %+v", state)
		}
	}
	if d.digest() != before {
		h.t.Error("the refused disk was changed")
	}
}

func (h host) unmount() { must(h.t, unix.Unmount(h.root.Path(mountPoint), 0)) }

func (h host) capacity() uint64 {
	var stat unix.Statfs_t
	must(h.t, unix.Statfs(h.root.Path(mountPoint), &stat))
	return stat.Blocks * uint64(stat.Bsize)
}

func (d disk) writeAt(offset int64, data []byte) {
	file, err := os.OpenFile(d.loop, os.O_WRONLY, 0)
	must(d.t, err)
	_, err = file.WriteAt(data, offset)
	must(d.t, errors.Join(err, file.Sync(), file.Close()))
}

// digest covers the start of the disk, where any mkfs would write, and the place of the format mark.
func (d disk) digest() string {
	file, size, err := device{node: d.loop}.open(os.O_RDONLY)
	must(d.t, err)
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	_, err = io.Copy(hash, io.MultiReader(io.NewSectionReader(file, 0, 8*mib), io.NewSectionReader(file, size-mib, mib)))
	must(d.t, err)
	return string(hash.Sum(nil))
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	cmd := exec.Command(need.Program(t, name), args...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v: %s", name, args, err, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, mentions ...string) {
	t.Helper()
	for _, text := range mentions {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("got error %v, want one that mentions %q", err, text)
		}
	}
}
