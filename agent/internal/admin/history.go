package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/host/volume"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/member/history"
	"github.com/etcdboot/etcdboot/agent/internal/node"
)

// Decision is an entry of one cluster's history.
type Decision struct {
	Cluster string `json:"cluster"`
	history.Entry
}

// History returns the last decisions, or all for 0, oldest first. With an error it still returns those that it could read.
func History(ctx context.Context, o node.Options, members []*member.Member, last uint) (all []Decision, unread error) {
	all = []Decision{}
	for _, m := range members {
		decisions, err := readHistory(ctx, o, m)
		all, unread = append(all, decisions...), errors.Join(unread, err)
	}
	// One cluster's decisions stay in the order in which they were made, whatever the clock did.
	if len(members) > 1 {
		slices.SortStableFunc(all, func(a, b Decision) int { return a.Time.Compare(b.Time) })
	}
	if last > 0 && last < uint(len(all)) {
		all = all[uint(len(all))-last:]
	}
	return all, unread
}

func readHistory(ctx context.Context, o node.Options, m *member.Member) (all []Decision, err error) {
	c := m.Where(ctx)
	if c.Volume != nil {
		state, err := volume.Inspect(ctx, o.Root, *c.Volume)
		if err == nil && !state.Mounted {
			err = fmt.Errorf("%s is not mounted", c.Volume.MountPoint)
		}
		if err != nil {
			return nil, fmt.Errorf("the history of cluster %s is on its volume: %w; run 'etcdboot plan', or 'journalctl -u etcdboot' for the log", c.Name, err)
		}
	}
	entries, skipped, err := history.Read(o.Root.Path(c.StateDir()))
	if skipped > 0 {
		o.Log.Warn("left out lines of the history that are torn, or from a later release", "cluster", c.Name, "lines", skipped)
	}
	for _, e := range entries {
		all = append(all, Decision{c.Name, e})
	}
	return all, err
}
