package volume

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// MountPointOf returns the host path at which the filesystem is mounted that holds a host path, or would hold it.
func MountPointOf(root hostfs.Root, hostPath string) (string, error) {
	table, err := readMounts(root, hostPath)
	if err != nil || table.parent == nil {
		return "/", err
	}
	below, err := filepath.Rel(realPath(root.Path("/")), table.parent.Mountpoint)
	if err != nil || !filepath.IsLocal(below) {
		return "/", err
	}
	return path.Join("/", below), nil
}

// IsMounted reports whether anything is mounted at a host path.
func IsMounted(root hostfs.Root, mountPoint string) (bool, error) {
	if mountPoint == "/" {
		return true, nil
	}
	table, err := readMounts(root, mountPoint)
	return table.top != nil, err
}

// fstabEscapes are those of getmntent(3).
var fstabEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\134`, `\`, `\\`, `\`)

// FstabAbove returns the mount points, other than the root, that the host mounts by itself at or above a host path.
func FstabAbove(root hostfs.Root, hostPath string) (points []string, err error) {
	data, err := os.ReadFile(root.Path("/etc/fstab"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	target := realPath(root.Path(hostPath)) + "/"
	for line := range strings.Lines(string(data)) {
		fields := append(strings.Fields(line), "", "", "", "")
		point, options := path.Clean(fstabEscapes.Replace(fields[1])), strings.Split(fields[3], ",")
		byHand := slices.Contains(options, "noauto") && !slices.Contains(options, "x-systemd.automount")
		if strings.HasPrefix(fields[0], "#") || !path.IsAbs(point) || point == "/" || byHand {
			continue
		}
		// The plain path comes first, so that no other filesystem is touched, which might hang.
		if strings.HasPrefix(hostPath+"/", point+"/") || strings.HasPrefix(target, filepath.Join(realPath(root.Path("/")), point)+"/") {
			points = append(points, point)
		}
	}
	return points, err
}
