package volume

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// Half a filesystem looks like a damaged one, which is never formatted. So a mark is put on the
// device before mkfs, and taken off before the first mount. It is on the device itself so that it
// cannot outlive it, nor be lost with the machine. It holds the UUID that the filesystem is to get.
const (
	markPrefix = "etcdboot format in progress, version 1, uuid "
	markSize   = 512
	// markFromEnd is past what mkfs writes, and before the tail that it zeroes.
	markFromEnd = 512 * kib
)

func markOffset(size int64) int64 { return size - size%blockSize - markFromEnd }

// readMark returns the UUID in a device's format mark, or "".
func readMark(device io.ReaderAt, size int64) (string, error) {
	if size < minimumSize {
		return "", nil
	}
	sector := make([]byte, markSize)
	if _, err := device.ReadAt(sector, markOffset(size)); err != nil {
		return "", err
	}
	if id, ok := bytes.CutPrefix(sector, []byte(markPrefix)); ok {
		return unix.ByteSliceToString(id), nil
	}
	return "", nil
}

// writeMark replaces the mark's sector with text, padded with zeros.
func writeMark(d device, text string) error {
	file, size, err := d.open(os.O_WRONLY | unix.O_EXCL)
	if err != nil {
		return err
	}
	sector := make([]byte, markSize)
	copy(sector, text)
	_, err = file.WriteAt(sector, markOffset(size))
	return errors.Join(err, file.Sync(), file.Close())
}

// formatWasInterrupted reports whether the device holds only what an unfinished mkfs of ours wrote.
func formatWasInterrupted(device io.ReaderAt, size int64, tags map[string]string) (bool, error) {
	id, err := readMark(device, size)
	if err != nil || id == "" || tags["PTTYPE"] != "" {
		return false, err
	}
	// mkfs.ext4 writes its superblock last. mkfs.xfs writes it first, and clears sb_inprogress last.
	if tags["TYPE"] != "xfs" || tags["UUID"] != id {
		return tags["TYPE"] == "", nil
	}
	const inProgressOffset = 126
	var inProgress [1]byte
	_, err = device.ReadAt(inProgress[:], inProgressOffset)
	return inProgress[0] != 0, err
}

func format(ctx context.Context, root hostfs.Root, d device, filesystem config.Filesystem) error {
	id := uuid.NewString()
	if err := writeMark(d, markPrefix+id); err != nil {
		return fmt.Errorf("prepare to format %s: %w", d.hostPath, err)
	}
	crashpoint.Pass("marking the volume as being formatted")
	// Neither may discard the device, which would take the mark with it.
	// ext4's reserve for root lets the agent write its records when etcd has filled the rest.
	args := []string{"-q", "-F", "-m", "1", "-U", id, "-E", "nodiscard"}
	if filesystem == config.XFS {
		args = []string{"-q", "-f", "-K", "-m", "uuid=" + id}
	}
	if err := mustRunTool(ctx, root, "mkfs."+string(filesystem), d.target(), args...); err != nil {
		return fmt.Errorf("format %s: %w", d.hostPath, err)
	}
	if err := hostfs.Sync(d.node); err != nil {
		return fmt.Errorf("format %s: %w", d.hostPath, err)
	}
	crashpoint.Pass("formatting the volume")
	return nil
}

// clearFormatMark takes the mark off a finished filesystem. One that is still there lies in a block that was never used.
func clearFormatMark(d device) error {
	file, size, err := d.open(os.O_RDONLY)
	if err != nil {
		return err
	}
	id, err := readMark(file, size)
	_ = file.Close()
	if err == nil && id != "" {
		err = writeMark(d, "")
	}
	if err != nil {
		return fmt.Errorf("finish formatting %s: %w", d.hostPath, err)
	}
	return nil
}

// check repairs what can be repaired without asking. XFS does the same for itself when it is mounted.
func check(ctx context.Context, root hostfs.Root, d device, filesystem string, log *slog.Logger) error {
	const uncorrected = 4
	if !isExt(filesystem) {
		return nil
	}
	r, err := runTool(ctx, root, "e2fsck", d.target(), "-p")
	switch {
	case errors.Is(err, errNoTool):
		log.Warn("mounting the volume unchecked", "device", d.hostPath, "error", err)
	case err != nil:
		return err
	case r.code >= uncorrected:
		return fmt.Errorf("the filesystem on %s needs repair: %w; run 'e2fsck -f %[1]s'", d.hostPath, r.failure())
	case r.code != 0:
		log.Warn("repaired the filesystem", "device", d.hostPath, "report", r.failure())
	}
	return nil
}

// grownTo remembers each device's size when its filesystem was last grown, so that a turn of the loop runs no program.
var grownTo sync.Map

func grow(ctx context.Context, root hostfs.Root, d device, mountPoint string, log *slog.Logger) error {
	type volumeKey struct {
		device number
		fsid   unix.Fsid
	}
	file, size, err := d.open(os.O_RDONLY)
	if err != nil {
		// An agent that may not open the device was handed a mounted volume, and leaves its size to its owner.
		log.Debug("not growing the filesystem", "error", err)
		return nil
	}
	_ = file.Close()
	var before, after unix.Statfs_t
	if err := unix.Statfs(root.Path(mountPoint), &before); err != nil {
		return err
	}
	if last, _ := grownTo.Swap(volumeKey{d.number, before.Fsid}, size); last == size {
		return nil
	}
	switch before.Type {
	case unix.EXT4_SUPER_MAGIC:
		err = mustRunTool(ctx, root, "resize2fs", d.target())
	case unix.XFS_SUPER_MAGIC:
		err = mustRunTool(ctx, root, "xfs_growfs", target{root.Path(mountPoint), mountPoint}, "-d")
	}
	if err == nil && unix.Statfs(root.Path(mountPoint), &after) == nil && after.Blocks > before.Blocks {
		log.Info("grew the filesystem to fill its device", "device", d.hostPath, "bytes", size)
	}
	return err
}
