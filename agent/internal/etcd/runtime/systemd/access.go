package systemd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// Permission bits, as for "others".
const (
	mayRead    fs.FileMode = 4
	mayWrite   fs.FileMode = 2
	mayExecute fs.FileMode = 1
)

// dataDirMode lets the group write, as etcd insists; the sticky bit keeps it from renaming the agent's records.
const dataDirMode = 0o770 | fs.ModeSticky

// access gives etcd's user what the agent made for it, and checks that it can reach the rest.
type access struct {
	root    hostfs.Root
	cluster config.Cluster
	user    account
}

// check says what would keep the user from running a spec, once the agent has handed over what is its own.
func (a access) check(spec etcd.Spec) error {
	a.user.onPaper = true
	return errors.Join(a.reach(spec.DataDir), a.grantFiles(spec))
}

// grantData hands over etcd's own files, and nothing else in the data directory.
func (a access) grantData(dataDir string) error {
	if a.user.isRoot() {
		return nil
	}
	// os.Root keeps a link that etcd's user planted from leading the agent out of the directory.
	dir, err := os.OpenRoot(a.root.Path(dataDir))
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	info, err := dir.Stat(".")
	if err != nil {
		return err
	}
	if uid, gid := owner(info); uid != 0 || gid != a.user.gid || info.Mode()&^fs.ModeDir != dataDirMode {
		if err := errors.Join(dir.Chmod(".", dataDirMode), dir.Chown(".", 0, a.user.gid)); err != nil {
			return err
		}
	}
	err = fs.WalkDir(dir.FS(), "member", func(name string, _ fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = dir.Lstat(name)
		}
		if err == nil && !a.owns(info) {
			err = dir.Lchown(name, a.user.uid, a.user.gid)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // a running etcd purged it
		}
		return err
	})
	if err != nil {
		return err
	}
	return a.reach(dataDir)
}

// grantFiles makes sure that etcd can run its binary, read its certificates and write its log.
func (a access) grantFiles(spec etcd.Spec) error {
	if a.user.isRoot() {
		return nil
	}
	var problems []error
	for _, file := range slices.Compact(slices.Sorted(slices.Values(spec.Files()))) {
		problems = append(problems, a.grantFile(file, mayRead))
	}
	if spec.Program.Binary != "" {
		problems = append(problems, a.grantFile(spec.Program.Binary, mayExecute))
	}
	for _, file := range logFiles(spec) {
		if _, err := os.Stat(a.root.Path(file)); errors.Is(err, fs.ErrNotExist) {
			file = path.Dir(file)
		}
		problems = append(problems, a.grantFile(file, mayWrite))
	}
	return errors.Join(problems...)
}

func logFiles(spec etcd.Spec) []string {
	return slices.DeleteFunc(strings.Split(spec.Program.Flags["log-outputs"], ","), func(output string) bool { return !path.IsAbs(output) })
}

func (a access) grantFile(file string, need fs.FileMode) error {
	if err := a.reach(file); err != nil {
		return err
	}
	info, err := os.Stat(a.root.Path(file))
	switch {
	case err != nil:
		return a.unlessYetToCome(err)
	case a.permits(file, info, need):
		return nil
	case need == mayExecute:
		return fmt.Errorf("the user %s cannot run %s (%s); run 'chmod a+rx %[2]s'", userName, file, describe(info))
	case need == mayWrite:
		return fmt.Errorf("the user %s cannot write its log to %s (%s); run 'chown %[1]s %[2]s'", userName, file, describe(info))
	case a.issued(file) && a.user.onPaper:
		return nil
	case a.issued(file):
		// The key stays 0600. A renewed one inherits this owner.
		return os.Chown(a.root.Path(file), a.user.uid, a.user.gid)
	}
	return fmt.Errorf("the user %s cannot read %s (%s); the agent does not change files that it did not issue: run 'chown %[1]s %[2]s'",
		userName, file, describe(info))
}

// unlessYetToCome passes over a missing file on paper: no user is locked out of it.
func (a access) unlessYetToCome(err error) error {
	if a.user.onPaper && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// issued reports whether the agent wrote a certificate or key.
func (a access) issued(file string) bool {
	pki := a.cluster.PKI
	preIssued := []string{pki.Server.Cert, pki.Server.Key, pki.Peer.Cert, pki.Peer.Key}
	return path.Dir(file) == path.Clean(pki.Dir) && !slices.Contains(preIssued, file)
}

// reach makes sure that the user may pass through every directory above a path.
// The agent opens up its own for passing, though not for listing; others it only names.
func (a access) reach(hostPath string) error {
	for dir := path.Dir(hostPath); path.IsAbs(dir) && dir != "/"; dir = path.Dir(dir) {
		info, err := os.Stat(a.root.Path(dir))
		switch {
		case err != nil:
			return a.unlessYetToCome(err)
		case a.permits(dir, info, mayExecute), a.managed(dir) && a.user.onPaper:
		case a.managed(dir):
			if err := os.Chmod(a.root.Path(dir), info.Mode()|0o011); err != nil {
				return err
			}
		default:
			return fmt.Errorf("the user %s cannot reach %s through %s (%s); run 'chmod a+x %[3]s'", userName, hostPath, dir, describe(info))
		}
	}
	return nil
}

// managed reports whether a directory is the agent's to change.
func (a access) managed(dir string) bool {
	within := func(top string) bool { return top != "" && strings.HasPrefix(dir+"/", path.Clean(top)+"/") }
	onVolume := a.cluster.Volume != nil && within(a.cluster.Volume.MountPoint)
	// etcd itself makes the parent of a data directory 0700. A home directory is nobody else's to open.
	holdsData := dir == path.Dir(a.cluster.DataDir) && dir != "/root" && path.Dir(dir) != "/home"
	return onVolume || holdsData || within(hostfs.StateDir) || within(a.cluster.PKI.Dir) || within(a.cluster.StateDir())
}

func (a access) permits(hostPath string, info fs.FileInfo, need fs.FileMode) bool {
	// An access control list is an operator's deliberate grant, and the kernel's to judge.
	if size, err := unix.Getxattr(a.root.Path(hostPath), "system.posix_acl_access", nil); err == nil && size > 0 {
		return true
	}
	switch uid, gid := owner(info); {
	case uid == a.user.uid:
		need <<= 6
	case gid == a.user.gid || slices.Contains(a.user.groups, gid):
		need <<= 3
	}
	return info.Mode()&need == need
}

func (a access) owns(info fs.FileInfo) bool {
	uid, _ := owner(info)
	return uid == a.user.uid
}

func owner(info fs.FileInfo) (uid, gid int) {
	stat := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid)
}

func describe(info fs.FileInfo) string {
	uid, gid := owner(info)
	return fmt.Sprintf("owner %d:%d, mode %04o", uid, gid, info.Mode().Perm())
}
