package backup

import (
	"errors"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// OriginOf is how the store knows the cluster of a record.
func OriginOf(rec record.Volume) Origin {
	l := rec.Lineage
	origin := Origin{ClusterID: uint64(rec.Launch.ClusterID), Generation: l.Generation, BaseRevision: l.BaseRevision, Start: l.Start, Branches: l.Branches}
	for _, id := range l.Ancestors {
		origin.Ancestors = append(origin.Ancestors, uint64(id))
	}
	for _, m := range rec.Members {
		origin.PeerURLs = append(origin.PeerURLs, m.PeerURL)
	}
	return origin
}

// Cluster is the one that wrote a marker or a snapshot.
func (o Origin) Cluster() decide.StoredCluster {
	lineage := record.Lineage{Generation: o.Generation, BaseRevision: o.BaseRevision, Branches: o.Branches, Start: o.Start}
	for _, id := range o.Ancestors {
		lineage.Ancestors = append(lineage.Ancestors, record.ID(id))
	}
	return decide.StoredCluster{ClusterID: record.ID(o.ClusterID), Lineage: lineage}
}

// CheckUnchanged says if a file is no longer the one that the operator was shown.
func (s Snapshot) CheckUnchanged(shown record.Source) error {
	if shown.Checksum != "" && shown.Checksum != s.Checksum() {
		return errors.New("the file has changed since the plan was shown; run the command again")
	}
	return nil
}
