// Package volume finds a cluster's block device, formats it only if it is shown to hold
// nothing, and checks, mounts and grows it. Devices are compared by major:minor, never by name.
package volume

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// State is what is known of a volume.
type State struct {
	// Mounted is true when the device is at its mount point, writable, wherever etcd runs.
	Mounted bool
	// Blank is true when the device is not mounted and was shown to hold nothing.
	Blank bool
	// Device is the device's host path on this boot.
	Device string
	// Serial is the serial number or WWN, which is the same on every boot and machine; "" if there is none.
	Serial string
	// UUID is that of a filesystem that was found unmounted.
	UUID string
	// JustMounted is true if this very call has mounted the device.
	JustMounted bool
}

// survey is everything that is found out before anything is changed.
type survey struct {
	device  device
	mounted bool
	content content
}

func (s survey) state() State {
	return State{Mounted: s.mounted, Blank: s.content.blank, Device: s.device.hostPath, Serial: s.device.identity(), UUID: s.content.uuid}
}

// Inspect reports on a volume and changes nothing. It returns the error that would stop Ensure,
// as far as that can be foreseen. It runs no other program when the volume is mounted.
func Inspect(ctx context.Context, root hostfs.Root, v config.Volume) (State, error) {
	s, err := look(ctx, root, v)
	return s.state(), err
}

// Ensure makes one attempt to bring a volume to its mount point. It may be killed at any step.
func Ensure(ctx context.Context, root hostfs.Root, v config.Volume, log *slog.Logger) (State, error) {
	s, err := look(ctx, root, v)
	if err != nil {
		return s.state(), err
	}
	wasMounted := s.mounted
	if !wasMounted {
		if err := s.bringUp(ctx, root, v, log); err != nil {
			return s.state(), err
		}
	}
	// A volume that stays small still serves.
	if err := grow(ctx, root, s.device, v.MountPoint, log); err != nil {
		log.Warn("could not grow the filesystem to fill its device", "device", s.device.hostPath, "error", err)
	}
	state := s.state()
	state.JustMounted = !wasMounted
	return state, nil
}

// UUID reads that of a volume's filesystem, which tells it from others whatever selects it.
func UUID(ctx context.Context, root hostfs.Root, v config.Volume) (string, error) {
	s, err := look(ctx, root, v)
	if err != nil {
		return "", err
	}
	tags, err := signatures(ctx, root, s.device)
	return tags["UUID"], err
}

func look(ctx context.Context, root hostfs.Root, v config.Volume) (s survey, err error) {
	table, err := readMounts(root, v.MountPoint)
	if err != nil {
		return s, err
	}
	if s.device, err = find(ctx, root, v, table); err != nil {
		return s, err
	}
	if table.top != nil {
		err = table.checkMounted(s.device)
		s.mounted = err == nil
		return s, err
	}
	if err := table.checkMountable(s.device); err != nil {
		return s, err
	}
	s.content, err = probe(ctx, root, s.device)
	return s, err
}

func (s *survey) bringUp(ctx context.Context, root hostfs.Root, v config.Volume, log *slog.Logger) error {
	if s.content.blank {
		filesystem := v.Filesystem
		if filesystem == "" {
			filesystem = config.Ext4
		}
		log.Info("formatting a blank device", "device", s.device.hostPath, "filesystem", filesystem)
		if err := format(ctx, root, s.device, filesystem); err != nil {
			return err
		}
		s.content = content{filesystem: string(filesystem)}
	}
	// A device in use is mounted somewhere else, and so cannot be checked; or else mount refuses it below.
	if !s.device.busy() {
		if err := clearFormatMark(s.device); err != nil {
			return err
		}
		if err := check(ctx, root, s.device, s.content.filesystem, log); err != nil {
			return err
		}
	}
	if err := mount(root, s.device, s.content.filesystem, v); err != nil {
		return fmt.Errorf("mount %s (%s) at %s: %w", s.device.hostPath, s.content.filesystem, v.MountPoint, err)
	}
	s.mounted = true
	log.Info("mounted the volume", "device", s.device.hostPath, "mountPoint", v.MountPoint)
	return nil
}
