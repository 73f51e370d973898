package host

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// borrowed is what a machine sees of the test's host, read-only. /usr/local is its own.
var borrowed = []string{"/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share"}

// memoryDevices are the minor numbers of Linux's major 1.
var memoryDevices = map[string]uint32{"null": 3, "zero": 5, "full": 7, "random": 8, "urandom": 9}

// Init is process 1, as lab.Options.Init describes it.
func Init(arguments []string) error {
	if os.Getpid() != 1 || len(arguments) != 2 {
		return errors.New("only the lab starts this, in new namespaces")
	}
	if err := boot(arguments[0], arguments[1]); err != nil {
		return err
	}
	log, err := openLog("kubelet")
	if err != nil {
		return err
	}
	kubelet := exec.Command(Helper, "kubelet")
	kubelet.Stdout, kubelet.Stderr = log, log
	if err := kubelet.Start(); err != nil {
		return err
	}
	go func() {
		for {
			if _, err := unix.Wait4(-1, nil, 0, nil); err != nil {
				time.Sleep(100 * time.Millisecond)
			}
		}
	}()
	fmt.Println("ready")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func boot(root, shared string) error {
	if err := unix.Mount(root, root, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount the root disk: %w", err)
	}
	mounts := []mount{{Source: shared, Target: SharedDir}}
	for _, dir := range borrowed {
		if target, err := os.Readlink(dir); err == nil {
			if err := link(target, filepath.Join(root, dir)); err != nil {
				return err
			}
		} else if _, err := os.Stat(dir); err == nil {
			mounts = append(mounts, mount{Source: dir, Target: dir, ReadOnly: true})
		}
	}
	trees, err := cloneAll(mounts)
	if err != nil {
		return err
	}
	if err := errors.Join(attachAll(root, trees), mountNew("proc", root+"/proc"), mountNew("tmpfs", root+"/run")); err != nil {
		return err
	}
	if err := pivot(root); err != nil {
		return err
	}
	name, err := os.ReadFile("/etc/hostname")
	err = errors.Join(err, unix.Sethostname([]byte(strings.TrimSpace(string(name)))), fillDev("/dev"), link("/proc/self/mounts", "/etc/mtab"))
	for _, dir := range []string{"/run/systemd/system", runDir, "/sys/block", "/var/lib/kubelet", ManifestDir, LogDir, "/mnt", "/tmp", "/var/tmp"} {
		err = errors.Join(err, os.MkdirAll(dir, 0o755))
	}
	// As under systemd. The test's host was cut off before, so nothing spreads to it.
	return errors.Join(err, link("/run", "/var/run"), unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))
}

// fillDev makes what every /dev has.
func fillDev(dir string) error {
	err := os.MkdirAll(dir+"/shm", 0o755)
	for name, minor := range memoryDevices {
		node := filepath.Join(dir, name)
		err = errors.Join(err, os.RemoveAll(node), unix.Mknod(node, unix.S_IFCHR, int(unix.Mkdev(1, minor))), os.Chmod(node, 0o666))
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		err = errors.Join(err, link("/proc/self/fd"+target, filepath.Join(dir, name)))
	}
	return err
}

func link(target, name string) error {
	if err := os.Symlink(target, name); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

func openLog(name string) (*os.File, error) {
	return os.OpenFile(filepath.Join(LogDir, name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
}
