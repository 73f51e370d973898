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
		end    LogEnd
		want   []TaskKind
	}{
		"the founder with the lowest ID": {steps: founding, members: []record.ID{3, own, 4}, want: []TaskKind{Campaign}},
		"another founder":                {steps: founding, members: []record.ID{3, own, 1}},
		"the only founder":               {steps: founding, members: []record.ID{own}},
		"a founder that did not start":   {steps: founding, members: []record.ID{own, 3, 4}, err: errors.New("no binary")},
		"a founder that comes late":      {steps: founding, members: []record.ID{own, 3, 4}, quorum: cluster, want: []TaskKind{Heartbeat}},
		"a restart beside a quorum":      {members: []record.ID{own, 3, 4}, quorum: cluster, want: []TaskKind{Heartbeat}},
		"a restart of all":               {members: []record.ID{own, 3, 4}, end: LogEnd{2, 9}, want: []TaskKind{Reelect}},
		"a restart of the only one":      {members: []record.ID{own}, end: LogEnd{2, 9}},
		"a restart in an unknown term":   {members: []record.ID{own, 3, 4}, end: LogEnd{0, 9}},
		"a restart beside strangers":     {members: []record.ID{own, 3, 4}, quorum: strangerID},
	} {
		r := Round{Plan: Plan{Rule: RuleIntact, Steps: c.steps}, Memory: Memory{}.clone(), View: View{logEnd: c.end}}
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

func TestWhoStandsAfterARestartOfAll(t *testing.T) {
	const own record.ID = 2
	for name, c := range map[string]struct {
		other   record.ID
		booted  LogEnd
		serving bool
		want    Answer
	}{
		"a shorter log":             {1, LogEnd{5, 9}, false, Yes},
		"a longer log":              {3, LogEnd{5, 11}, false, No},
		"a longer, of an old term":  {1, LogEnd{4, 11}, false, Yes},
		"the same, and a higher ID": {3, LogEnd{5, 10}, false, Yes},
		"the same, and a lower ID":  {1, LogEnd{5, 10}, false, No},
		"one that may still lead":   {3, LogEnd{}, true, No},
		"one that is not started":   {3, LogEnd{}, false, Unknown},
	} {
		said := Message{Booted: c.booted, Report: &Report{Serving: c.serving, Record: record.Volume{Launch: record.Launch{MemberID: c.other}}}}
		if got := StandsBefore(own, LogEnd{5, 10}, c.other, said); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		if got := StandsBefore(own, LogEnd{5, 10}, 7, said); got != Unknown {
			t.Errorf("%s, of another member: got %q", name, got)
		}
	}
}
