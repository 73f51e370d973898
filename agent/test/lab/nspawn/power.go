package nspawn

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// launch gives nspawn cgroups and a /run of its own, and shows it pure cgroup2 whatever the host has.
const launch = `
	for cgroup in $1; do echo $$ >"$cgroup/cgroup.procs"; done
	netns=$2
	shift 2
	exec nsenter --net="/run/netns/$netns" unshare --mount --cgroup --pid --kill-child --mount-proc --propagation=private sh -ec '
		mount -t tmpfs tmpfs /run
		umount -R /sys/fs/cgroup
		mount -t cgroup2 cgroup2 /sys/fs/cgroup
		exec "$@"' sh systemd-nspawn --quiet --register=no --keep-unit --resolv-conf=off --timezone=off --link-journal=no "$@"`

// needlessUnits are enabled by Debian, and would only take time or fail.
var needlessUnits = []string{
	"timers.target", "e2scrub_reap.service", "podman.service", "podman-auto-update.service", "podman-restart.service",
	// It would ask for a locale on the console.
	"systemd-firstboot.service",
}

// boot is one run of a machine.
type boot struct {
	cmd     *exec.Cmd
	exited  chan struct{}
	cgroups []string
	// init is the machine's PID 1, as the test sees it.
	init int
}

// Boot switches the machine on, and returns once systemctl can be used.
func (m *Machine) Boot() {
	m.t.Helper()
	args := []string{"--boot", "--console=read-only", "--"}
	for _, unit := range needlessUnits {
		args = append(args, "systemd.mask="+unit)
	}
	b := m.start(args...)
	Eventually(m.t, func() error {
		select {
		case <-b.exited:
			m.t.Fatalf("%s did not boot:\n%s", m.Name, m.console())
		default:
		}
		for _, pid := range systemdsBelow(b.cmd.Process.Pid, 3) {
			if _, err := os.Stat(fmt.Sprintf("/proc/%d/root/run/systemd/private", pid)); err == nil {
				b.init = pid
				return nil
			}
		}
		return fmt.Errorf("%s has no systemd yet:\n%s", m.Name, m.console())
	})
}

// Provision runs one command in the switched-off machine, as an image builder would.
func (m *Machine) Provision(argv ...string) string {
	m.t.Helper()
	b := m.start(append([]string{"--console=pipe", "--as-pid2", "--"}, argv...)...)
	m.awaitExit()
	if !b.cmd.ProcessState.Success() {
		m.t.Fatalf("%s: %s: %s\n%s", m.Name, strings.Join(argv, " "), b.cmd.ProcessState, m.console())
	}
	return m.console()
}

// PowerOff shuts the machine down in order.
func (m *Machine) PowerOff() {
	m.t.Helper()
	// The shutdown may kill systemctl itself.
	_, _ = m.Try("systemctl", "poweroff")
	m.awaitExit()
}

// CutPower kills every process at once. The file systems at the mount points,
// which must be on loop devices, lose what had not reached their disks.
func (m *Machine) CutPower(mountPoints ...string) {
	m.t.Helper()
	const loopMajor, shutDown, withoutFlushing = 7, 0x8004587d, 2
	var mounts []*os.File
	for _, mountPoint := range mountPoints {
		mount, err := os.Open(fmt.Sprintf("/proc/%d/root%s", m.running.init, mountPoint))
		check(m.t, err)
		defer func() { _ = mount.Close() }()
		var stat unix.Stat_t
		check(m.t, unix.Fstat(int(mount.Fd()), &stat))
		device := fmt.Sprintf("/sys/dev/block/%d:%d/loop/backing_file", loopMajor, unix.Minor(stat.Dev))
		backing, _ := os.ReadFile(device)
		if unix.Major(stat.Dev) != loopMajor || !strings.HasPrefix(string(backing), m.network.dir) {
			m.t.Fatalf("%s: %s is not on one of this network's disks", m.Name, mountPoint)
		}
		mounts = append(mounts, mount)
	}
	m.kill()
	for _, mount := range mounts {
		check(m.t, unix.IoctlSetPointerInt(int(mount.Fd()), shutDown, withoutFlushing))
	}
}

func (m *Machine) start(args ...string) *boot {
	m.t.Helper()
	if m.running != nil {
		m.t.Fatalf("%s is already running", m.Name)
	}
	b := &boot{exited: make(chan struct{})}
	for _, hierarchy := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/systemd", "/sys/fs/cgroup/unified"} {
		if _, err := os.Stat(hierarchy + "/cgroup.procs"); err == nil {
			cgroup, err := os.MkdirTemp(hierarchy, "etcdboot-lab-")
			check(m.t, err)
			check(m.t, os.Chmod(cgroup, 0o755))
			b.cgroups = append(b.cgroups, cgroup)
		}
	}
	console, err := os.Create(filepath.Join(m.dir, "console"))
	check(m.t, err)
	defer func() { _ = console.Close() }()
	head := []string{strings.Join(b.cgroups, " "), m.netns, "--machine=" + m.Name, "--directory=" + m.mountPoint()}
	b.cmd = m.network.command(context.Background(), launch, slices.Concat(head, m.Options, args)...)
	b.cmd.Stdout, b.cmd.Stderr = console, console
	started := make(chan error)
	go b.supervise(started)
	check(m.t, <-started)
	m.running = b
	return b
}

func (m *Machine) console() string {
	out, _ := os.ReadFile(filepath.Join(m.dir, "console"))
	return string(out)
}

func (m *Machine) awaitExit() {
	m.t.Helper()
	select {
	case <-m.running.exited:
		m.kill()
	case <-time.After(patience):
		m.t.Fatalf("%s is still running after %s:\n%s", m.Name, patience, m.console())
	}
}

// kill ends the machine's PID namespace, and returns once its cgroups are empty and gone.
func (m *Machine) kill() {
	m.t.Helper()
	b := m.running
	if b == nil {
		return
	}
	m.running = nil
	_ = b.cmd.Process.Kill()
	<-b.exited
	for _, cgroup := range b.cgroups {
		Eventually(m.t, func() error { return removeCgroup(cgroup) })
	}
}

// supervise runs the machine from a thread that outlives it, so that it dies only with the test process.
func (b *boot) supervise(started chan<- error) {
	defer close(b.exited)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	b.cmd.SysProcAttr = &unix.SysProcAttr{Pdeathsig: unix.SIGKILL}
	err := b.cmd.Start()
	started <- err
	if err == nil {
		// Provision reads the outcome from ProcessState.
		_ = b.cmd.Wait()
	}
}

func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroup(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(err, os.Remove(dir))
}

// systemdsBelow lists the processes below pid that are called systemd.
func systemdsBelow(pid, depth int) (found []int) {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	for field := range strings.FieldsSeq(string(children)) {
		child, _ := strconv.Atoi(field)
		if name, _ := os.ReadFile("/proc/" + field + "/comm"); string(name) == "systemd\n" {
			found = append(found, child)
		} else if depth > 1 {
			found = append(found, systemdsBelow(child, depth-1)...)
		}
	}
	return found
}
