package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/member"
)

// Quarantined is data that was set aside.
type Quarantined struct {
	Cluster string `json:"cluster"`
	datadir.Aside
	// MayBeAll is true if it may be the cluster's only copy.
	MayBeAll bool `json:"-"`
	view     member.View
}

// Quarantine returns the entries with these names, or all.
func Quarantine(ctx context.Context, members []*member.Member, names []string) ([]Quarantined, error) {
	all := []Quarantined{}
	for _, v := range Observe(ctx, members) {
		if v.Plan.Rule == decide.RuleNoDisk {
			return nil, fmt.Errorf("cannot read the quarantine of cluster %s: %s", v.Cluster.Name, v.Plan.Reason)
		}
		entries, err := v.Dir.Quarantined()
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if len(names) == 0 || slices.Contains(names, entry.Name) {
				all = append(all, Quarantined{v.Cluster.Name, entry, decide.QuarantineMayBeAll(v.Facts), v})
			}
		}
	}
	for _, name := range names {
		if !slices.ContainsFunc(all, func(q Quarantined) bool { return q.Name == name }) {
			return nil, fmt.Errorf("the quarantine holds nothing named %q; run 'etcdboot quarantine list'", name)
		}
	}
	return all, nil
}

// Purge deletes the data for good, and wakes an agent that may be waiting for the room.
func (q Quarantined) Purge(ctx context.Context) error {
	defer q.view.WakeAgent(ctx)
	return q.view.Dir.Purge(q.Name)
}
