package host

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Enter builds a container's root in a new mount namespace, and becomes its first process.
func Enter(arguments []string) error {
	const shimsPipe = 3
	unix.CloseOnExec(shimsPipe)
	var c container
	if err := readJSON(containerFile(arguments[0]), &c); err != nil {
		return err
	}
	trees, err := cloneAll(c.Mounts)
	if err != nil {
		return err
	}
	layers := filepath.Join(podDir(c.Pod), "layers")
	if err := mountNew("tmpfs", layers); err != nil {
		return err
	}
	root, upper, work := layers+"/root", layers+"/upper", layers+"/work"
	if err := errors.Join(os.Mkdir(root, 0o755), os.Mkdir(upper, 0o755), os.Mkdir(work, 0o755),
		unix.Mount("overlay", root, "overlay", 0, "lowerdir="+ImageDir(c.Image)+",upperdir="+upper+",workdir="+work)); err != nil {
		return fmt.Errorf("mount the image: %w", err)
	}
	if err := errors.Join(mountNew("proc", root+"/proc"), mountNew("tmpfs", root+"/dev"), fillDev(root+"/dev")); err != nil {
		return err
	}
	if c.Privileged {
		if err := copyDisks(root + "/dev"); err != nil {
			return err
		}
	}
	if err := attachAll(root, trees); err != nil {
		return err
	}
	if err := pivot(root); err != nil {
		return err
	}
	return become(c.Argv, c.Env)
}

// copyDisks gives a container the disks that the machine has now. It never sees later ones, nor udev's links.
func copyDisks(dev string) error {
	entries, err := os.ReadDir("/dev")
	for _, entry := range entries {
		var stat unix.Stat_t
		if unix.Lstat("/dev/"+entry.Name(), &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFBLK {
			err = errors.Join(err, unix.Mknod(filepath.Join(dev, entry.Name()), stat.Mode, int(stat.Rdev)))
		}
	}
	return err
}

// Exec takes a pod and a command, and becomes that command among the mounts of the pod's container.
func Exec(arguments []string) error {
	pod := arguments[0]
	var c container
	pid, err := os.ReadFile(PIDFile(pod))
	if err := errors.Join(err, readJSON(containerFile(pod), &c)); err != nil {
		return fmt.Errorf("%s has no running container: %w", pod, err)
	}
	if err := JoinMounts("/proc/" + string(pid) + "/ns/mnt"); err != nil {
		return err
	}
	return become(arguments[1:], c.Env)
}

// JoinMounts moves the calling thread, which must be locked, into a mount namespace.
func JoinMounts(file string) error {
	namespace, err := os.Open(file)
	if err != nil {
		return err
	}
	return errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS), namespace.Close())
}

func become(argv, env []string) error {
	for _, variable := range env {
		if dirs, is := strings.CutPrefix(variable, "PATH="); is {
			_ = os.Setenv("PATH", dirs)
		}
	}
	program, err := exec.LookPath(argv[0])
	if err != nil {
		return err
	}
	return fmt.Errorf("exec %s: %w", program, unix.Exec(program, argv, env))
}
