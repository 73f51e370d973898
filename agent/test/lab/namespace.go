package lab

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// within runs work on a throwaway thread inside the namespaces; nil ones are ignored.
// Sockets and processes that work creates stay in them.
func within(work func() error, namespaces ...*os.File) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot be thrown away. While it is held here, another is picked.
			defer runtime.UnlockOSThread()
			result <- within(work, namespaces...)
			return
		}
		for _, namespace := range namespaces {
			if err := enter(namespace); err != nil {
				result <- err
				return
			}
		}
		result <- work()
	}()
	return <-result
}

func enter(namespace *os.File) error {
	if namespace == nil {
		return nil
	}
	// A thread that shares its working directory may not change mount namespace.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Setns(int(namespace.Fd()), 0); err != nil {
		return fmt.Errorf("enter %s: %w", namespace.Name(), err)
	}
	return nil
}

// newNetwork returns a network namespace that lives as long as the file is open.
func newNetwork() (namespace *os.File, err error) {
	err = within(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make a network namespace: %w", err)
		}
		namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	return namespace, err
}

// startTethered starts a process that the kernel kills if the test process dies. The signal is
// sent when the starting thread ends, so that thread is held until wait has returned.
func startTethered(cmd *exec.Cmd, wait func()) error {
	cmd.SysProcAttr = &unix.SysProcAttr{Pdeathsig: unix.SIGKILL}
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			wait()
		}
	}()
	return <-started
}

// runWithin runs a helper program to its end and returns its output.
func runWithin(cmd *exec.Cmd, namespaces ...*os.File) (string, error) {
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	err := within(cmd.Start, namespaces...)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &out)
	}
	return strings.TrimSpace(out.String()), nil
}
