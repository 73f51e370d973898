package decide

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// When is a moment of a cluster's past, by revision or by time. The zero value is the latest that can be restored.
type When struct {
	Revision int64
	Time     time.Time
}

// IsZero reports whether no moment was named.
func (w When) IsZero() bool { return w.Revision == 0 && w.Time.IsZero() }

// ParseWhen reads a revision, an RFC 3339 time, or a duration ago.
func ParseWhen(text string, now time.Time) (When, error) {
	if revision, err := strconv.ParseInt(text, 10, 64); err == nil && revision > 0 {
		return When{Revision: revision}, nil
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && days > 0 {
		return When{Time: now.Add(-time.Duration(days) * 24 * time.Hour)}, nil
	}
	if ago, err := time.ParseDuration(text); err == nil && ago > 0 {
		return When{Time: now.Add(-ago)}, nil
	}
	t, err := time.Parse(time.RFC3339, text)
	switch {
	case err != nil || t.IsZero():
		return When{}, fmt.Errorf("%.80q is not a revision (1234), a time with its zone (2027-01-04T12:00:00Z) or a duration ago (10m, 2d)", text)
	case t.After(now):
		return When{}, fmt.Errorf("%s lies in the future: it is %s now; check the time zone", text, stamp(now))
	}
	return When{Time: t}, nil
}

// ErrNoSnapshot is an empty store.
var ErrNoSnapshot = errors.New("the store holds no snapshot; take one with 'etcdboot snapshot save'")

const seeWindows = "'etcdboot snapshot list' shows what can be restored"

// LatestPoint is the latest of the cluster's own history that the store can restore, and what lies beyond its reach.
func LatestPoint(f Facts) (point Snapshot, gap string, err error) {
	h := Assess(f, nil).history
	if err := h.ambiguity(f.Store); err != nil {
		return point, "", err
	}
	return h.snapshots[0], h.gap, nil
}

func (h history) ambiguity(s Store) error {
	const name = "name a snapshot from 'etcdboot snapshot list', or NAME@REVISION to add its changes"
	switch {
	case s.Snapshots == 0:
		return ErrNoSnapshot
	case len(h.branches) > 0 && !h.remembered:
		return fmt.Errorf("the store holds more than one history: %s; %s", listClusters(append([]StoredCluster{h.own}, h.branches...)), name)
	case len(h.snapshots) == 0:
		return fmt.Errorf("no snapshot in the store is known to hold the data of cluster %s; %s", h.own.ClusterID, name)
	}
	return nil
}

// ClusterAt is the generation that served at a moment. A recovery can thus be undone: no two generations share a revision.
func ClusterAt(f Facts, when When) (StoredCluster, error) {
	h := Assess(f, nil).history
	generations := slices.DeleteFunc(slices.Clone(f.Store.Clusters), func(c StoredCluster) bool { return h.own.KinshipOf(c) != Own || len(c.Snapshots)+len(c.Changes) == 0 })
	if err := h.ambiguity(f.Store); err != nil && (len(generations) == 0 || !h.remembered) {
		return StoredCluster{}, err
	} else if len(generations) == 0 {
		return StoredCluster{}, errors.New("the store holds only another tool's backups, which have no changes; name one from 'etcdboot snapshot list'")
	}
	slices.SortStableFunc(generations, func(a, b StoredCluster) int { return cmp.Compare(b.Lineage.Generation, a.Lineage.Generation) })
	var chosen StoredCluster
	for _, c := range generations {
		if chosen = c; when.Revision > 0 && when.Revision >= c.Lineage.BaseRevision || when.Revision == 0 && !c.began().After(when.Time) {
			break
		}
	}
	if len(chosen.Snapshots) == 0 {
		return chosen, fmt.Errorf("%s; %s", chosen.Gap(), seeWindows)
	}
	return chosen, nil
}

// began is the earliest sign of a generation. A recovery takes the first revision from its clock, unless that is too low.
func (c StoredCluster) began() time.Time {
	var oldest time.Time
	if len(c.Snapshots) > 0 {
		oldest = c.Snapshots[len(c.Snapshots)-1].Taken
	} else {
		oldest = c.Changes[0].Until
	}
	if recovered := time.UnixMicro(c.Lineage.BaseRevision); c.Lineage.Generation > 0 && recovered.Before(oldest) {
		return recovered
	}
	return oldest
}

// PointAt is the snapshot and the changes that restore exactly this revision.
func (c StoredCluster) PointAt(revision int64) (record.Point, error) {
	// If the changes from the latest snapshot before it have a gap, those from an earlier one have the same.
	if i := slices.IndexFunc(c.Snapshots, func(s Snapshot) bool { return s.Revision <= revision }); i >= 0 {
		if point := c.extend(c.Snapshots[i], revision); point.Revision == revision {
			return record.ParsePoint(point.Name), nil
		}
	}
	return record.Point{}, c.outside(fmt.Sprint("revision ", revision), revision)
}

// outside names the windows on either side of a revision that none holds.
func (c StoredCluster) outside(what string, revision int64) error {
	windows := c.Windows()
	i := slices.IndexFunc(windows, func(w Window) bool { return w.First <= revision })
	switch {
	case i < 0:
		first := windows[len(windows)-1]
		return fmt.Errorf("the store cannot restore %s: the earliest that it can is revision %d (%s); %s", what, first.First, stamp(first.From), seeWindows)
	case i == 0 && c.Gap() != "":
		return fmt.Errorf("the store cannot restore %s: %s; %s", what, c.Gap(), seeWindows)
	case i == 0:
		return fmt.Errorf("the store cannot restore %s: the latest that it can is revision %d (%s), in generation %d; %s", what, windows[0].Last, stamp(windows[0].Until), c.Lineage.Generation, seeWindows)
	}
	return fmt.Errorf("the store cannot restore %s: it lacks the changes between revision %d (%s) and revision %d (%s); use one of those",
		what, windows[i].Last, stamp(windows[i].Until), windows[i-1].First, stamp(windows[i-1].From))
}

// SegmentAt is the segment that must be read to tell which revision a time had, if there is one.
func (c StoredCluster) SegmentAt(t time.Time) (Segment, bool) {
	return find(c.Changes, func(s Segment) bool { return s.Until.After(t) })
}

// RevisionAt is the revision that the cluster had at a time. Within is the last by then in SegmentAt, or 0.
// Where changes are missing around that time it fails, rather than take an older state for it.
func (c StoredCluster) RevisionAt(t time.Time, within int64) (int64, error) {
	revision := within
	for _, s := range c.Changes {
		if s.Until.After(t) {
			break
		}
		revision = max(revision, s.Last)
	}
	for _, s := range c.Snapshots {
		if !s.Taken.After(t) {
			revision = max(revision, s.Revision)
		}
	}
	_, next := c.Changes.Chain(revision, revision+1)
	last := revision >= max(c.Changes.end().Last, c.Snapshots[0].Revision)
	idle := slices.ContainsFunc(c.Snapshots, func(s Snapshot) bool { return s.Revision == revision && !s.Taken.Before(t) })
	if _, err := c.PointAt(revision); err == nil && (next > revision || last || idle) {
		return revision, nil
	}
	// A window's start is shown in whole seconds, and that must name it.
	for _, w := range c.Windows() {
		if w.From.Truncate(time.Second).Equal(t) {
			return w.First, nil
		}
	}
	return 0, c.outside(stamp(t), revision)
}

// PastTheEnd judges a time that is later than all that the store has of a cluster. The store cannot tell whether nothing
// has changed or nothing was shipped. If the cluster runs, it can; otherwise that is a doubt.
func (v *View) PastTheEnd(c StoredCluster, revision int64, t time.Time) (doubt string, err error) {
	end := c.Windows()[0]
	if revision < end.Last || !t.After(end.Until) {
		return "", nil
	}
	var live int64
	for _, p := range v.Probes {
		if p.ClusterID == c.ClusterID && p.Members != nil {
			live = max(live, p.Revision)
		}
	}
	switch stream := v.StreamOf(c.ClusterID); {
	case live == 0:
		return fmt.Sprintf("the store has nothing of generation %d after revision %d (%s), so any change between then and %s is missing", c.Lineage.Generation, revision, stamp(end.Until), stamp(t)), nil
	case live <= revision, stream.Revision > 0 && stream.Revision <= revision && !stream.Current.Before(t):
		return "", nil
	}
	return "", fmt.Errorf("the store cannot restore %s: it ends at revision %d (%s), and the cluster has changed since; wait for the stream, or use --at %[2]d", stamp(t), revision, stamp(end.Until))
}
