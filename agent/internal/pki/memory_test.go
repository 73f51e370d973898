package pki

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/config"
)

func TestAMemoryThatCannotBeReadIsNamedKeptAndReadAgain(t *testing.T) {
	const file = "/var/lib/etcdboot/main/certificates.json"
	n := newNode(t)
	cluster := config.Cluster{Name: "main", PKI: n.config}
	first := ForCluster(n.root, cluster, nil)
	n.ensure(first, memberA, true)
	must(t, first.SetPeersOnly(true))
	stored, path := n.read(file), n.root.Path(file)

	// Not even root can read a link to itself.
	must(t, os.Rename(path, path+".away"))
	must(t, os.Symlink(filepath.Base(path), path))
	m := ForCluster(n.root, cluster, nil)
	m.memory.path = path
	_, err := m.Ensure(t.Context(), memberA)
	wantError(t, err, "cannot read", "certificates.json")
	must(t, m.Usable())
	if _, err := os.Readlink(path); err != nil {
		t.Fatalf("it was written over: %v", err)
	}

	must(t, os.Rename(path+".away", path))
	if n.ensure(m, memberA, false); !m.PeersOnly() || n.read(file) != stored {
		t.Errorf("the peer ports are open again, or %s became %s", stored, n.read(file))
	}
}

func TestANoteOfCAsThatCannotBeReadIsNotTakenForEmpty(t *testing.T) {
	n := newNode(t)
	m := n.manager()
	n.ensure(m, memberA, true)
	must(t, os.MkdirAll(n.root.Path("/state/cas.json"), 0o755))
	wantError(t, m.Served("/state"), "cannot read", "cas.json")
}
