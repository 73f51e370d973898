package kube

import (
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/test/lab/released"
)

func TestTheReleasedRecordOpensWhole(t *testing.T) {
	root, f := hostfs.Root(t.TempDir()), released.Files(t, "kubernetes-node.json")[0]
	f.Put(t, root.Path("/var/lib/etcdboot/kubernetes-node.json"))
	r, err := keeper{root: root, name: "a"}.recall()
	if err != nil {
		t.Fatal(err)
	}
	released.ExpectWhole(t, f, r)
}
