package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// On a kops volume the data directory is a link, beside etcd-manager's own files:
//
//	MOUNTPOINT/state
//	MOUNTPOINT/data/TOKEN/member
//	MOUNTPOINT/etcdboot-data -> data/TOKEN
const managerState, managerData = "state", "data"

// ManagerFiles reads what says where a kops volume's data is.
func (d Dir) ManagerFiles() (f decide.ManagerFiles, err error) {
	volume := path.Dir(d.data)
	data, err := os.ReadFile(d.root.Path(volume, managerState))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	// etcd-manager writes it in place, with no sync. One that is torn names nothing.
	f.State, _ = ParseManagerState(data)
	target, err := os.Readlink(d.root.Entry(d.data))
	if err == nil {
		_, err = os.Stat(d.root.Path(d.data))
	}
	if err == nil {
		f.Linked = strings.TrimPrefix(target, managerData+"/")
	} else if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	logs, err := FindLogs(d.root, path.Join(volume, managerData), 1)
	for _, dir := range logs {
		f.Logs = append(f.Logs, path.Base(dir))
	}
	return f, err
}

// LinkData makes the data directory stand for data/TOKEN, which it creates if need be.
func (d Dir) LinkData(token string) error {
	target, link := filepath.Join(managerData, token), d.root.Entry(d.data)
	if err := hostfs.MkdirAll(d.root.Path(path.Dir(d.data), target), 0o700); err != nil {
		return err
	}
	if err := errors.Join(hostfs.Remove(link+".new"), os.Symlink(target, link+".new")); err != nil {
		return err
	}
	defer crashpoint.Pass("linking the data directory")
	return hostfs.Rename(link+".new", link)
}

// SaveManagerState says what etcd-manager would start on this volume.
func (d Dir) SaveManagerState(s record.ManagerState) error {
	defer crashpoint.Pass("writing etcd-manager's state")
	_, err := hostfs.WriteFile(d.root.Path(path.Dir(d.data), managerState), encodeManagerState(s), 0o600)
	return err
}
