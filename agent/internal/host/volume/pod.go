package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// HostNamespace exists in a pod that has the host's /dev and no mount propagation, and leads to the host's mount namespace.
// There the filesystem tools are the host's, and a volume is mounted twice at one path: on the host, and then in the pod.
const HostNamespace = hostfs.RunDir + "/host-mounts"

func inPod(root hostfs.Root) bool {
	_, err := os.Lstat(root.Entry(HostNamespace))
	return !errors.Is(err, fs.ErrNotExist)
}

// onHost does work in the host's mount namespace if this is such a pod, and else right here. Programs that it starts stay there.
func onHost(root hostfs.Root, work func() error) error {
	if !inPod(root) {
		return work()
	}
	namespace, err := os.Open(root.Entry(HostNamespace))
	if err != nil {
		return fmt.Errorf("cannot reach the host's mounts: %w; the pod must be privileged", err)
	}
	defer func() { _ = namespace.Close() }()
	return inNamespace(namespace, work)
}

// inNamespace uses a thread that ends with the work.
func inNamespace(namespace *os.File, work func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// /proc/self, and so 'kubectl exec', goes by the main thread. While it is held here, another is picked.
			defer runtime.UnlockOSThread()
			result <- inNamespace(namespace, work)
		} else if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS)); err != nil {
			result <- fmt.Errorf("cannot enter the host's mount namespace: %w; the pod must be privileged", err)
		} else {
			result <- work()
		}
	}()
	return <-result
}

// mountOnHost is the first of a pod's two mounts. That of an earlier pod is used as it is.
func mountOnHost(root hostfs.Root, d device, mountPoint string, mountAt func(path string) error) error {
	return onHost(root, func() error {
		var at, above unix.Stat_t
		if unix.Stat(mountPoint, &at) == nil && unix.Stat(mountPoint+"/..", &above) == nil && at.Dev != above.Dev {
			if number(at.Dev) != d.number {
				return fmt.Errorf("the host has another device mounted there; run 'umount %s'", mountPoint)
			}
			return nil
		}
		if err := checkHidesNothing(d, mountPoint, mountPoint); err != nil {
			return err
		}
		return mountAt(mountPoint)
	})
}
