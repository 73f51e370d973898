package imitation

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"path/filepath"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// The control files, below a cluster's store.
const (
	SpecKey    = "control/etcd-cluster-spec"
	CreatedKey = "control/etcd-cluster-created"
)

// Spec is what kops asks of a cluster.
type Spec struct {
	MemberCount int    `json:"memberCount"`
	EtcdVersion string `json:"etcdVersion"`
}

// leader is what a manager does while its name is the lowest of those that answer.
type leader struct {
	*manager
	peers      *peers
	lastBackup time.Time
	backups    int
}

func (l *leader) act(ctx context.Context) error {
	var nodes []node
	for _, member := range slices.Sorted(maps.Keys(l.known())) {
		if n, err := l.peers.call(member, "/node", state{}, 2*time.Second); err == nil {
			nodes = append(nodes, n)
		}
	}
	if len(nodes) == 0 || nodes[0].Name != l.self.Name {
		return nil
	}
	var spec Spec
	data, _, err := l.store.get(ctx, SpecKey)
	if err = errors.Join(err, json.Unmarshal(data, &spec)); err != nil {
		return fmt.Errorf("read the spec: %w", err)
	}
	switch marker, created, err := l.store.get(ctx, CreatedKey); {
	case err != nil:
		return err
	case !created:
		return l.foundCluster(ctx, spec, nodes)
	case len(marker) == 0:
		return errors.New(CreatedKey + " is empty")
	case time.Since(l.lastBackup) > l.backupInterval:
		return l.backUp(ctx, spec)
	}
	return nil
}

// foundCluster asks nobody whether it has data. The real one is content with a majority, and adds the rest later.
func (l *leader) foundCluster(ctx context.Context, spec Spec, nodes []node) error {
	if len(nodes) < spec.MemberCount {
		return fmt.Errorf("found a cluster of %d with %d managers", spec.MemberCount, len(nodes))
	}
	next := state{New: true, Token: rand.Text()[:22], Version: spec.EtcdVersion, Nodes: nodes[:spec.MemberCount]}
	log.Printf("founding an empty cluster with the token %s", next.Token)
	for _, n := range next.Nodes {
		if _, err := l.peers.call(n.Name, "/found", next, time.Minute); err != nil {
			return err
		}
	}
	return l.store.put(ctx, CreatedKey, fmt.Appendf(nil, `{"timestamp":%d}`, time.Now().UnixNano()))
}

// backUp writes the meta file last.
func (l *leader) backUp(ctx context.Context, spec Spec) error {
	l.mutex.Lock()
	s := l.state
	l.mutex.Unlock()
	data, err := l.snapshot(ctx, filepath.Join(l.volume, "pki", s.Token, "clients"))
	if err != nil {
		return fmt.Errorf("take a snapshot: %w", err)
	}
	now := time.Now()
	meta, err := json.MarshalIndent(struct {
		EtcdVersion string `json:"etcdVersion"`
		Timestamp   int64  `json:"timestamp,string"`
		ClusterSpec Spec   `json:"clusterSpec"`
	}{s.Version, now.Unix(), spec}, "", "  ")
	name := fmt.Sprintf("%s-%06d", now.UTC().Format(time.RFC3339), l.backups+1)
	if err := errors.Join(err, l.store.put(ctx, name+"/etcd.backup.gz", data)); err != nil {
		return err
	}
	if err := l.store.put(ctx, name+"/_etcd_backup.meta", meta); err != nil {
		return err
	}
	log.Printf("took the backup %s", name)
	l.lastBackup, l.backups = now, l.backups+1
	return nil
}

// snapshot returns the local member's database, compressed, once that has a leader.
func (l *leader) snapshot(ctx context.Context, leaves string) ([]byte, error) {
	pair, err := tls.LoadX509KeyPair(leaves+"/server.crt", leaves+"/server.key")
	if err != nil {
		return nil, err
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints: l.self.ClientURLs, Logger: zap.NewNop(),
		TLS: &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: l.cas.clients.pool()},
	})
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Close() }()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if _, err := client.Get(ctx, "health"); err != nil {
		return nil, err
	}
	stream, err := client.SnapshotWithVersion(ctx)
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	zipped := gzip.NewWriter(&data)
	_, err = io.Copy(zipped, stream.Snapshot)
	err = errors.Join(err, zipped.Close(), stream.Snapshot.Close())
	return data.Bytes(), err
}
