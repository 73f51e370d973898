package decide

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// wantObjection takes "" for none.
func wantObjection(t *testing.T, name string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("%s: got %v, want %q", name, err, want)
	}
}

func TestWhenACommandMayMakeARequest(t *testing.T) {
	open := record.Request{Command: record.Leave}
	for name, c := range map[string]struct {
		facts Facts
		want  string
	}{
		"intact":             {Facts{Self: Report{Disk: Intact}}, ""},
		"external":           {Facts{External: true}, "cluster main has 'membership: external'"},
		"no disk":            {Facts{Self: Report{Disk: Unavailable}}, "not attached; attach it"},
		"an open request":    {Facts{Request: open}, "an earlier leave"},
		"an overdue request": {Facts{Request: open, Overdue: true}, ""},
	} {
		wantObjection(t, name, MayRequest("main", c.facts, Plan{Reason: "not attached", Next: "attach it"}), c.want)
	}
}

func TestWhenARequestIsStuck(t *testing.T) {
	refusal := Plan{Action: Refuse, Rule: RuleObstacle, Reason: "no room", Next: "make some"}
	for name, c := range map[string]struct {
		plan   Plan
		agent  string
		status Status
		age    time.Duration
		want   string
	}{
		"under way":                 {Plan{Action: Wait}, "b", Status{Action: Recover}, time.Hour, ""},
		"failing":                   {Plan{}, "b", Status{Action: Recover, Failure: "EIO"}, time.Minute, "b keeps trying, but EIO"},
		"an earlier failure":        {Plan{}, "b", Status{Action: Recover, Failure: "EIO"}, time.Second, ""},
		"no source is left":         {Plan{}, "b", Status{Action: Wait, Rule: RuleQuorumGone, Reason: "ours has none", Next: "name one"}, 0, "ours has none; name one"},
		"another's has no source":   {Plan{}, "b", Status{Action: Wait, Rule: RuleQuorumGone, Reason: "theirs has none"}, 0, ""},
		"the agent refuses too":     {refusal, "a", Status{Action: Refuse, Rule: RuleObstacle}, 0, "refuse: no room; make some"},
		"it refuses something else": {refusal, "a", Status{Action: Refuse, Rule: RuleRequest}, 0, ""},
		"a peer refuses":            {refusal, "b", Status{Action: Refuse, Rule: RuleObstacle}, 0, ""},
	} {
		wantObjection(t, name, RequestStuck("a", c.plan, map[string]Message{c.agent: {Status: c.status}}, "ours", c.age), c.want)
	}
}

func TestWhenRecloneAndPurgeAreDangerous(t *testing.T) {
	for _, c := range []struct {
		fromImage      bool
		quorums        int
		reclone, purge bool
	}{{true, 0, true, true}, {false, 0, false, true}, {true, 1, false, false}, {false, 1, false, false}} {
		f := Facts{Self: Report{Damage: record.Damage{FromImage: c.fromImage}}, Quorums: make([]Quorum, c.quorums)}
		if RecloneMayFound(f) != c.reclone || QuarantineMayBeAll(f) != c.purge {
			t.Errorf("%+v does not hold", c)
		}
	}
}

func TestWhenARecloneIsDone(t *testing.T) {
	for name, c := range map[string]struct {
		wasForeign, voting bool
		quorums            int
		now, id            record.ID
		done               bool
	}{
		"still the old member":         {false, true, 1, 1, 0, false},
		"a learner":                    {false, false, 1, 2, 0, false},
		"votes again":                  {false, true, 1, 2, 2, true},
		"quorum has gone":              {false, false, 0, 0, 0, false},
		"an image with no cluster yet": {true, false, 0, 0, 0, true},
		"an image with one to copy":    {true, false, 1, 0, 0, false},
	} {
		before, now := Facts{Self: Report{Disk: Intact}}, Facts{Quorums: make([]Quorum, c.quorums)}
		if before.Self.Record.Launch.MemberID, now.Self.Record.Launch.MemberID = 1, c.now; c.wasForeign {
			before.Self.Disk = Foreign
		}
		if id, done := RecloneOutcome(before, now, c.voting); id != c.id || done != c.done {
			t.Errorf("%s: got %s, %t", name, id, done)
		}
	}
}

func TestWhichSnapshotARecoveryVerifies(t *testing.T) {
	var chosen, fallback Recovery
	chosen.Source.Snapshot, fallback.Fallback.Name = "s", "f"
	fallback.Survivors = make([]string, 1)
	for name, c := range map[string]struct {
		plan   Recovery
		named  record.Source
		name   string
		needed bool
	}{
		"chosen":            {chosen, record.Source{}, "s", true},
		"named":             {chosen, record.Source{Snapshot: "s"}, "", false},
		"beside a survivor": {fallback, record.Source{}, "f", false},
		"none":              {Recovery{}, record.Source{}, "", false},
	} {
		if got, needed := c.plan.SnapshotToVerify(c.named); got != c.name || needed != c.needed {
			t.Errorf("%s: got %q, %t", name, got, needed)
		}
	}
}

func TestWhoseCertificateWouldLetAnOutsiderIn(t *testing.T) {
	listed := []string{"a.example"}
	for _, c := range []struct {
		hosts []string
		ca    PeerCA
		want  bool
	}{
		{[]string{"other"}, PeerCA{true, true, listed}, true},
		{[]string{"other", "A.example."}, PeerCA{true, true, listed}, false},
		{nil, PeerCA{true, true, listed}, false},
		{[]string{"other"}, PeerCA{false, true, listed}, false},
		{[]string{"other"}, PeerCA{true, false, listed}, false},
		{[]string{"other"}, PeerCA{true, true, nil}, false},
	} {
		if got := LetsOutsiderIn(c.hosts, []PeerCA{c.ca}); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
