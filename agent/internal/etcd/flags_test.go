package etcd

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

type flagMap = map[string]string

func minor(n int) Version { return Version{3, n, 0} }

func testSpec() Spec {
	return Spec{
		Name: "a", DataDir: "/data",
		PeerURL: "https://[fd00::1]:2380", ListenPeerURLs: []string{"https://[fd00::1]:2380"},
		ClientURL: "https://[fd00::1]:2379", ListenClientURLs: []string{"https://[fd00::1]:2379", "https://127.0.0.1:2379"},
		ClientTLS: TLSFiles{"/ca", "/server.crt", "/server.key"}, PeerTLS: TLSFiles{"/peer-ca", "/peer.crt", "/peer.key"},
		Program: Program{Version: minor(7)},
	}
}

func TestFlagsCannotFoundAndAlwaysAuthenticate(t *testing.T) {
	spec := testSpec()
	spec.MetricsURL, spec.ForceNewCluster = "http://127.0.0.1:2381", true
	flags, err := spec.Flags()
	if err != nil {
		t.Fatal(err)
	}
	args := Args(flags)
	for _, want := range []string{
		"--initial-cluster=a=https://[fd00::1]:2380", "--initial-cluster-state=existing", "--force-new-cluster=true",
		"--client-cert-auth=true", "--peer-client-cert-auth=true", "--peer-trusted-ca-file=/peer-ca",
		"--listen-client-urls=https://[fd00::1]:2379,https://127.0.0.1:2379",
	} {
		if !slices.Contains(args, want) {
			t.Errorf("%s is missing from %q", want, args)
		}
	}
	if !slices.IsSortedFunc(flags, func(a, b Flag) int { return strings.Compare(a.Name, b.Name) }) {
		t.Errorf("flags are not sorted: %q", args)
	}
	for _, f := range flags {
		if !OwnedFlag(f.Name) {
			t.Errorf("the agent sets --%s, but lets operators set it too", f.Name)
		}
	}
}

func TestFlagsRefuseWhatCannotBeWritten(t *testing.T) {
	for want, spoil := range map[string]func(*Spec){
		"--peer-key-file would be empty": func(s *Spec) { s.PeerTLS.Key = "" },
		"line break":                     func(s *Spec) { s.Program.Flags = flagMap{"cors": "x\nETCD_FORCE_NEW_CLUSTER=true"} },
		"member name":                    func(s *Spec) { s.Name = "a=https://b:2380,c" },
		"etcd 0.0.0":                     func(s *Spec) { s.Program.Version = Version{} },
		"etcd 3.3.0":                     func(s *Spec) { s.Program.Version = minor(3) },
	} {
		spec := testSpec()
		spoil(&spec)
		if _, err := spec.Flags(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that mentions %q", err, want)
		}
	}
}

func TestFlagsAreTranslatedBothWays(t *testing.T) {
	old := flagMap{
		"experimental-initial-corrupt-check":          "true",
		"experimental-compact-hash-check-enabled":     "false",
		"experimental-watch-progress-notify-interval": "5s",
		"quota-backend-bytes":                         "1024",
	}
	current := flagMap{
		"feature-gates":                  "CompactHashCheck=false,InitialCorruptCheck=true",
		"watch-progress-notify-interval": "5s",
		"quota-backend-bytes":            "1024",
	}
	for _, c := range []struct {
		name     string
		in, want flagMap
		minor    int
	}{
		{"3.5 to 3.6", old, current, 6},
		{"3.5 to 3.7", old, current, 7},
		{"3.5 as it is", old, old, 5},
		{"3.7 as it is", current, current, 7},
		{"3.7 to 3.5", current, old, 5},
		{"3.5 to 3.4", flagMap{"backend-bbolt-freelist-type": "map"}, flagMap{"experimental-backend-bbolt-freelist-type": "map"}, 4},
		{"harmless removals", flagMap{"enable-v2": "false", "debug": "false", "logger": "capnslog", "proxy-read-timeout": "0"}, flagMap{}, 6},
		{"v2 while it exists", flagMap{"enable-v2": "true"}, flagMap{"enable-v2": "true"}, 5},
		{"a later gate that is off", flagMap{"feature-gates": "PriorityRequest=false"}, flagMap{}, 6},
		{"gates merge", flagMap{"feature-gates": " Future=true, ", "experimental-initial-corrupt-check": "1"}, flagMap{"feature-gates": "Future=true,InitialCorruptCheck=true"}, 7},
		{"two spellings that agree", flagMap{"memory-mlock": "true", "experimental-memory-mlock": "true"}, flagMap{"memory-mlock": "true"}, 6},
	} {
		if got, err := TranslateFlags(c.in, minor(c.minor)); err != nil || !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, %v; want %v", c.name, got, err, c.want)
		}
	}
}

func TestFlagsAreRefusedByName(t *testing.T) {
	for _, c := range []struct {
		in    flagMap
		minor int
		want  string
	}{
		{flagMap{"enable-v2": "true"}, 6, `"enable-v2": etcd 3.6 removed`},
		{flagMap{"max-learners": "2"}, 5, `"max-learners": needs etcd 3.6`},
		{flagMap{"log-format": "json"}, 5, `"log-format": needs etcd 3.6`},
		{flagMap{"feature-gates": "SetMemberLocalAddr=true"}, 5, `"SetMemberLocalAddr": needs etcd 3.6`},
		{flagMap{"feature-gates": "InitialCorruptCheck"}, 7, "expected true or false"},
		{flagMap{"initial-cluster-state": "new"}, 7, `"initial-cluster-state": the agent owns`},
		{flagMap{"discovery-srv": "example.com"}, 7, `"discovery-srv": the agent owns`},
		{flagMap{"initial_cluster_state": "new"}, 7, "not a flag name"},
		{flagMap{"force-new-cluster=true --x": ""}, 7, "not a flag name"},
		{flagMap{"corrupt-check-time": "1h", "experimental-corrupt-check-time": "2h"}, 7, "another spelling"},
	} {
		if _, err := TranslateFlags(c.in, minor(c.minor)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v on 3.%d: got %v, want an error that mentions %q", c.in, c.minor, err, c.want)
		}
	}
}
