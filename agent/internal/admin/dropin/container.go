package dropin

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/volume"
)

// HostRoot is where kops's pod has the host's "/".
const HostRoot hostfs.Root = "/rootfs"

func exists(root hostfs.Root, hostPath string) bool {
	_, err := os.Stat(root.Path(hostPath))
	return err == nil
}

// Furnish makes the container a machine of its own for one cluster, so that the agent and every command find their files
// at the usual paths. Its /etc/hosts stays the pod's, which is the one that a child etcd reads. No mount reaches the host.
func Furnish(c config.Cluster) error {
	cluster := c.Name
	hostMounts := path.Join(string(HostRoot), "proc/1/ns/mnt")
	theirs, theirsErr := os.Readlink(hostMounts)
	ours, err := os.Readlink("/proc/self/ns/mnt")
	if err = errors.Join(err, theirsErr); err != nil {
		return fmt.Errorf("%w; the drop-in needs kops's pod, which is privileged and has the host's / at %s", err, HostRoot)
	} else if ours == theirs {
		return errors.New("this is the host's mount namespace; the drop-in runs only in kops's pod")
	}
	// /run is the host's, and each cluster's agent needs a lock of its own. A container's /dev lacks disks that are attached later.
	run := hostfs.RunDir + "-kops/" + cluster
	for _, bind := range [][2]string{{run, hostfs.RunDir}, {HostRoot.Path("/dev"), "/dev"}} {
		if err := errors.Join(os.MkdirAll(bind[0], 0o755), os.MkdirAll(bind[1], 0o755)); err != nil {
			return err
		}
		if err := unix.Mount(bind[0], bind[1], "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return fmt.Errorf("mount %s at %s: %w; the pod must be privileged", bind[0], bind[1], err)
		}
	}
	state, logs, settings := HostRoot.Path(hostfs.StateDir+"-kops", cluster), HostRoot.Path("/var/log/etcdboot-kops", cluster), path.Join("/etc/etcdboot/kops", cluster)
	return errors.Join(
		hostfs.MkdirAll(state, 0o755), os.MkdirAll(logs, 0o755),
		link(state, hostfs.StateDir), link(logs, "/var/log/etcdboot"), link(HostRoot.Path(settings), settings), link(settings, "/etc/etcdboot/config.d"),
		link(HostRoot.Path("/etc/machine-id"), "/etc/machine-id"), link(hostMounts, volume.HostNamespace),
	)
}

func link(target, at string) error {
	if err := os.MkdirAll(path.Dir(at), 0o755); err != nil {
		return err
	}
	if err := os.Remove(at); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Symlink(target, at)
}
