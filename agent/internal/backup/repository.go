// Package backup takes, lists, verifies and prunes the snapshots of one cluster, and ships and replays its changes.
//
// Under the store's URL it writes only:
//
//	CLUSTER/generation-N-ID.json         a marker: this cluster has existed
//	CLUSTER/snapshots/NAME.db.zst[.age]  what `etcdctl snapshot save` writes, compressed
//	CLUSTER/snapshots/NAME.json          written last; it publishes the snapshot
//	CLUSTER/changes/ID/FIRST/SEGMENT     the change stream
//	CLUSTER/bundles/NAME                 diagnostics
package backup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"filippo.io/age"

	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// formatVersion is that of markers and snapshot metadata.
const formatVersion = 1

// maxMetadata bounds what is read of a JSON object.
const maxMetadata = 1 << 20

// ErrDamaged means that a snapshot was read and is bad. A store that does not answer,
// a full disk and a missing age identity are other errors: the snapshot may be fine.
var ErrDamaged = errors.New("damaged")

// Origin says which incarnation of a cluster a marker or snapshot belongs to.
type Origin struct {
	ClusterID uint64 `json:"clusterID"`
	// Generation rises with every recovery.
	Generation int `json:"generation"`
	// BaseRevision is the revision that this generation began at.
	BaseRevision int64       `json:"floor"`
	Ancestors    []uint64    `json:"ancestors,omitempty"`
	Branches     []record.ID `json:"branches,omitempty"`
	// Start and PeerURLs tell a cluster from a copy of it. Either may be unknown.
	Start    record.Start `json:"start,omitzero"`
	PeerURLs []string     `json:"peerURLs,omitempty"`
}

// Snapshot describes one snapshot in a store, or a plain file.
type Snapshot struct {
	Name string `json:"name"`
	Origin
	// Revision is 0 for a foreign backup, until it is fetched or verified.
	Revision int64 `json:"revision"`
	// Version is the minor version of etcd that the data is written for.
	Version etcd.Version `json:"version"`
	Taken   time.Time    `json:"taken"`
	Reason  string       `json:"reason,omitempty"`
	// Size is in the store; DatabaseSize is that of the plain file, or 0 if unknown.
	Size         int64 `json:"size"`
	DatabaseSize int64 `json:"databaseSize"`
	Encrypted    bool  `json:"encrypted,omitempty"`
	// Recipients is a digest of the keys that it is encrypted to. It is empty if those are unknown.
	Recipients string `json:"recipients,omitempty"`
	// ChecksumOnly says that there was no room to open the database before it was published.
	// Revision is then a lower bound.
	ChecksumOnly bool `json:"checksumOnly,omitempty"`

	// Foreign backups are another tool's; Tool names it.
	Foreign bool   `json:"-"`
	Tool    string `json:"-"`
	// Damage is what a listing alone shows to be wrong. Fetch fails such a snapshot with ErrDamaged.
	Damage string `json:"-"`
	// Access is known only once the database has been opened.
	Access Access `json:"-"`
	// Bare says that a file held a member/snap/db, which has no checksum. Entry is the database's name in an archive.
	Bare  bool   `json:"-"`
	Entry string `json:"-"`

	key    string
	format int
	sums   checksums
	point  point
}

// checksums are of the stored object, which needs no key to check, and of the database in it.
type checksums struct {
	StoredCRC32C   uint32 `json:"storedCRC32C"`
	DatabaseSHA256 string `json:"databaseSHA256"`
}

// metadata is the stored form of a Snapshot.
type metadata struct {
	Format int `json:"format"`
	Snapshot
	checksums
}

// Repository is one cluster's part of a store. It is safe for concurrent use.
type Repository struct {
	// Progress, if set before use, hears how many bytes a save or fetch has moved.
	Progress func(done, total int64)

	root       hostfs.Root
	cluster    string
	config     config.Backup
	store      store.Store
	onVolume   bool
	recipients []age.Recipient
	now        func() time.Time
	guard      room.Guard
	hasRoom    func(dir string, size int64) bool

	// described saves reading metadata again whose listing entry is unchanged.
	described atomic.Pointer[map[store.Entry]Snapshot]
	misfit    atomic.Pointer[misfit]
}

// Open does no I/O. Beside are the machine's clusters, whose disk space no file of the repository may take.
func Open(stores provider.Registry, on config.Platform, root hostfs.Root, cluster string, c config.Backup, beside ...config.Cluster) (*Repository, error) {
	s, err := stores.OpenStore(root, on, c)
	if err != nil {
		return nil, err
	}
	r := &Repository{root: root, store: s, cluster: cluster, config: c, now: time.Now, guard: room.Guard{Root: root, Clusters: beside}}
	r.hasRoom = r.holdsScratch
	for i, text := range c.AgeRecipients {
		parsed, err := age.ParseRecipients(strings.NewReader(text))
		if err != nil {
			// The text is not quoted: it may be a secret key, pasted by mistake.
			return nil, fmt.Errorf("backup.ageRecipients entry %d is not an age public key (age1...); get it with 'age-keygen -y KEYFILE'", i+1)
		}
		r.recipients = append(r.recipients, parsed...)
	}
	return r, nil
}

// ReadOnly, if called before use, makes every write to the store fail.
func (r *Repository) ReadOnly() { r.store = store.ReadOnly{Store: r.store} }

// URL is the store's, as configured.
func (r *Repository) URL() string { return r.config.Store }

// PutBundle stores a diagnostics archive, and returns its URL. Bundles are no trace, and are never pruned.
func (r *Repository) PutBundle(ctx context.Context, name string, data io.Reader) (string, error) {
	key := path.Join(r.cluster, "bundles", path.Base(path.Join("/", name)))
	archive, err := io.ReadAll(data)
	if err == nil {
		err = r.checkRoom(int64(len(archive)))
	}
	if err != nil {
		return "", err
	}
	return strings.TrimSuffix(r.config.Store, "/") + "/" + key, r.store.Put(ctx, key, bytes.NewReader(archive))
}

func (r *Repository) snapshotDir() string { return path.Join(r.cluster, "snapshots") }

func (r *Repository) dataKey(name string, encrypted bool) string {
	if encrypted {
		return path.Join(r.snapshotDir(), name+".db.zst.age")
	}
	return path.Join(r.snapshotDir(), name+".db.zst")
}

func (r *Repository) metadataKey(name string) string { return path.Join(r.snapshotDir(), name+".json") }

func (r *Repository) progress(done, total int64) {
	if r.Progress != nil {
		r.Progress(done, total)
	}
}

// document is what a store holds as JSON.
type document interface {
	metadata | marker | etcdManagerMeta | ClusterSpec | createdMarker | managerCommand | record.Takeover | record.RestoreAttempt
}

// readJSON fails with ErrDamaged if the object was read and does not parse.
func readJSON[T document](ctx context.Context, s store.Store, key string) (value T, err error) {
	object, err := s.Get(ctx, key)
	if err != nil {
		return value, err
	}
	defer func() { _ = object.Close() }()
	data, err := io.ReadAll(io.LimitReader(object, maxMetadata))
	if err != nil {
		return value, fmt.Errorf("read %s: %w", key, err)
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("%s is %w: %w", key, ErrDamaged, err)
	}
	return value, nil
}

func writeJSON[T document](ctx context.Context, s store.Store, key string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return s.Put(ctx, key, bytes.NewReader(append(data, '\n')))
}
