package decide

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestWhatHastensAStartedEtcd(t *testing.T) {
	const own, cluster record.ID = 2, 0xc1
	founding := []Step{{Effect: StageFounder}, startEtcd}
	for name, c := range map[string]struct {
		steps   []Step
		members []record.ID
		// quorum is the cluster that has one.
		quorum record.ID
		err    error
		want   []TaskKind
	}{
		"the founder with the lowest ID": {steps: founding, members: []record.ID{3, own, 4}, want: []TaskKind{Campaign}},
		"another founder":                {steps: founding, members: []record.ID{3, own, 1}},
		"the only founder":               {steps: founding, members: []record.ID{own}},
		"a founder that did not start":   {steps: founding, members: []record.ID{own, 3, 4}, err: errors.New("no binary")},
		"a founder that comes late":      {steps: founding, members: []record.ID{own, 3, 4}, quorum: cluster, want: []TaskKind{Heartbeat}},
		"a restart beside a quorum":      {members: []record.ID{own, 3, 4}, quorum: cluster, want: []TaskKind{Heartbeat}},
		"a restart of all":               {members: []record.ID{own, 3, 4}},
		"a restart beside strangers":     {members: []record.ID{own, 3, 4}, quorum: strangerID},
	} {
		r := Round{Plan: Plan{Steps: c.steps}, Memory: Memory{}.clone()}
		rec := &r.View.Self.Record
		rec.Launch = record.Launch{ClusterID: cluster, MemberID: own}
		for _, id := range c.members {
			rec.Members = append(rec.Members, record.Member{ID: id})
		}
		if c.quorum != 0 {
			r.View.Quorums = []Quorum{{ClusterID: c.quorum}}
		}
		var got []TaskKind
		for _, task := range r.After(startEtcd, Outcome{Err: c.err}, time.Time{}) {
			got = append(got, task.Kind)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
