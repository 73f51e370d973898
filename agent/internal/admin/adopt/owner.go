package adopt

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// ownership is whose the data was. The agent gives it to the user etcd, which the old unit may not run as.
type ownership struct {
	Dir    owner       `json:"dir"`
	Mode   fs.FileMode `json:"mode"`
	Member owner       `json:"member"`
}

type owner struct {
	UID int `json:"uid"`
	GID int `json:"gid"`
}

func ownerOf(info fs.FileInfo) owner {
	stat := info.Sys().(*syscall.Stat_t)
	return owner{int(stat.Uid), int(stat.Gid)}
}

func readOwnership(root hostfs.Root, dataDir string) (*ownership, error) {
	dir, err := os.Stat(root.Path(dataDir))
	database, databaseErr := os.Stat(root.Path(dataDir, databaseFile))
	if err := errors.Join(err, databaseErr); err != nil {
		return nil, err
	}
	return &ownership{ownerOf(dir), dir.Mode() &^ fs.ModeDir, ownerOf(database)}, nil
}

// restore leaves the agent's records alone, and data that is not there.
func (o ownership) restore(root hostfs.Root, dataDir string) error {
	// os.Root keeps a link that etcd's user planted from leading out of the directory.
	dir, err := os.OpenRoot(root.Path(dataDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	err = fs.WalkDir(dir.FS(), "member", func(name string, _ fs.DirEntry, err error) error {
		if err == nil {
			err = dir.Lchown(name, o.Member.UID, o.Member.GID)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return errors.Join(err, dir.Chown(".", o.Dir.UID, o.Dir.GID), dir.Chmod(".", o.Mode))
}
