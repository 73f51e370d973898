package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Listing is the JSON of `snapshot list`.
type Listing struct {
	Snapshots []StoredSnapshot `json:"snapshots"`
	// Restorable has an entry for each generation that has snapshots or changes, latest first, but for those of other histories.
	Restorable []Restorable `json:"restorable"`
}

// StoredSnapshot is one in the store. What another tool did not record is left out.
type StoredSnapshot struct {
	Cluster      string    `json:"cluster"`
	Name         string    `json:"name"`
	Taken        time.Time `json:"taken"`
	ClusterID    record.ID `json:"clusterID,omitempty"`
	Generation   int       `json:"generation"`
	Revision     int64     `json:"revision,omitempty"`
	Version      string    `json:"version,omitempty"`
	Size         int64     `json:"size"`
	Reason       string    `json:"reason,omitempty"`
	Encrypted    bool      `json:"encrypted"`
	ChecksumOnly bool      `json:"checksumOnly,omitempty"`
	Tool         string    `json:"tool,omitempty"`
	Damage       string    `json:"damage,omitempty"`
	// History is empty on a machine that has never been a member, and for another tool's backup.
	History decide.Kinship `json:"history,omitempty"`

	snapshot   backup.Snapshot
	repository *backup.Repository
}

// Restorable is what one generation's snapshots and changes can bring back.
type Restorable struct {
	Cluster    string    `json:"cluster"`
	ClusterID  record.ID `json:"clusterID"`
	Generation int       `json:"generation"`
	// Windows are latest first. Gap names the changes that lie beyond the latest.
	Windows []decide.Window `json:"windows"`
	Gap     string          `json:"gap,omitempty"`
	// Stream is the word of the running cluster's leader, if that was heard.
	Stream decide.Stream `json:"stream,omitzero"`

	changes    decide.Changes
	repository *backup.Repository
}

// ListSnapshots needs only the configuration, so it also works on a machine that is no member.
func ListSnapshots(ctx context.Context, o node.Options) (Listing, error) {
	all := Listing{[]StoredSnapshot{}, []Restorable{}}
	s, clusters, err := loadClusters(ctx, o)
	if err != nil {
		return all, err
	}
	for _, c := range clusters {
		repository, v, err := openBackups(ctx, o, s, c)
		if err != nil {
			return all, err
		}
		self, err := remembered(o, c)
		if err != nil {
			o.Log.Warn("cannot tell this cluster's snapshots from another's, which may head the list", "error", err)
		}
		if err := all.add(ctx, c.Name, repository, self.Record, v); err != nil {
			return all, fmt.Errorf("cluster %s: %w", c.Name, err)
		}
		if c.Backup == nil {
			o.Log.Warn(decide.NothingOffMachine, "cluster", c.Name)
		}
	}
	return all, nil
}

// add keeps a drill's snapshots, and a stranger's, from heading the list.
func (l *Listing) add(ctx context.Context, cluster string, repository *backup.Repository, own record.Volume, v *decide.View) error {
	snapshots, err := repository.List(ctx)
	if err != nil {
		return err
	}
	catalog, err := repository.WholeCatalog(ctx)
	if err != nil {
		return err
	}
	var others []StoredSnapshot
	for _, s := range snapshots {
		stored := StoredSnapshot{
			Cluster: cluster, Name: s.Name, Taken: s.Taken, ClusterID: record.ID(s.ClusterID), Generation: s.Generation, Revision: s.Revision, Size: s.Size,
			Reason: s.Reason, Encrypted: s.Encrypted, ChecksumOnly: s.ChecksumOnly, Tool: s.Tool, Damage: s.Damage, snapshot: s, repository: repository,
		}
		if !s.Version.IsZero() {
			stored.Version = s.Version.Series()
		}
		if own.Launched() && s.ClusterID != 0 {
			stored.History = decide.Store{}.ClusterOf(own).KinshipOf(s.Cluster())
		}
		if stored.History == decide.Branch || stored.History == decide.Unrelated {
			others = append(others, stored)
			continue
		}
		l.Snapshots = append(l.Snapshots, stored)
	}
	l.Snapshots = append(l.Snapshots, others...)
	slices.SortStableFunc(catalog.Clusters, func(a, b decide.StoredCluster) int { return cmp.Compare(b.Lineage.Generation, a.Lineage.Generation) })
	for _, c := range catalog.Clusters {
		if len(c.Snapshots)+len(c.Changes) > 0 && (!own.Launched() || decide.Store{}.ClusterOf(own).KinshipOf(c) == decide.Own) {
			windows := append([]decide.Window{}, c.Windows()...)
			l.Restorable = append(l.Restorable, Restorable{cluster, c.ClusterID, c.Lineage.Generation, windows, c.Gap(), v.StreamOf(c.ClusterID), c.Changes, repository})
		}
	}
	return nil
}
