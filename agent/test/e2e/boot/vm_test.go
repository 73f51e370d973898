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

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

const (
	volumeSerial = "vol0123456789abcdef0"
	// vmPatience is for a boot or a command under software emulation.
	vmPatience = 10 * time.Minute
)

// buildImage runs `make image` with testdata/vm, a CA, the kubelet and two container images on top.
func buildImage(t *testing.T) string {
	files, out, ca := t.TempDir(), t.TempDir(), newCA(t)
	must(t, os.CopyFS(files, os.DirFS("testdata/vm")))
	must(t, os.CopyFS(files+clientDir, os.DirFS(ca)))
	must(t, os.CopyFS(files+"/etc/etcdboot/pki", os.DirFS(ca)))
	run(t, "install", "-D", need.Program(t, "kubelet"), files+"/usr/local/bin/kubelet")
	must(t, os.Mkdir(files+"/root", 0o700))
	etcd := need.Etcd(t, kubeadmEtcd)
	writeContainerImage(t, files+"/root/etcd.tar", "registry.k8s.io/etcd:"+kubeadmEtcd+"-0", etcd)
	pause := filepath.Join(t.TempDir(), "pause")
	run(t, "env", "CGO_ENABLED=0", "go", "build", "-o", pause, "./testdata/pause")
	writeContainerImage(t, files+"/root/pause.tar", "registry.test/pause:1", pause)
	run(t, "make", "-C", nspawn.Checkout(), "image", "DIST="+out, "IMAGE_FILES="+files)
	return filepath.Join(out, "image")
}

func writeContainerImage(t *testing.T, path, reference, program string) {
	archive := filepath.Join(t.TempDir(), "layer.tar")
	run(t, "tar", "-C", filepath.Dir(program), "-cf", archive, filepath.Base(program))
	layer, err := tarball.LayerFromFile(archive)
	must(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Cmd: []string{filepath.Base(program)}, Env: []string{"PATH=/"}},
	})
	must(t, err)
	image, err = mutate.AppendLayers(image, layer)
	must(t, err)
	tag, err := name.NewTag(reference)
	must(t, err)
	must(t, tarball.WriteToFile(path, tag, image))
}

// vm is a QEMU machine with no network device, and a shell on its second serial port.
type vm struct {
	t      *testing.T
	qemu   *exec.Cmd
	serial net.Conn
	lines  *bufio.Scanner
}

// bootVM attaches the disk files as NVMe drives, in order. Each one's name is its serial.
func bootVM(t *testing.T, image string, disks ...string) *vm {
	dir := t.TempDir()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: dir + "/sh"})
	must(t, err)
	defer func() { _ = listener.Close() }()
	args := []string{
		"-accel", "tcg,thread=multi", "-cpu", "max", "-machine", "q35", "-smp", "2", "-m", "2048",
		"-nodefaults", "-display", "none", "-no-reboot", "-nic", "none",
		"-kernel", image + "/vmlinuz", "-initrd", image + "/initrd.img",
		"-append", "root=LABEL=root rw console=ttyS0 quiet panic=-1 systemd.wants=serial-shell.service systemd.wants=kubelet.service",
		"-drive", "file=" + image + "/root.img,format=raw,if=virtio",
		"-serial", "file:" + dir + "/console", "-serial", "unix:" + dir + "/sh",
	}
	for i, disk := range disks {
		args = append(args, "-drive", fmt.Sprintf("file=%s,format=raw,if=none,id=d%d", disk, i),
			"-device", fmt.Sprintf("nvme,drive=d%d,serial=%s", i, filepath.Base(disk)))
	}
	v := &vm{t: t, qemu: exec.Command(need.Program(t, "qemu-system-x86_64"), args...)}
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

func (v *vm) answer() (string, error) {
	must(v.t, v.serial.SetDeadline(time.Now().Add(vmPatience)))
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
	for deadline := time.Now().Add(vmPatience); ; time.Sleep(3 * time.Second) {
		out, err := v.Try(argv...)
		if err == nil && strings.Contains(out, want) {
			return out
		}
		if time.Now().After(deadline) {
			v.t.Fatalf("%q: want %q, got %v and:\n%s", argv, want, err, out)
		}
	}
}

func TestVMKeepsItsKeysOnAnNVMeDiskUnderARealKubelet(t *testing.T) {
	need.Root(t)
	image, disks := buildImage(t), t.TempDir()
	volume, decoy := filepath.Join(disks, volumeSerial), filepath.Join(disks, "vol0fedcba9876543210")
	run(t, "truncate", "--size=1G", volume, decoy)
	awaitPod := func(v *vm) {
		v.await("", "systemctl", "start", "kubelet")
		v.await(`"phase":"Running"`, "curl", "--silent", "127.0.0.1:10255/pods")
	}

	t.Log("first boot")
	v := bootVM(t, image, volume, decoy)
	awaitPod(v)
	members := voters(t, v, "a")
	writeKeys(t, v)
	v.await("voting", "systemctl", "show", "--property=StatusText", "etcdboot")
	// From now on the volume is there before the agent is.
	v.await("", "sh", "-ec", `systemctl disable etcdboot; echo "UUID=$(findmnt -no UUID $0) $0 auto nofail,x-systemd.device-timeout=0" >>/etc/fstab`, mountPoint)
	v.powerOff()

	t.Log("with its disk and no agent, the kubelet starts no etcd; it does once the agent has come")
	v = bootVM(t, image, volume, decoy)
	v.await("", "test", "-d", mountPoint+"/data/member/wal")
	v.await("", "systemctl", "start", "kubelet")
	v.await("", "sh", "-c", "pgrep --exact etcd || journalctl --boot --unit=kubelet --grep='hostPath type check failed.*etcdboot-permits'")
	if out, err := v.Try("pgrep", "--list-full", "--exact", "etcd"); err == nil {
		t.Fatalf("etcd runs: %s", out)
	}
	v.await("", "systemctl", "enable", "--now", "etcdboot")
	v.await("voting", "systemctl", "show", "--property=StatusText", "etcdboot")
	expectVoters(t, v, members)
	etcd := v.await("", "pgrep", "--exact", "etcd")
	v.await("", "systemctl", "restart", "etcdboot", "kubelet")
	v.await("voting", "systemctl", "show", "--property=StatusText", "etcdboot")
	awaitPod(v)
	if now := v.await("", "pgrep", "--exact", "etcd"); now != etcd {
		t.Errorf("etcd was process %s, and after a restart of the agent and the kubelet is %s", etcd, now)
	}
	v.await("", "sed", "-i", "$d", "/etc/fstab")
	v.powerOff()

	t.Log("without its disk, the kubelet has the manifest and starts no etcd")
	v = bootVM(t, image, decoy)
	v.await("", "systemctl", "start", "kubelet")
	v.await(volumeSerial, "systemctl", "show", "--property=StatusText", "etcdboot")
	v.await("", "journalctl", "--boot", "--unit=kubelet", "--grep=hostPath type check failed")
	if out, err := v.Try("pgrep", "--list-full", "--exact", "etcd"); err == nil {
		t.Errorf("etcd runs: %s", out)
	}
	if out := v.await("", "find", mountPoint, "-mindepth", "1"); out != "" {
		t.Errorf("the root disk holds:\n%s", out)
	}
	v.cutPower()

	t.Log("with the disks in the other order, it is the same member with the same keys")
	v = bootVM(t, image, decoy, volume)
	awaitPod(v)
	expectVoters(t, v, members)
	expectKeys(t, v)
	run(t, "cmp", "--bytes=1048576", decoy, "/dev/zero")
}
