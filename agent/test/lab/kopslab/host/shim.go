package host

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Shim runs a pod's container. SIGTERM goes to its first process alone. When that has ended, or
// the grace has, all the others are killed. It finds them as their reaper, where a real runtime has a cgroup.
func Shim(arguments []string) error {
	pod := arguments[0]
	var c container
	if err := errors.Join(readJSON(containerFile(pod), &c), unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)); err != nil {
		return err
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGQUIT)
	events := log.New(os.Stdout, "KUBELET ", log.Ltime)
	events.Printf("starting %s of %s", c.Argv[0], c.Image)
	first, err := startFirst(c)
	if err != nil {
		return err
	}
	defer func() {
		killDescendants()
		_ = errors.Join(os.Remove(PIDFile(pod)), os.Remove(ShimPIDFile(pod)))
	}()
	if err := errors.Join(writePID(ShimPIDFile(pod), os.Getpid()), writePID(PIDFile(pod), first.Pid)); err != nil {
		return err
	}
	ended := make(chan unix.WaitStatus)
	go func() {
		for {
			var status unix.WaitStatus
			if pid, _ := unix.Wait4(-1, &status, 0, nil); pid == first.Pid {
				ended <- status
				return
			}
		}
	}()
	var overdue <-chan time.Time
	for {
		select {
		case received := <-signals:
			if received == syscall.SIGQUIT {
				overdue = time.After(0)
			} else if overdue == nil {
				events.Print("stopping the container")
				_, overdue = first.Signal(syscall.SIGTERM), time.After(c.Grace)
			}
		case <-overdue:
			events.Print("killing the container")
			_ = first.Kill()
		case status := <-ended:
			if status.ExitStatus() != 0 {
				return fmt.Errorf("the container exited %d", status.ExitStatus())
			}
			return nil
		}
	}
}

// startFirst returns once the container's own program has taken the place of Enter.
func startFirst(c container) (*os.Process, error) {
	executed, pending, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(Helper, "enter", c.Pod)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdout, os.Stderr, []*os.File{pending}
	// Go makes every mount private when it unshares the mount namespace.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Setsid: true}
	if !c.HostPID {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID
	}
	if err := errors.Join(cmd.Start(), pending.Close()); err != nil {
		return nil, err
	}
	_, err = io.Copy(io.Discard, executed)
	return cmd.Process, errors.Join(err, executed.Close())
}

// killDescendants kills this process's children, and theirs as it inherits them.
func killDescendants() {
	for {
		processes, _ := procfs.AllProcs()
		for _, p := range processes {
			if stat, err := p.Stat(); err == nil && stat.PPID == os.Getpid() {
				_ = unix.Kill(p.PID, unix.SIGKILL)
			}
		}
		if _, err := unix.Wait4(-1, nil, unix.WNOHANG, nil); errors.Is(err, unix.ECHILD) {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}
