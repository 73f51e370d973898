package action

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// signature is how a format marks a device. The image has no blkid.
type signature struct {
	name   string
	offset int
	magic  string
}

var (
	// volumeFilesystems are those that the agent mounts. The ext4 driver reads ext2 and ext3 too.
	volumeFilesystems = []signature{{"ext4", 1080, "\x53\xef"}, {"xfs", 0, "XFSB"}}
	// wrappers may have a volume inside. An OS has them on its partitions, but never across a whole disk.
	wrappers = []signature{{"LUKS", 0, "LUKS\xba\xbe"}, {"LVM", 512, "LABELONE"}, {"RAID", 4096, "\xfc\x4e\x2b\xa9"}}
)

// CheckDisk returns an error if a disk or one of its partitions holds a member's volume, or cannot be shown not to.
func CheckDisk(disk string) error {
	info, err := statDevice(disk)
	if err != nil {
		return err
	}
	if _, err := os.Stat(sysfsOf(info) + "/partition"); err == nil {
		return fmt.Errorf("DEST_DISK %s is a partition, which says nothing of the others; give check-disk the whole disk that the image is written to", disk)
	}
	for _, device := range append([]string{disk}, partitionsOf(info)...) {
		found, err := findMember(device, device == disk)
		if errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("%s is in use, so it is unknown whether it holds a member's volume; unmount it, or check that DEST_DISK is the right disk", device)
		} else if err != nil {
			err = fmt.Errorf("cannot tell whether %s holds a member's volume: %w", device, err)
		} else if found != "" {
			err = fmt.Errorf("%s is a member's volume: it holds %q", device, "/"+found)
		}
		if err != nil {
			return fmt.Errorf("%w; the disks' names may have swapped, so give the Hardware's spec.disks the OS disk's /dev/disk link; "+
				"or if nothing on %s matters, run 'wipefs --all %[2]s'", err, device)
		}
	}
	return nil
}

// findMember returns the path of a member's log or record on a device, or "".
func findMember(device string, whole bool) (string, error) {
	head, err := readHead(device)
	if err != nil {
		return "", err
	}
	if wrapper := match(head, wrappers); whole && wrapper != "" {
		return "", fmt.Errorf("the whole disk is %s", wrapper)
	}
	filesystem := match(head, volumeFilesystems)
	if filesystem == "" {
		return "", nil
	}
	mount, err := mountUnattached(device, filesystem)
	if err != nil {
		return "", fmt.Errorf("mount it as %s: %w", filesystem, err)
	}
	defer func() { _ = unix.Close(mount) }()
	dir := fmt.Sprintf("/proc/self/fd/%d", mount)
	// An old OS is what the workflow is there to replace, with whatever it has under /var/lib.
	if holdsSystemd(hostfs.Root(dir)) {
		return "", nil
	}
	var found string
	err = fs.WalkDir(os.DirFS(dir), ".", func(file string, _ fs.DirEntry, err error) error {
		if end := path.Join(path.Base(path.Dir(file)), path.Base(file)); end == "member/wal" || end == "etcdboot/record.json" {
			found = file
			return fs.SkipAll
		}
		return err
	})
	return found, err
}

// readHead pads a smaller device, such as an extended partition, with zeros.
func readHead(device string) ([]byte, error) {
	file, err := os.Open(device)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	head := make([]byte, 8192)
	if _, err := file.ReadAt(head, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return head, nil
}

func match(head []byte, signatures []signature) string {
	for _, s := range signatures {
		if string(head[s.offset:][:len(s.magic)]) == s.magic {
			return s.name
		}
	}
	return ""
}

// mountUnattached returns a read-only mount that has no mount point, and ends when it is closed.
// The kernel still replays a journal, without which a volume that lost power could look empty.
func mountUnattached(device, filesystem string) (int, error) {
	context, err := unix.Fsopen(filesystem, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(context) }()
	if err := errors.Join(unix.FsconfigSetString(context, "source", device), unix.FsconfigSetFlag(context, "ro")); err != nil {
		return 0, err
	}
	if err := unix.FsconfigCreate(context); err != nil {
		return 0, err
	}
	return unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOEXEC)
}
