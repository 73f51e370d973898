package peers

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// failingDisk cannot read one object to its end.
type failingDisk struct{ store.Store }

func (d failingDisk) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if key == "main/unreadable" {
		return io.NopCloser(io.MultiReader(strings.NewReader(strings.Repeat("x", 1<<16)), iotest.ErrReader(errors.New("input/output error")))), nil
	}
	return d.Store.Get(ctx, key)
}

// sharing serves a directory as an agent whose members are at one address. The client is at 127.0.0.1.
func sharing(t *testing.T, member string) (*Client, string) {
	t.Helper()
	dir := store.InDirectory(hostfs.Root(t.TempDir()), "/backup")
	for _, key := range []string{"main/snapshots/one", "events/snapshots/secret"} {
		if err := dir.Put(t.Context(), key, strings.NewReader(key)); err != nil {
			t.Fatal(err)
		}
	}
	ca, address, s := newCA(t), freeAddress(t, "127.0.0.1"), NewServer()
	report := &decide.Report{Slots: []record.Slot{{PeerURL: "https://" + member + ":2380"}}}
	source := Source{TLS: ca, Message: func() decide.Message { return decide.Message{Report: report} }, Backups: func() store.Store { return failingDisk{dir} }}
	if err := s.Offer("main", address, source); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Withdraw("main") })
	return NewClient("main", ca, dial), address
}

func readObject(t *testing.T, s store.Store, key string) (string, error) {
	object, err := s.Get(t.Context(), key)
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(object)
	return string(data), errors.Join(err, object.Close())
}

func TestAMemberReadsAnothersBackupDirectory(t *testing.T) {
	c, address := sharing(t, "127.0.0.1")
	s := c.Backups("b", address)
	if entries, err := s.List(t.Context(), "main/snapshots"); err != nil || len(entries) != 1 || entries[0].Name != "one" || entries[0].Size != 18 {
		t.Errorf("List = %v, %v", entries, err)
	}
	if data, err := readObject(t, s, "main/snapshots/one"); err != nil || data != "main/snapshots/one" {
		t.Errorf("Get = %q, %v", data, err)
	}
	if _, err := readObject(t, s, "main/snapshots/two"); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("a missing object: %v", err)
	}
	if _, err := readObject(t, s, "main/unreadable"); err == nil || errors.Is(err, store.ErrNotFound) {
		t.Errorf("an object that cannot be read: %v", err)
	}
	for _, key := range []string{"events/snapshots/secret", "main/../events/snapshots/secret"} {
		if response, err := c.call(t.Context(), http.MethodGet, address, objectPath+key); err == nil {
			finish(response)
			t.Errorf("%s is served", key)
		}
	}
}

func TestOnlyAMemberReadsABackupDirectory(t *testing.T) {
	c, address := sharing(t, "127.0.0.99")
	_, listErr := c.Backups("b", address).List(t.Context(), "main")
	_, getErr := readObject(t, c.Backups("b", address), "main/snapshots/one")
	for _, err := range []error{listErr, getErr} {
		if err == nil || errors.Is(err, store.ErrNotFound) || !strings.Contains(err.Error(), "only a member") {
			t.Errorf("got %v", err)
		}
	}
}
