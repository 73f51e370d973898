package decide

import (
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestOnlyProofOfBothAddressesMovesAMember(t *testing.T) {
	moves := map[[2]Answer]bool{{No, Yes}: true}
	for _, last := range []Answer{Yes, No, Unknown} {
		for _, configured := range []Answer{Yes, No, Unknown} {
			if got := HasMoved(last, configured); got != moves[[2]Answer{last, configured}] {
				t.Errorf("HasMoved(%q, %q) = %v", last, configured, got)
			}
		}
	}
}

func TestTheRemedyForAnEtcdThatServesNobody(t *testing.T) {
	const short, long = OutOfService, time.Hour
	for name, c := range map[string]struct {
		Outage
		want Remedy
	}{
		"nothing else to try":                 {Outage{Voted: true, Silent: long, Exits: 9}, LeaveAlone},
		"new settings at a slow start":        {Outage{Voted: true, Differs: true, Quorum: true, Silent: short}, LeaveAlone},
		"new settings after one exit":         {Outage{Voted: true, Differs: true, Exits: 1}, LeaveAlone},
		"the old settings keep exiting":       {Outage{Voted: true, Differs: true, MovesPeer: true, Exits: 2}, TryConfigured},
		"the old settings do not start":       {Outage{Voted: true, Differs: true, Unstartable: true}, TryConfigured},
		"left out of a quorum for long":       {Outage{Voted: true, Differs: true, MovesPeer: true, Listening: true, Quorum: true, Silent: long}, TryConfigured},
		"new flags and long without quorum":   {Outage{Voted: true, Differs: true, Listening: true, Silent: long}, TryConfigured},
		"a new peer port while peers are off": {Outage{Voted: true, Differs: true, MovesPeer: true, Listening: true, Silent: long}, LeaveAlone},
		"a new peer port for a dead one":      {Outage{Voted: true, Differs: true, MovesPeer: true, Silent: long}, TryConfigured},
		"founders that never met":             {Outage{Differs: true, MovesPeer: true, Listening: true, Silent: short}, TryConfigured},
		"founders that have just started":     {Outage{Differs: true, Listening: true}, LeaveAlone},
		"a learner that is catching up":       {Outage{Differs: true, Quorum: true, Silent: short}, LeaveAlone},
		"new CAs during an election":          {Outage{Voted: true, Stale: true}, LeaveAlone},
		"new CAs bring no other settings":     {Outage{Voted: true, Stale: true, Differs: true, Silent: short}, StartAgain},
		"its address has left":                {Outage{Voted: true, Stale: true, Moved: true}, StartAgain},
		"it answers at the new address":       {Outage{Voted: true, Stale: true, Moved: true, Serving: true}, LeaveAlone},
	} {
		c.Timeout = 2 * time.Minute
		if got := c.Remedy(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAQuotaIsNotLoweredOntoTheDatabase(t *testing.T) {
	for _, c := range []struct {
		size, from, to int64
		want           bool
	}{
		{500, 2000, 1000, true}, {950, 2000, 1000, false}, {5000, -1, 1000, false},
		{5000, 1000, 1000, true}, {5000, 1000, 2000, true}, {5000, 1000, -1, true},
	} {
		if got := QuotaFits(c.size, c.from, c.to); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

// votersThatAnswer has the IDs 1, 2 and so on.
func votersThatAnswer(answers ...bool) (q Quorum) {
	for i, answer := range answers {
		q.Members = append(q.Members, Member{Member: record.Member{ID: record.ID(i + 1), Name: string(rune('a' + i))}, Answers: answer})
	}
	return q
}

func TestASecondListMustMatchTheFirst(t *testing.T) {
	q := votersThatAnswer(true, true, true)
	demoted := q.List()
	demoted[2].Learner = true
	if err := q.StillHolds(2, q.List()); err != nil {
		t.Error(err)
	}
	for name, now := range map[string][]record.Member{"silence": nil, "a removal": q.List()[:2], "another role": demoted} {
		if q.StillHolds(2, now) == nil {
			t.Errorf("%s went unnoticed", name)
		}
	}
}

func TestNoSecondVoterMovesOutOfReach(t *testing.T) {
	whole, lessOne := votersThatAnswer(true, true, true, true, true), votersThatAnswer(true, true, true, true, false)
	for name, c := range map[string]struct {
		q           Quorum
		there, want bool
	}{
		"the first to move":      {whole, false, true},
		"after one that is lost": {lessOne, false, false},
		"to where others are":    {lessOne, true, true},
	} {
		if err := c.q.CanMove(c.there); (err == nil) != c.want {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
