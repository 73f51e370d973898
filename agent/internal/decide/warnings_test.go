package decide

import (
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// expectWarning takes "" for none.
func expectWarning(t *testing.T, name, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

func TestWarningsOfTheWholeCluster(t *testing.T) {
	idOfC := bootstrap.MemberID("c")
	tell := func(v *View, name string, change func(*Message)) {
		message := v.Messages[name]
		change(&message)
		v.Messages[name] = message
	}
	fill := func(size, inUse, quota int64) func(*View) {
		return func(v *View) {
			v.Probes[1].Size, v.Probes[1].SizeInUse, v.Probes[1].Quota = size<<20, inUse<<20, quota<<20
		}
	}
	etcdDown := func(v *View) { v.Quorums[0].Members[2].Answers, v.Probes = false, v.Probes[:2] }
	machineDown := func(v *View) { etcdDown(v); delete(v.Messages, "c"); v.Peers[1].Agent = nil }
	dead := func(v *View) { machineDown(v); v.Self.Dead = []record.ID{idOfC} }
	maintainedFor := func(d time.Duration) func(*View) {
		return func(v *View) {
			v.Now = time.Unix(1e9, 0)
			tell(v, "b", func(m *Message) { m.Status.Maintenance.Since = v.Now.Add(-d) })
		}
	}
	odd := func(v *View) { tell(v, "c", func(m *Message) { m.Settings = Settings{"recovery": 2, "new": 1} }) }
	for name, c := range map[string]struct {
		change func(*View)
		// held is why c holds the lock.
		held  PauseReason
		count int
		says  string
	}{
		"all well":                 {change: func(*View) {}},
		"under the quota's mark":   {change: fill(79, 79, 100)},
		"near the quota":           {fill(80, 70, 100), "", 1, "the database of b is at 80% of its quota (80 MiB of 100 MiB, 70 MiB in use), and at 100% etcd takes no writes; delete keys"},
		"near it, with free pages": {fill(90, 10, 100), "", 1, "its agent defragments it"},
		"with no quota":            {change: fill(9000, 9000, -1)},
		"with an unknown quota":    {change: fill(9000, 9000, 0)},
		"with its agent's word for the quota": {func(v *View) {
			fill(90, 90, 0)(v)
			tell(v, "b", func(m *Message) { m.Status.Vitals.Quota = 100 << 20 })
		}, "", 1, "at 90%"},
		"over the quota":    {change: func(v *View) { fill(100, 100, 100)(v); v.Probes[1].Errors = []string{"alarm:NOSPACE"} }},
		"one voter":         {change: func(v *View) { v.Quorums[0].Members = v.Quorums[0].Members[:1] }},
		"two and a learner": {func(v *View) { v.Quorums[0].Members[2].Learner = true }, "", 1, "two voters"},
		"one of five down": {change: func(v *View) {
			etcdDown(v)
			v.Quorums[0].Members = append(v.Quorums[0].Members, Member{Answers: true}, Member{Answers: true})
		}},
		"a reboot":                 {machineDown, Rebooting, 1, "2 of 3 voters answer, so one more failure loses quorum; bring back c "},
		"a dead etcd":              {func(v *View) { etcdDown(v); v.Self.Dead = []record.ID{idOfC} }, "", 1, "2 of 3"},
		"a dead machine":           {dead, "", 2, "run 'etcdboot leave c'"},
		"one with the lock":        {dead, Rebooting, 2, "run 'etcdboot maintenance end c'"},
		"one that was restarting":  {dead, Restarting, 2, "run 'etcdboot leave c'"},
		"one that a peer has seen": {func(v *View) { machineDown(v); v.Peers[0].Agent.Dead = []record.ID{idOfC} }, "", 2, "the machine of c seems dead"},
		"one with an odd name":     {func(v *View) { dead(v); v.Quorums[0].Members[2].Name = "c; halt" }, "", 2, "leave 'c; halt'"},
		"a short maintenance":      {change: maintainedFor(59 * time.Minute)},
		"a long one":               {maintainedFor(61 * time.Minute), "", 1, "run 'etcdboot maintenance end' on b"},
		"an odd setting":           {odd, "", 1, "between nodes: recovery (a, b | c);"},
		"during a roll":            {change: func(v *View) { odd(v); tell(v, "b", func(m *Message) { m.Turn.Queued = true }) }},
		"an agent that tells none": {change: func(v *View) { tell(v, "c", func(m *Message) { m.Settings = nil }) }},
		"an agent of no member":    {change: func(v *View) { v.Messages["d"] = Message{Settings: Settings{"recovery": 2}} }},
	} {
		v := View{Facts: among(founder("a"), founder("b"), founder("c")).and(quorum("a b c")), DryRun: true, Messages: map[string]Message{}}
		for _, m := range v.Quorums[0].Members {
			v.Probes, v.Messages[m.Name] = append(v.Probes, Probe{MemberID: m.ID}), Message{Settings: Settings{"recovery": 1}}
		}
		c.change(&v)
		if got := v.ClusterWarnings(v.Quorums[0], Pause{c.held, idOfC}); len(got) != c.count || !strings.Contains(strings.Join(got, "\n"), c.says) {
			t.Errorf("%s: got %q, want %d with %q", name, got, c.count, c.says)
		}
	}
}

func TestWhichSettingsShouldBeEqual(t *testing.T) {
	flag := func(name, value string) func(*View) {
		return func(v *View) { v.Config.Etcd.Flags = map[string]string{name: value} }
	}
	for name, c := range map[string]struct {
		change func(*View)
		differ string
	}{
		"a quota":                {flag("quota-backend-bytes", "1"), "nodes: etcd.flags.quota-backend-bytes (a | b);"},
		"a default, written out": {flag("election-timeout", "1000"), ""},
		"a log level":            {flag("log-level", "debug"), ""},
		"another tool's flags":   {func(v *View) { flag("election-timeout", "5000")(v); v.External = true }, ""},
		"a member":               {func(v *View) { v.Config.Members[0].Address = "new" }, "nodes: members (a | b);"},
		"the members' order":     {func(v *View) { m := v.Config.Members; m[0], m[1] = m[1], m[0] }, ""},
		"discovered members":     {func(v *View) { v.Config.Members, v.Config.Compared.Discovered = nil, true }, ""},
		"a store":                {func(v *View) { v.Config.Compared.Store = "s3://secret" }, "nodes: backup.store (a | b);"},
		"no store":               {func(v *View) { v.Config.Compared.Store, v.Config.BackupEvery = "", 0 }, "nodes: backup.store (a | b);"},
		"a store's mount point":  {func(v *View) { v.Config.Compared.Store = "file:///nfs" }, ""},
		"a recipient":            {func(v *View) { v.Config.Compared.AgeRecipients = []string{"age1"} }, "nodes: backup.ageRecipients (a | b);"},
	} {
		usual := func() *View {
			return &View{Config: Config{Members: []ConfiguredMember{{"a", "a"}, {"b", "b"}}, BackupEvery: 1, Compared: Compared{Store: "file:///backup"}}}
		}
		other := usual()
		c.change(other)
		expectWarning(t, name, settingsWarning(differences(map[string]Settings{"a": usual().settings(), "b": other.settings()})), c.differ)
	}
}

func TestWhenAQuarantineIsLarge(t *testing.T) {
	for name, c := range map[string]struct {
		mebibytes, free, total int64
		says                   string
	}{
		"empty, on a full volume": {0, 0, 1000, ""},
		"one small member":        {130, 700, 1000, ""},
		"more than is free":       {400, 300, 1000, "takes 400 MiB"},
		"a tenth":                 {2048, 10000, 20480, "quarantine purge"},
		"on a large volume":       {2048, 90000, 100000, ""},
		"on an unknown one":       {2048, 0, 0, ""},
	} {
		expectWarning(t, name, QuarantineWarning(c.mebibytes<<20, Space{Free: c.free << 20, Total: c.total << 20}), c.says)
	}
}

func TestALockOutNamesItsCause(t *testing.T) {
	for name, c := range map[string]struct{ got, want string }{
		"let in":         {LockOutWarning(FullAccess, "etcdboot"), ""},
		"not root":       {LockOutWarning(NotRoot, "etcdboot"), `no user "etcdboot" with the root role; run 'etcdboot auth setup'`},
		"no common name": {LockOutWarning(Nameless, ""), "pki.client"},
		"no flag":        {LockOutWarning(Nameless, "etcdboot"), "--client-cert-auth"},
		"etcd's refusal": {ExplainDenial("etcdserver: user name not found"), "run 'etcdboot auth setup'"},
		"that of 3.5":    {ExplainDenial("save: auth: user not found"), "run 'etcdboot auth setup'"},
		"that of a file": {strings.TrimPrefix(ExplainDenial("open /x: permission denied"), "open /x: permission denied"), ""},
	} {
		expectWarning(t, name, c.got, c.want)
	}
}
