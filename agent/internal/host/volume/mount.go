package volume

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const (
	// There is no noexec, because etcd may run from a binary that is kept on the volume.
	defaultFlags = unix.MS_NOATIME | unix.MS_NODEV | unix.MS_NOSUID
	atimeFlags   = unix.MS_NOATIME | unix.MS_RELATIME | unix.MS_STRICTATIME
)

// ErrOptions is wrapped by the error for a mount that other options may allow.
var ErrOptions = errors.New("check volume.mountOptions")

// flagOptions are the options that mount(2) takes as flags. The rest are the filesystem's own.
var flagOptions = map[string]struct{ set, clear uintptr }{
	"noatime":     {unix.MS_NOATIME, atimeFlags},
	"relatime":    {unix.MS_RELATIME, atimeFlags},
	"strictatime": {unix.MS_STRICTATIME, atimeFlags},
	"atime":       {0, atimeFlags},
	"nodiratime":  {unix.MS_NODIRATIME, 0},
	"lazytime":    {unix.MS_LAZYTIME, 0},
	"sync":        {unix.MS_SYNCHRONOUS, 0},
	"async":       {0, unix.MS_SYNCHRONOUS},
	"dirsync":     {unix.MS_DIRSYNC, 0},
	"nodev":       {unix.MS_NODEV, 0},
	"dev":         {0, unix.MS_NODEV},
	"nosuid":      {unix.MS_NOSUID, 0},
	"suid":        {0, unix.MS_NOSUID},
	"noexec":      {unix.MS_NOEXEC, 0},
	"exec":        {0, unix.MS_NOEXEC},
}

// fstabOptions mean nothing to the kernel, but are often copied from /etc/fstab.
var fstabOptions = []string{"", "defaults", "rw", "auto", "noauto", "nofail", "nouser", "_netdev"}

func parseOptions(options []string) (flags uintptr, data string, err error) {
	flags = defaultFlags
	var own []string
	for option := range strings.SplitSeq(strings.Join(options, ","), ",") {
		if option == "ro" {
			return 0, "", fmt.Errorf("etcd must write, so remove ro; %w", ErrOptions)
		}
		if f, ok := flagOptions[option]; ok {
			flags = flags&^f.clear | f.set
		} else if !slices.Contains(fstabOptions, option) && !strings.HasPrefix(option, "x-") {
			own = append(own, option)
		}
	}
	return flags, strings.Join(own, ","), nil
}

func mount(root hostfs.Root, d device, filesystem string, v config.Volume) error {
	flags, data, err := parseOptions(v.MountOptions)
	if err != nil {
		return err
	}
	at := func(path string) error { return mountAt(path, d, filesystem, flags, data) }
	if inPod(root) {
		if err := mountOnHost(root, d, v.MountPoint, at); err != nil {
			return err
		}
	}
	if err := at(root.Path(v.MountPoint)); err != nil {
		return err
	}
	table, err := readMounts(root, v.MountPoint)
	if err != nil {
		return err
	}
	if table.top == nil {
		return errors.New("it was unmounted again at once; see 'journalctl -b' for a mount unit that wants another device there")
	}
	return table.checkMounted(d)
}

func mountAt(path string, d device, filesystem string, flags uintptr, data string) error {
	if err := hostfs.MkdirAll(path, 0o755); err != nil {
		return err
	}
	switch err := unix.Mount(d.node, path, filesystem, flags, data); {
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("%w; waiting for the fsck or other program that holds the device; see 'lsblk %s'", err, d.hostPath)
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("%w; run the agent as root, or in a privileged container", err)
	case err != nil:
		return fmt.Errorf("%w; %w, and see 'dmesg' for the kernel's reason", err, ErrOptions)
	}
	crashpoint.Pass("mounting the volume")
	return nil
}
