package datadir

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestWriteChangesAFileOnlyOnce(t *testing.T) {
	volume := record.Volume{Format: record.Format, Cluster: "main", Launch: self}
	path := filepath.Join(t.TempDir(), "state", "volume.json")
	if _, found, err := Read[record.Volume](path); found || err != nil {
		t.Fatalf("a missing file: found %t, error %v", found, err)
	}
	for _, want := range []bool{true, false} {
		if changed, err := Write(path, volume); err != nil || changed != want {
			t.Fatalf("changed %t, error %v; want changed %t", changed, err, want)
		}
	}
	if got, _, err := Read[record.Volume](path); err != nil || !reflect.DeepEqual(got, volume) {
		t.Errorf("read back %+v, error %v", got, err)
	}
}

func TestABadRecordIsNotAMissingOne(t *testing.T) {
	for content, want := range map[string]string{
		``:                              "not valid JSON",
		`{"format": 1, "cluster": "ma`:  "not valid JSON",
		`null`:                          "format 0",
		`{"format": 2}`:                 "format 2",
		`{"format": 1, "members": "a"}`: "members",
		`{"format": 1, "launch": {"memberID": "xyz"}}`:                            "xyz",
		`{"format": 1, "cluster": "` + strings.Repeat("x", hostfs.MaxJSON) + `"}`: "not valid JSON",
	} {
		path := filepath.Join(t.TempDir(), "volume.json")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, _, err := Read[record.Volume](path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%.50q: the error is %v, want one with %q and the path", content, err, want)
		}
	}
}
