package datadir

import (
	"encoding/hex"
	"errors"
	"os"
	"reflect"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// These are what etcd-manager's own generated code marshals for the states of the same names.
const (
	servingHex  = "12242a01543a1f0a0161120b68747470733a2f2f613a311a0b68747470733a2f2f613a3228011a06332e362e3132"
	foundingHex = "080112312a01543a2c0a0161120b68747470733a2f2f613a311a0b68747470733a2f2f613a32220b68747470733a2f2f613a3328011a06332e362e31322001"
)

func TestManagerStateIsWrittenAsEtcdManagerWritesIt(t *testing.T) {
	serving := record.ManagerState{Token: "T", Version: "3.6.12", Nodes: []record.ManagerNode{{Name: "a", PeerURL: "https://a:1", ClientURL: "https://a:2", TLS: true}}}
	if got := hex.EncodeToString(encodeManagerState(serving)); got != servingHex {
		t.Errorf("got %s, want %s", got, servingHex)
	}
	founding := serving
	founding.NewCluster, founding.Quarantined = true, true
	for encoded, want := range map[string]record.ManagerState{servingHex: serving, foundingHex: founding, "": {}} {
		data, _ := hex.DecodeString(encoded)
		if got, err := ParseManagerState(data); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", encoded, got, err)
		}
	}
	if _, err := ParseManagerState(encodeManagerState(serving)[:9]); !errors.Is(err, record.ErrGarbled) {
		t.Errorf("a torn file: got %v", err)
	}
}

func TestTheDataDirectoryOfAKopsVolumeIsALink(t *testing.T) {
	root := hostfs.Root(t.TempDir())
	d := Of(root, config.Cluster{DataDir: "/volume/etcdboot-data"})
	expect := func(err error, want decide.ManagerFiles) {
		t.Helper()
		got, readErr := d.ManagerFiles()
		if err = errors.Join(err, readErr); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	}
	expect(nil, decide.ManagerFiles{})
	expect(d.LinkData("first"), decide.ManagerFiles{Linked: "first"})
	_, err := hostfs.WriteFile(root.Path("/volume/etcdboot-data/member/wal/0.wal"), nil, 0o600)
	expect(err, decide.ManagerFiles{Linked: "first", Logs: []string{"first"}})
	expect(d.LinkData("second"), decide.ManagerFiles{Linked: "second", Logs: []string{"first"}})
	// etcd-manager moves a directory away when it restores.
	expect(os.Rename(root.Path("/volume/data/second"), root.Path("/volume/trash")), decide.ManagerFiles{Logs: []string{"first"}})

	if err := os.Mkdir(root.Path("/volume/state"), 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := d.ManagerFiles(); err == nil {
		t.Error("a state that cannot be read passes for none")
	}
}
