package decide

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestWhichKeysANamespaceHas(t *testing.T) {
	for _, c := range []struct {
		registry, namespace, key string
		want                     bool
	}{
		{"/registry", "shop", "/registry/namespaces/shop", true},
		{"/registry", "shop", "/registry/configmaps/shop/settings", true},
		{"/registry", "shop", "/registry/services/specs/shop/web", true},
		{"/registry", "shop", "/registry/services/endpoints/shop/web", true},
		{"/registry", "shop", "/registry/example.com/widgets/shop/one", true},
		{"/registry", "shop", "/registry/namespaces/shop-2", false},
		{"/registry", "shop", "/registry/configmaps/shop-2/shop", false},
		{"/registry", "shop", "/registry/clusterroles/shop", false},
		{"/registry", "shop", "/registry/example.com/gadgets/shop", false},
		{"/registry", "shop", "/registry/example.com/shop/cluster-wide", false},
		{"/registry", "shop", "/registry/example.com/shop/other/one", false},
		{"/registry", "shop", "/registry2/configmaps/shop/settings", false},
		{"/registry", "specs", "/registry/services/specs/shop/web", false},
		{"/registry", "specs", "/registry/services/specs/specs/web", true},
		{"kubernetes.io/", "shop", "/kubernetes.io/pods/shop/web", true},
		{"kubernetes.io/", "shop", "/registry/pods/shop/web", false},
		{"/", "shop", "/pods/shop/web", true},
		{"/etcdboot", "shop", "/etcdboot/pods/shop/web", false},
	} {
		if got := (KeySelection{Namespaces: []string{c.namespace}, Registry: c.registry}).Has(c.key); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func expectRefusal(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", what, err, want)
	}
}

func TestASelectionOfKeysIsChecked(t *testing.T) {
	for want, s := range map[string]KeySelection{
		"":                  {Prefixes: []string{"/", "/etcdboot"}, Namespaces: []string{"a-1"}},
		"say which keys":    {},
		"--prefix is empty": {Prefixes: []string{"/a", ""}},
		"the agent's own":   {Prefixes: []string{LockKey}},
		`"a,b" is not`:      {Namespaces: []string{"a,b"}},
		`"" is not`:         {Namespaces: []string{""}},
	} {
		expectRefusal(t, fmt.Sprint(s), s.Check(), want)
	}
}

func TestWhichKeysAreWritten(t *testing.T) {
	old, other := KeyState{Digest: [32]byte{1}, Size: 5, Modified: 3}, KeyState{Digest: [32]byte{2}, Modified: 9}
	leased := func(k KeyState, id int64) KeyState { k.Lease = id; return k }
	writes := func(w KeyWrite) KeyPlan { w.Key, w.Size = "/a", 5; return KeyPlan{Rounds: [][]KeyWrite{{w}}} }
	for name, c := range map[string]struct {
		key       KeyPair
		overwrite bool
		want      KeyPlan
	}{
		"missing":                     {KeyPair{"/a", old, KeyState{}, 0}, false, writes(KeyWrite{})},
		"the same":                    {KeyPair{"/a", old, old, 0}, true, KeyPlan{Same: 1}},
		"the same under a new lease":  {KeyPair{"/a", leased(old, 7), leased(old, 8), 30}, true, KeyPlan{Same: 1}},
		"different":                   {KeyPair{"/a", old, other, 0}, false, KeyPlan{Differing: []string{"/a"}}},
		"different, overwritten":      {KeyPair{"/a", old, other, 0}, true, writes(KeyWrite{Unchanged: 9})},
		"not selected":                {KeyPair{"a", old, KeyState{}, 0}, true, KeyPlan{}},
		"the agent's":                 {KeyPair{LockKey, old, KeyState{}, 0}, true, KeyPlan{}},
		"had a lease":                 {KeyPair{"/a", leased(old, 7), KeyState{}, 30}, false, writes(KeyWrite{TTL: 30})},
		"had a lease that is unknown": {KeyPair{"/a", leased(old, 7), KeyState{}, 0}, false, writes(KeyWrite{TTL: 60})},
		"had a lease, and has none":   {KeyPair{"/a", leased(old, 7), other, 30}, true, writes(KeyWrite{Unchanged: 9, TTL: 30})},
		"had a lease, and has one":    {KeyPair{"/a", leased(old, 7), leased(other, 8), 30}, true, writes(KeyWrite{Unchanged: 9, Lease: 8})},
		"had no lease, and has one":   {KeyPair{"/a", old, leased(other, 8), 0}, true, writes(KeyWrite{Unchanged: 9, Lease: 8})},
	} {
		if got := PlanKeys(KeySelection{Prefixes: []string{"/"}, Registry: DefaultRegistry}, []KeyPair{c.key}, c.overwrite); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestInWhichRoundsKeysAreWritten(t *testing.T) {
	key := func(name string, created, size int64) KeyPair {
		return KeyPair{Key: name, Then: KeyState{Created: created, Size: size}}
	}
	// An object's UID is its resource. All are named a, but for the outsider.
	object := func(resource ObjectUID, created int64, owners ...ObjectUID) KeyPair {
		k := KeyPair{Key: "/registry/" + string(resource) + "/a", Then: KeyState{Created: created, Ownership: Ownership{UID: resource}}}
		for _, uid := range owners {
			owner := Owner{UID: uid, Name: "a"}
			if uid == "outsider" {
				owner.Name = "outsider"
			}
			k.Then.Owners = append(k.Then.Owners, owner)
		}
		return k
	}
	encrypted := func(resource string, created int64) KeyPair { return key("/registry/"+resource+"/a", created, 1) }
	existing := func(k KeyPair) KeyPair { k.Now.Modified = 99; return k }
	var many []KeyPair
	for range 33 {
		many = append(many, key("/k", 1, 0))
	}
	for name, c := range map[string]struct {
		keys []KeyPair
		want string
	}{
		"owners first, one by one, and the namespace last": {
			[]KeyPair{object("deployments", 3), object("namespaces", 2), object("pods", 5, "replicasets"), object("replicasets", 4, "deployments")},
			"deployments | replicasets | wait pods | wait namespaces",
		},
		"one wait for each level": {
			[]KeyPair{object("a1", 1), object("a2", 2, "a1"), object("a3", 3, "a2"), object("b1", 4), object("b2", 5, "b1"), object("b3", 6, "b2")},
			"a1 | b1 | a2 | b2 | wait a3 | b3",
		},
		"a younger owner":               {[]KeyPair{object("claims", 1, "statefulsets"), object("statefulsets", 2)}, "statefulsets | claims"},
		"two owners":                    {[]KeyPair{object("x", 1, "y", "z"), object("y", 2, "z"), object("z", 3)}, "z | y | wait x"},
		"an owner's owner that is back": {[]KeyPair{existing(object("x", 1)), object("y", 2, "x"), object("z", 3, "y")}, "y | wait z"},
		"an owner that is back":         {[]KeyPair{object("x", 1), existing(object("y", 2, "x")), object("z", 3, "y")}, "x | z"},
		"a ring of owners":              {[]KeyPair{object("x", 1, "y"), object("y", 2, "x")}, "x | wait y"},
		"owned by the namespace":        {[]KeyPair{object("namespaces", 1), object("x", 2, "namespaces"), object("y", 3)}, "y | wait namespaces | x"},
		"namespaces alone":              {[]KeyPair{object("namespaces", 1), key("/registry/namespaces/b", 2, 1)}, "namespaces | namespaces/b"},
		"encrypted, and adopted":        {[]KeyPair{encrypted("secrets", 1), object("certificates", 2)}, "certificates | secrets"},
		"an encrypted owner":            {[]KeyPair{object("x", 2, "unread"), encrypted("secrets", 1), object("y", 3, "x")}, "secrets | x | wait y"},
		"encrypted, below an outsider":  {[]KeyPair{encrypted("secrets", 3), object("x", 1, "outsider"), object("y", 2, "x")}, "x | wait y | secrets"},
		"adopted below an outsider":     {[]KeyPair{encrypted("secrets", 1), object("certificates", 2, "outsider")}, "certificates | secrets"},
		"one wait for each level below an outsider": {
			[]KeyPair{object("a1", 1, "outsider"), object("a2", 2, "a1"), object("b1", 3, "outsider"), object("b2", 4, "b1")},
			"a1 | b1 | wait a2 | b2",
		},
		"all encrypted, by age": {
			[]KeyPair{encrypted("deployments", 3), encrypted("namespaces", 2), encrypted("pods", 5), encrypted("replicasets", 4)},
			"deployments | replicasets | pods | wait namespaces",
		},
		"other keys together": {[]KeyPair{key("/a", 1, 0), key("/b", 2, 0), key("/registry/x", 3, 0), key("/c", 4, 0)}, "/a /b | x | /c"},
		"large values apart":  {[]KeyPair{key("/a", 1, 1), key("/b", 2, 1<<20), key("/c", 3, 600<<10), key("/d", 4, 600<<10), key("/e", 5, 1)}, "/a | /b | /c | /d /e"},
		"not too many":        {many, strings.Repeat("/k ", 32) + "| /k"},
	} {
		var got []string
		for _, round := range PlanKeys(KeySelection{Prefixes: []string{"/"}, Registry: DefaultRegistry}, c.keys, false).Rounds {
			for _, w := range round {
				if w.Wait > 0 {
					got = append(got, "wait")
				}
				name, isObject := strings.CutPrefix(w.Key, "/registry/")
				if isObject {
					name = strings.TrimSuffix(name, "/a")
				}
				got = append(got, name)
			}
			got = append(got, "|")
		}
		if got := strings.Join(got[:len(got)-1], " "); got != c.want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestWhetherEtcdHasRoomForKeys(t *testing.T) {
	small := map[string]string{"quota-backend-bytes": "1000"}
	for name, c := range map[string]struct {
		members []Probe
		flags   map[string]string
		want    string
	}{
		"up to 90%":                {[]Probe{{Size: 640, SizeInUse: 640, Quota: 1000}}, nil, ""},
		"beyond":                   {[]Probe{{Size: 641, SizeInUse: 641, Quota: 1000}}, nil, "over 90%"},
		"into free pages":          {[]Probe{{Size: 900, SizeInUse: 100, Quota: 1000}}, nil, ""},
		"a file that is too large": {[]Probe{{Size: 990, SizeInUse: 100, Quota: 1000}}, nil, "defragment"},
		"the fullest member":       {[]Probe{{Quota: 1000}, {Address: "b:2379", Size: 850, SizeInUse: 850, Quota: 1000}}, nil, "b:2379"},
		"the flags' quota":         {[]Probe{{Size: 850, SizeInUse: 850}}, small, "over 90%"},
		"etcd's word first":        {[]Probe{{Size: 850, SizeInUse: 850, Quota: 2000}}, small, ""},
		"no quota":                 {[]Probe{{Size: 1 << 40, Quota: -1}}, nil, ""},
		"an alarm":                 {[]Probe{{Errors: []string{"memberID:1 alarm:NOSPACE"}}}, nil, "NOSPACE alarm"},
		"an election":              {[]Probe{{Errors: []string{"etcdserver: no leader"}}}, nil, ""},
	} {
		// This adds 260 bytes at most.
		expectRefusal(t, name, RoomForKeys(c.members, c.flags, [][]KeyWrite{{{Key: "/a"}}}), c.want)
	}
	for size, want := range map[int64]string{1 << 20: "", 2 << 20: "over 90%"} {
		expectRefusal(t, fmt.Sprint("a value of ", size), RoomForKeys([]Probe{{Quota: 16 << 20}}, nil, [][]KeyWrite{{{Size: size}}}), want)
	}
}

func TestKeysGoOnlyToTheOneClusterWithQuorum(t *testing.T) {
	for want, quorums := range map[string][]Quorum{"": {{ClusterID: 1}}, "does not answer": {{ClusterID: 2}}, "several": {{ClusterID: 1}, {ClusterID: 2}}} {
		f := Facts{Quorums: quorums}
		f.Self.Record.Launch.ClusterID, f.Self.Record.Launch.MemberID = 1, 1
		_, err := ClusterForKeys(f)
		expectRefusal(t, fmt.Sprint(quorums), err, want)
	}
}

func TestWhetherANamespaceMayComeBack(t *testing.T) {
	active, gone := NamespaceState{Revision: 5, Phase: NamespaceActive}, NamespaceState{Revision: 40}
	terminating := func(revision int64) NamespaceState {
		return NamespaceState{revision, NamespaceTerminating, time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)}
	}
	sealed := NamespaceState{Revision: 7, Phase: NamespaceUnreadable}
	for name, c := range map[string]struct {
		history []NamespaceState
		now     NamespacePhase
		warns   bool
		want    string
	}{
		"whole then, gone now":    {[]NamespaceState{active}, NamespaceGone, false, ""},
		"made again since":        {[]NamespaceState{active}, NamespaceActive, false, ""},
		"in its second life":      {[]NamespaceState{terminating(2), {Revision: 3}, active}, NamespaceGone, false, ""},
		"still going":             {[]NamespaceState{active}, NamespaceTerminating, false, "kubectl wait --for=delete namespace/shop"},
		"going then":              {[]NamespaceState{active, terminating(20), terminating(30)}, NamespaceGone, false, "use --at 19"},
		"gone then":               {[]NamespaceState{active, terminating(20), terminating(30), gone}, NamespaceGone, false, "use --at 19"},
		"its key deleted by hand": {[]NamespaceState{active, gone}, NamespaceGone, false, "use --at 39"},
		"compacted since":         {[]NamespaceState{terminating(30), gone}, NamespaceGone, false, "use --at 2027-01-04T11:59:59Z"},
		"unknown":                 {nil, NamespaceGone, false, "check its name"},
		"encrypted":               {[]NamespaceState{sealed}, NamespaceGone, true, ""},
		"encrypted now":           {[]NamespaceState{active}, NamespaceUnreadable, true, ""},
		"encrypted, and gone":     {[]NamespaceState{sealed, gone}, NamespaceGone, false, "before its deletion"},
	} {
		warning, err := MayRestoreNamespace("shop", c.history, c.now)
		if expectRefusal(t, name, err, c.want); (warning != "") != c.warns {
			t.Errorf("%s: got the warning %q", name, warning)
		}
	}
}
