package decide

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestWhenAdoptMayStopAMember(t *testing.T) {
	busy := []PeerTurn{{"b", 2, Turn{Busy: Restarting}}}
	for name, c := range map[string]struct {
		voters   int
		downtime bool
		change   func(*AdoptionFacts)
		locks    bool
		state    ChangeState
		says     string
	}{
		"all answer":          {3, false, func(*AdoptionFacts) {}, true, "", ""},
		"stopped already":     {3, false, func(f *AdoptionFacts) { f.Running, f.Quorum = false, Quorum{} }, false, "", ""},
		"one is silent":       {3, true, func(f *AdoptionFacts) { f.Quorum.Members[1].Answers = false }, false, Waiting, "would cost cluster main its quorum"},
		"one of five is":      {5, false, func(f *AdoptionFacts) { f.Quorum.Members[1].Answers = false }, true, "", ""},
		"no quorum":           {3, true, func(f *AdoptionFacts) { f.Quorum = Quorum{} }, false, Waiting, "no member answers"},
		"two":                 {2, false, func(*AdoptionFacts) {}, false, Waiting, "--allow-downtime"},
		"two and a learner":   {3, false, func(f *AdoptionFacts) { f.Known[2].Learner = true }, false, Waiting, "--allow-downtime"},
		"two, with downtime":  {2, true, func(*AdoptionFacts) {}, false, "", ""},
		"an agent rolls":      {3, false, func(f *AdoptionFacts) { f.Turns = busy }, false, Queued, "b is restarting, and goes first"},
		"its own agent rolls": {3, false, func(f *AdoptionFacts) { f.Claim, f.Holder = Restarting, 1 }, false, Queued, "agent is restarting a"},
		"and has stopped it":  {3, false, func(f *AdoptionFacts) { f.Claim, f.Running = Restarting, false }, false, Queued, "agent is restarting a"},
		"a killed run's lock": {3, false, func(f *AdoptionFacts) { f.Holder = 1 }, true, "", ""},
		"another node's lock": {3, false, func(f *AdoptionFacts) { f.Holder = 2 }, false, Waiting, "finish or revert"},
	} {
		f := AdoptionFacts{Cluster: "main", Running: true}
		for i := range c.voters {
			f.Known = append(f.Known, record.Member{ID: record.ID(i + 1), Name: string(rune('a' + i))})
			f.Quorum.Members = append(f.Quorum.Members, Member{Member: f.Known[i], Answers: true})
		}
		f.Self = f.Known[0]
		c.change(&f)
		lock, verdict := MayAdopt(f, c.downtime)
		if (lock.Pause == Pause{Adopting, 1}) != c.locks || verdict.State != c.state || !strings.Contains(verdict.Reason+verdict.Next, c.says) {
			t.Errorf("%s: got %+v, %+v", name, lock.Pause, verdict)
		}
	}
}

func TestWhichOldCertificatesAMemberMayGoBackTo(t *testing.T) {
	now := time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)
	later := now.Add(time.Hour)
	for name, c := range map[string]struct {
		OldCertificate
		says string
	}{
		"valid":           {OldCertificate{End: later, Trusted: Yes}, ""},
		"no CA to ask":    {OldCertificate{End: later, Trusted: Unknown}, ""},
		"expired":         {OldCertificate{End: now, Trusted: Yes}, "expired on 2027-01-02"},
		"of a dropped CA": {OldCertificate{End: later, Trusted: No}, "no longer trust"},
		"gone":            {OldCertificate{Unreadable: errors.New("no such file")}, "no such file"},
	} {
		if err := CheckOldCertificate(c.OldCertificate, now); (err == nil) != (c.says == "") || err != nil && !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestWhichUnitsCanBeTakenOver(t *testing.T) {
	for says, change := range map[string]func(*UnitFacts){
		"":                      func(*UnitFacts) {},
		"--unit":                func(u *UnitFacts) { u.LoadState, u.Running, u.RunsEtcd = "not-found", false, false },
		"is not running":        func(u *UnitFacts) { u.Running, u.RunsEtcd = false, false },
		"if it starts a contai": func(u *UnitFacts) { u.RunsEtcd = false },
		"etcd in a container":   func(u *UnitFacts) { u.Contained = true },
		"DynamicUser":           func(u *UnitFacts) { u.DynamicUser = true },
		"api.service would not": func(u *UnitFacts) { u.Tied = []string{"api.service"} },
	} {
		u := UnitFacts{Name: "etcd.service", LoadState: "loaded", Running: true, RunsEtcd: true}
		change(&u)
		if err := CheckUnit(u); (err == nil) != (says == "") || err != nil && !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func TestWhatMustBeThereForARevert(t *testing.T) {
	for says, s := range map[string]OldStarter{
		"":                       {Unit: "etcd.service", LoadState: "loaded", Binary: "/etcd", Version: "3.5", MemberVersion: "3.5"},
		"etcd.service is masked": {Unit: "etcd.service", LoadState: "masked"},
		"without /etcd":          {Missing: []string{"/etcd"}},
		"install etcd 3.5":       {Binary: "/etcd", Version: "3.6", MemberVersion: "3.5"},
	} {
		expectRefusal(t, says, CheckOldStarter(s), says)
	}
}
