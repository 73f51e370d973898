package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// mounts is the mount table, as it bears on one mount point.
type mounts struct {
	root hostfs.Root
	// hostPath is the mount point as configured; path is where this process finds it, with no symbolic links.
	hostPath, path string
	// top is what is visible at the mount point, or nil if nothing is mounted there.
	top *mountinfo.Info
	// parent is the mount in which the mount point lies.
	parent *mountinfo.Info
	// host is the host's table, if etcd may run in that namespace and it is not this process's.
	host []*mountinfo.Info
}

func readMounts(root hostfs.Root, mountPoint string) (mounts, error) {
	m := mounts{root: root, hostPath: mountPoint, path: realPath(root.Path(mountPoint))}
	own, err := mountinfo.GetMounts(nil)
	if err != nil {
		return m, fmt.Errorf("read the mount table: %w", err)
	}
	if m.parent = containing(own, m.path); m.parent != nil && m.parent.Mountpoint == m.path {
		m.top = m.parent
	}
	m.host = hostMounts(root, own)
	return m, nil
}

// realPath resolves the symbolic links in as much of a path as exists.
func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(realPath(parent), filepath.Base(path))
	}
	return path
}

// containing returns the mount that a path leads into. It walks down from the root as the
// kernel does, because the table also lists mounts that later ones have covered.
func containing(table []*mountinfo.Info, path string) *mountinfo.Info {
	onPath := slices.DeleteFunc(slices.Clone(table), func(m *mountinfo.Info) bool {
		return m.Mountpoint != "/" && !strings.HasPrefix(path+"/", m.Mountpoint+"/")
	})
	ids := map[int]bool{}
	for _, m := range onPath {
		ids[m.ID] = true
	}
	var current *mountinfo.Info
	for {
		var next *mountinfo.Info
		for _, m := range onPath {
			isTop := !ids[m.Parent] || m.Parent == m.ID
			follows := current == nil && isTop || current != nil && !isTop && m.Parent == current.ID
			if follows && (next == nil || len(m.Mountpoint) <= len(next.Mountpoint)) {
				next = m
			}
		}
		if next == nil {
			return current
		}
		current = next
	}
}

// hostMounts returns the table of the host's first process, if the host has a systemd
// or a kubelet to run etcd, and this process is in another mount namespace.
func hostMounts(root hostfs.Root, own []*mountinfo.Info) []*mountinfo.Info {
	exists := func(hostPath string) bool {
		_, err := os.Stat(root.Path(hostPath))
		return err == nil
	}
	if !exists("/run/systemd/system") && !exists("/var/lib/kubelet") {
		return nil
	}
	file, err := os.Open(root.Path("/proc/1/mountinfo"))
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	host, err := mountinfo.GetMountsFromReader(file, nil)
	// A mount's ID is unique across namespaces.
	if err != nil || len(host) == 0 || slices.ContainsFunc(own, func(m *mountinfo.Info) bool { return m.ID == host[0].ID }) {
		return nil
	}
	return host
}

// holds reports whether d is what is mounted at the mount point.
func (m mounts) holds(d device) bool { return m.top != nil && m.isOf(m.top, d) }

func (m mounts) isOf(mount *mountinfo.Info, d device) bool {
	if mount.Major != 0 {
		return makeNumber(mount.Major, mount.Minor) == d.number
	}
	// btrfs gives its mounts numbers of their own.
	n, err := numberOf(m.root.Path(mount.Source))
	return mount.FSType == "btrfs" && err == nil && n == d.number
}

// checkMounted accepts what is mounted at the mount point, or says why not.
func (m mounts) checkMounted(d device) error {
	if !m.holds(d) {
		return fmt.Errorf("%s has %s (%s, %d:%d) mounted, expected %s; correct the volume's configuration, or run 'umount %[1]s'",
			m.hostPath, m.top.Source, m.top.FSType, m.top.Major, m.top.Minor, d)
	}
	if slices.Contains(strings.Split(m.top.Options+","+m.top.VFSOptions, ","), "ro") {
		return fmt.Errorf("%s is mounted read-only at %s; see 'dmesg' for a disk error, then run 'umount %[2]s' to have it checked and mounted again", d, m.hostPath)
	}
	if m.host == nil {
		return nil
	}
	onHost := filepath.Join("/", strings.TrimPrefix(m.path, realPath(m.root.Path("/"))))
	if mount := containing(m.host, onHost); mount == nil || mount.Mountpoint != onHost || !m.isOf(mount, d) {
		return fmt.Errorf("%s is mounted at %s for the agent but not for the host, where etcd runs; %s", d, m.hostPath, m.propagationAdvice())
	}
	return nil
}

// checkMountable says why d must not be mounted at the empty mount point, if so.
func (m mounts) checkMountable(d device) error {
	var stat unix.Stat_t
	if unix.Stat(m.root.Path("/"), &stat) == nil && number(stat.Dev) == d.number {
		return fmt.Errorf("%s holds the root filesystem, expected a data volume; select another device, or remove volume from the configuration", d)
	}
	if m.host != nil && m.parent != nil && !m.sharedWithHost() && !inPod(m.root) {
		return fmt.Errorf("a mount at %s would not reach the host, where etcd runs; %s", m.hostPath, m.propagationAdvice())
	}
	return checkHidesNothing(d, m.path, m.hostPath)
}

func checkHidesNothing(d device, path, hostPath string) error {
	wal, err := findWAL(path)
	if err != nil {
		return fmt.Errorf("cannot tell whether a mount at %s would hide etcd data: %w", hostPath, err)
	}
	if wal != "" {
		return fmt.Errorf("mounting %s at %s would hide the etcd data in %s, which is not on the volume; stop etcd, and move that data onto the volume or out of the way",
			d.hostPath, hostPath, filepath.Join(hostPath, filepath.Dir(wal)))
	}
	return nil
}

// sharedWithHost reports whether the mount point lies in a mount that is in one peer group with one of the host's.
func (m mounts) sharedWithHost() bool {
	for group := range strings.FieldsSeq(m.parent.Optional) {
		inGroup := func(h *mountinfo.Info) bool { return slices.Contains(strings.Fields(h.Optional), group) }
		if strings.HasPrefix(group, "shared:") && slices.ContainsFunc(m.host, inGroup) {
			return true
		}
	}
	return false
}

func (m mounts) propagationAdvice() string {
	if m.root.IsHost() {
		return "remove the settings that give the agent a mount namespace (PrivateTmp, ProtectSystem and the like) from 'systemctl cat etcdboot'"
	}
	return fmt.Sprintf("give the container the host's / with shared propagation: '-v /:%s:rshared', or mountPropagation: Bidirectional", m.root)
}

// findWAL returns the relative path of a directory under dir that holds an etcd log, or "".
func findWAL(dir string) (found string, err error) {
	// The deepest known layout is protokube's var/etcd/data/member/wal/*.wal.
	const maxDepth = 8
	err = fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		case entry.IsDir() && strings.Count(path, "/") >= maxDepth:
			return fs.SkipDir
		case strings.HasSuffix(path, ".wal") && filepath.Base(filepath.Dir(path)) == "wal":
			found = filepath.Dir(path)
			return fs.SkipAll
		}
		return nil
	})
	return found, err
}
