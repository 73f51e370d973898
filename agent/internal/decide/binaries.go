package decide

import (
	"fmt"
	"path"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Binaries are the programs that a member may run: the installed ones, and the copies in the volume's cache.
type Binaries struct {
	// Dir is the cache's host path.
	Dir string
	// Stamps are by host path. Linked are the copies that are hard links, which a write to the original would change too.
	Stamps map[string]record.Stamp
	Linked []string
}

// CopyPath is the host path of an etcd's copy.
func (b Binaries) CopyPath(e record.Etcd) string {
	if e.BuiltIn {
		return path.Join(b.Dir, "etcdboot-etcd-"+e.Version.String())
	}
	return path.Join(b.Dir, fmt.Sprintf("etcd-%s-%.12s", e.Version, e.Digest))
}

// InPlace reports whether an etcd is still where the configuration found it.
func (b Binaries) InPlace(e record.Etcd) bool {
	switch {
	case e.Image != "":
		return true
	case e.BuiltIn:
		return e.Version == etcd.BuiltInVersion()
	}
	return e.Stamp != record.Stamp{} && b.Stamps[e.Binary] == e.Stamp
}

// Holds reports whether the cache has all that it needs to run an etcd. Of an image that is the name.
func (b Binaries) Holds(e record.Etcd) bool {
	return e.Image != "" || e.CopySize > 0 && b.Stamps[b.CopyPath(e)].Size == e.CopySize
}

// Locate returns the program that runs an etcd: the original while that is in place, else the copy.
func (b Binaries) Locate(e record.Etcd) (etcd.Program, bool) {
	p := e.Program
	if b.InPlace(e) {
		return p, e.Exists()
	}
	p.Binary = b.CopyPath(e)
	return p, b.Holds(e)
}
