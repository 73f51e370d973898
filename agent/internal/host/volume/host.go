package volume

import (
	"errors"
	"io/fs"
	"maps"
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

// Fstab returns the mount points in the host's /etc/fstab, each with whether the host mounts it by itself.
func Fstab(root hostfs.Root) (automatic map[string]bool, err error) {
	data, err := os.ReadFile(root.Path("/etc/fstab"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	automatic = map[string]bool{}
	for line := range strings.Lines(string(data)) {
		fields := append(strings.Fields(line), "", "", "", "")
		point, options := path.Clean(fstabEscapes.Replace(fields[1])), strings.Split(fields[3], ",")
		if !strings.HasPrefix(fields[0], "#") && path.IsAbs(point) {
			automatic[point] = automatic[point] || !slices.Contains(options, "noauto") || slices.Contains(options, "x-systemd.automount")
		}
	}
	return automatic, err
}

// FstabAbove returns the mount points, other than the root, that the host mounts by itself at or above a host path.
func FstabAbove(root hostfs.Root, hostPath string) (points []string, err error) {
	automatic, err := Fstab(root)
	target, top := realPath(root.Path(hostPath))+"/", realPath(root.Path("/"))
	return slices.DeleteFunc(slices.Sorted(maps.Keys(automatic)), func(point string) bool {
		// Paths are only compared, so that no other filesystem is touched, which might hang.
		above := strings.HasPrefix(hostPath+"/", point+"/") || strings.HasPrefix(target, filepath.Join(top, point)+"/")
		return !above || !automatic[point] || point == "/"
	}), err
}
