//go:build vm

package boot

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// vmPatience is for a boot or a command under software emulation.
const vmPatience = 10 * time.Minute

// vm is a QEMU machine with a shell on its second serial port.
type vm struct {
	t      *testing.T
	qemu   *exec.Cmd
	serial net.Conn
	lines  *bufio.Scanner
	// patience bounds each command and wait.
	patience time.Duration
}

// blankDisk returns a file of 1 GiB, which bootVM attaches with this serial.
func blankDisk(t *testing.T, serial string) string {
	path := filepath.Join(t.TempDir(), serial)
	run(t, "truncate", "--size=1G", path)
	return path
}

// bootVM attaches the disk files as NVMe drives, in order. Each one's name is its serial.
// The machine has no network device. It writes to the image, so the next boot finds what this one left.
func bootVM(t *testing.T, image string, disks ...string) *vm {
	return bootWithDevices(t, image, nil, disks...)
}

// cable returns two network devices that reach each other, through Unix sockets, and nothing else.
func cable(t *testing.T) (ends [2][]string) {
	dir := t.TempDir()
	for i := range ends {
		ends[i] = []string{
			"-netdev", fmt.Sprintf("dgram,id=cable,local.type=unix,local.path=%s/%d,remote.type=unix,remote.path=%[1]s/%[3]d", dir, i, 1-i),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=cable,romfile=,mac=52:54:00:00:00:0%d", i+1),
		}
	}
	return ends
}

// bootWithDevices is bootVM with more arguments for QEMU.
func bootWithDevices(t *testing.T, image string, devices []string, disks ...string) *vm {
	dir := t.TempDir()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: dir + "/sh"})
	must(t, err)
	defer func() { _ = listener.Close() }()
	args := []string{
		"-accel", "tcg", "-cpu", "qemu64", "-machine", "q35", "-smp", "2", "-m", "2048",
		"-nodefaults", "-display", "none", "-no-reboot", "-nic", "none",
		"-kernel", image + "/vmlinuz", "-initrd", image + "/initrd.img",
		// The emulated HPET, which Linux would choose over the TSC, makes every reading of the clock slow.
		"-append", "root=LABEL=root rw console=ttyS0 quiet panic=-1 tsc=reliable mitigations=off systemd.wants=serial-shell.service systemd.wants=kubelet.service",
		"-drive", "file=" + image + "/root.img,format=raw,if=virtio",
		"-serial", "file:" + dir + "/console", "-serial", "unix:" + dir + "/sh",
	}
	args = append(args, devices...)
	for i, disk := range disks {
		args = append(args, "-drive", fmt.Sprintf("file=%s,format=raw,if=none,id=d%d", disk, i),
			"-device", fmt.Sprintf("nvme,drive=d%d,serial=%s", i, filepath.Base(disk)))
	}
	v := &vm{t: t, patience: vmPatience, qemu: exec.Command(need.Program(t, "qemu-system-x86_64"), args...)}
	v.qemu.Stderr, v.qemu.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	must(t, v.qemu.Start())
	t.Cleanup(func() {
		if v.qemu.ProcessState != nil {
			return
		}
		if t.Failed() && v.serial != nil {
			journal, _ := v.Try("sh", "-c", "for u in containerd kubelet etcdboot; do journalctl --boot --lines=30 --unit=$u; done")
			t.Logf("console:\n%s\njournal:\n%s", read(t, dir+"/console"), journal)
		}
		v.cutPower()
	})
	must(t, listener.SetDeadline(time.Now().Add(vmPatience)))
	v.serial, err = listener.Accept()
	must(t, err)
	v.lines = bufio.NewScanner(v.serial)
	_, err = v.answer()
	must(t, err)
	return v
}

func (v *vm) cutPower() {
	_ = v.qemu.Process.Kill()
	_ = v.qemu.Wait()
}

func (v *vm) powerOff() {
	_, err := fmt.Fprintln(v.serial, "systemctl poweroff")
	must(v.t, err)
	timeout := time.AfterFunc(vmPatience, func() { _ = v.qemu.Process.Kill() })
	defer timeout.Stop()
	must(v.t, v.qemu.Wait())
}

// Try runs a command in the machine.
func (v *vm) Try(argv ...string) (string, error) {
	var line string
	for _, word := range argv {
		line += "'" + strings.ReplaceAll(word, "'", `'\''`) + "' "
	}
	if _, err := fmt.Fprintf(v.serial, "%s</dev/null; printf '\\n@exit %%d\\n' $?\n", line); err != nil {
		return "", err
	}
	out, err := v.answer()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", line, err, out)
	}
	return out, err
}

// sh runs a script in the machine, once, and fails the test if it fails.
func (v *vm) sh(script string) string {
	v.t.Helper()
	out, err := v.Try("sh", "-ec", script)
	must(v.t, err)
	return out
}

// write makes a small text file in the machine.
func (v *vm) write(path, content string) {
	v.t.Helper()
	_, err := v.Try("sh", "-ec", `mkdir -p "${0%/*}"; printf %s "$1" >"$0"`, path, content)
	must(v.t, err)
}

// startKubelet returns once containerd and the kubelet have started.
func (v *vm) startKubelet() {
	v.t.Helper()
	v.await("", "systemctl", "start", "kubelet")
}

// awaitPod waits until the kubelet runs some pod.
func (v *vm) awaitPod() {
	v.t.Helper()
	v.startKubelet()
	v.await(`"phase":"Running"`, "curl", "--silent", "127.0.0.1:10255/pods")
}

func (v *vm) answer() (string, error) {
	must(v.t, v.serial.SetDeadline(time.Now().Add(v.patience)))
	var out []string
	for v.lines.Scan() {
		code, last := strings.CutPrefix(v.lines.Text(), "@exit ")
		if text := strings.TrimSpace(strings.Join(out, "\n")); last && code == "0" {
			return text, nil
		} else if last {
			return text, fmt.Errorf("exit status %s", code)
		}
		out = append(out, v.lines.Text())
	}
	return strings.Join(out, "\n"), fmt.Errorf("the serial port closed: %v", v.lines.Err())
}

// await polls slowly, because each command takes the emulator's time from what it waits for.
func (v *vm) await(want string, argv ...string) string {
	v.t.Helper()
	for deadline := time.Now().Add(v.patience); ; time.Sleep(3 * time.Second) {
		out, err := v.Try(argv...)
		if err == nil && strings.Contains(out, want) {
			return out
		}
		if time.Now().After(deadline) {
			v.t.Fatalf("%q: want %q, got %v and:\n%s", argv, want, err, out)
		}
	}
}
