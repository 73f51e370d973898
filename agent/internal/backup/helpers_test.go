package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store/storetest"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider/providertest"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestMain(m *testing.M) {
	storetest.Isolate()
	os.Exit(m.Run())
}

const secretValue = "a value that must stay secret"

// member is a real etcd, alone in its cluster.
type member struct {
	*clientv3.Client
	maintenance pb.MaintenanceClient
	dataDir     string
}

// startEtcd returns a member with 50 keys, at revision 51.
func startEtcd(t testing.TB, version string) member {
	t.Helper()
	ports := need.Ports(t, 2)
	clientURL, peerURL := fmt.Sprintf("http://127.0.0.1:%d", ports[0]), fmt.Sprintf("http://127.0.0.1:%d", ports[1])
	dataDir := filepath.Join(t.TempDir(), "data")
	cmd := exec.Command(need.Etcd(t, version), "--data-dir="+dataDir, "--quota-backend-bytes=8589934592",
		"--listen-client-urls="+clientURL, "--advertise-client-urls="+clientURL, "--heartbeat-interval=20", "--election-timeout=200",
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	var client *clientv3.Client
	storetest.Serve(t, cmd, func(ctx context.Context) (err error) {
		if client, err = clientv3.New(clientv3.Config{Endpoints: []string{clientURL}, Logger: zap.NewNop()}); err != nil {
			return err
		}
		if _, err = pb.NewKVClient(client.ActiveConnection()).Range(ctx, &pb.RangeRequest{Key: []byte("k")}); err != nil {
			_ = client.Close()
		}
		return err
	})
	t.Cleanup(func() { _ = client.Close() })
	for i := range 50 {
		_, err := client.Put(t.Context(), fmt.Sprintf("/k/%d", i), secretValue)
		must(t, err)
	}
	return member{client, pb.NewMaintenanceClient(client.ActiveConnection()), dataDir}
}

// plain returns what `etcdctl snapshot save` would write, by way of etcd's own client.
func (m member) plain(t testing.TB) []byte {
	t.Helper()
	stream, err := m.Snapshot(t.Context())
	must(t, err)
	data, err := io.ReadAll(stream)
	must(t, err)
	return data
}

// sending is the member, with its snapshot stream replaced by data and then end.
func (m member) sending(data []byte, end error) pb.MaintenanceClient {
	return replay{MaintenanceClient: m.maintenance, data: data, end: end}
}

type replay struct {
	pb.MaintenanceClient
	grpc.ClientStream
	data []byte
	end  error
}

func (r replay) Snapshot(context.Context, *pb.SnapshotRequest, ...grpc.CallOption) (pb.Maintenance_SnapshotClient, error) {
	return &r, nil
}

func (r *replay) Recv() (*pb.SnapshotResponse, error) {
	if len(r.data) == 0 {
		return nil, r.end
	}
	blob := r.data[:min(len(r.data), 4093)]
	r.data = r.data[len(blob):]
	return &pb.SnapshotResponse{Blob: blob, RemainingBytes: uint64(len(r.data))}, nil
}

// withBadPages is what a member with a failing disk sends: a right checksum over a wrong database.
func withBadPages(plain []byte) []byte {
	database := slices.Clone(plain[:len(plain)-sha256.Size])
	copy(database[2*os.Getpagesize():], bytes.Repeat([]byte{0xa5}, len(database)))
	sum := sha256.Sum256(database)
	return append(database, sum[:]...)
}

// site is one empty store, seen from one node.
type site struct {
	*Repository
	t     testing.TB
	clock time.Time
	// clusterID is that of the last snapshot saved.
	clusterID uint64
}

func newSite(t testing.TB, root hostfs.Root, cluster string, c config.Backup) *site {
	t.Helper()
	r, err := Open(providertest.All, "", root, cluster, c)
	must(t, err)
	s := &site{Repository: r, t: t, clock: time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC)}
	r.now = func() time.Time { return s.clock }
	return s
}

func newDirectorySite(t testing.TB) *site {
	return newSite(t, hostfs.Root(t.TempDir()), "main", config.Backup{Store: "file:///backup"})
}

func (s *site) save(client pb.MaintenanceClient, generation int) Snapshot {
	s.t.Helper()
	s.clock = s.clock.Add(time.Minute)
	snapshot, err := s.Save(s.t.Context(), client, Origin{Generation: generation}, "test")
	must(s.t, err)
	s.clusterID = snapshot.ClusterID
	return snapshot
}

func (s *site) list() []Snapshot {
	s.t.Helper()
	all, err := s.List(s.t.Context())
	must(s.t, err)
	return all
}

func (s *site) wantListed(want ...Snapshot) {
	s.t.Helper()
	names := func(all []Snapshot) (names []string) {
		for _, snapshot := range all {
			names = append(names, snapshot.Name)
		}
		return names
	}
	if got := names(s.list()); !slices.Equal(got, names(want)) {
		s.t.Fatalf("listed %v, want %v", got, names(want))
	}
}

func (s *site) trace() Trace {
	s.t.Helper()
	trace, err := s.Trace(s.t.Context())
	must(s.t, err)
	return trace
}

// fetch returns the plain file, and checks that a failure leaves nothing behind.
func (s *site) fetch(snapshot Snapshot) ([]byte, error) {
	s.t.Helper()
	dir := s.t.TempDir()
	if _, err := s.Fetch(s.t.Context(), snapshot, filepath.Join(dir, "db")); err != nil {
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			s.t.Errorf("a failed fetch left %v", left)
		}
		return nil, err
	}
	return os.ReadFile(filepath.Join(dir, "db"))
}

func (s *site) put(key string, data []byte) {
	s.t.Helper()
	must(s.t, s.store.Put(s.t.Context(), key, bytes.NewReader(data)))
}

func (s *site) get(key string) []byte {
	s.t.Helper()
	object, err := s.store.Get(s.t.Context(), key)
	must(s.t, err)
	defer func() { _ = object.Close() }()
	data, err := io.ReadAll(object)
	must(s.t, err)
	return data
}

func (s *site) flipByte(key string) {
	data := s.get(key)
	data[len(data)/2] ^= 1
	s.put(key, data)
}

func (s *site) objects(dir string) int {
	s.t.Helper()
	entries, err := s.store.List(s.t.Context(), dir)
	must(s.t, err)
	return len(entries)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("error = %v, want one that mentions %q", err, part)
	}
}
