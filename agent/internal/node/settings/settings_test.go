package settings

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/provider/providertest"
)

const (
	base     = "version: 1\npki: {caCert: /ca.crt, caKey: /ca.key}\n"
	clusters = "clusters: [{name: main, members: [{name: a, address: 10.0.0.11}]}]\n"
	dropIn   = "/etc/etcdboot/config.d/10.yaml"
)

// node is a root with a fake Tinkerbell service.
type node struct {
	t        *testing.T
	root     hostfs.Root
	userData atomic.Value
	outage   atomic.Pointer[http.HandlerFunc]
	requests atomic.Int32
}

func newNode(t *testing.T, file, userData string) *node {
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", "")
	n := &node{t: t, root: hostfs.Root(t.TempDir())}
	n.userData.Store(userData)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n.requests.Add(1)
		if outage := n.outage.Load(); outage != nil {
			(*outage)(w, r)
			return
		}
		_, _ = io.WriteString(w, map[string]string{"tags": "etcdboot:role=etcd", "user-data": n.userData.Load().(string)}[path.Base(r.URL.Path)])
	}))
	t.Cleanup(server.Close)
	n.write("/proc/cmdline", "etcdboot.metadata_url="+server.URL)
	if file != "" {
		n.write(config.DefaultFile, file)
	}
	return n
}

func (n *node) write(path, text string) {
	n.t.Helper()
	if _, err := hostfs.WriteFile(n.root.Path(path), []byte(text), 0o644); err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) fail(how http.HandlerFunc) { n.outage.Store(&how) }

func stored(t *testing.T, root hostfs.Root) *lastGood {
	t.Helper()
	last, err := recall(root)
	if err != nil {
		t.Fatal(err)
	}
	return last
}

// boot loads as a running agent does, so that a slow machine is not taken for dead metadata.
func (n *node) boot() Settings {
	n.t.Helper()
	s, err := Settings{good: stored(n.t, n.root)}.Reload(n.t.Context(), providertest.All, n.root, "")
	if err == nil {
		err = s.Remember(n.root)
	}
	if err != nil {
		n.t.Fatal(err)
	}
	return s
}

func TestUserDataAloneIsEnoughAndLoadWritesNothing(t *testing.T) {
	n := newNode(t, "", "#etcdboot\n"+base+clusters)
	s, err := Load(t.Context(), providertest.All, n.root, "")
	if err != nil || s.Config.Clusters[0].Name != "main" || s.Identity.Role() != provider.RoleEtcd || s.MetadataErr != nil || s.ConfigErr != nil {
		t.Errorf("got %+v, %v", s, err)
	}
	if _, err := os.Stat(n.root.Path(hostfs.StateDir)); err == nil {
		t.Error("Load wrote state")
	}
}

func TestRememberIsPrivateAndWritesOnlyChanges(t *testing.T) {
	n := newNode(t, base+clusters, "#!/bin/sh\nTOKEN=HUNTER2\n")
	n.boot()
	first, err := os.Stat(n.root.Path(LastGoodFile))
	if err != nil || first.Mode().Perm() != 0o600 {
		t.Fatalf("got %v, %v", first, err)
	}
	if last := stored(t, n.root); last == nil || len(last.UserData) != 0 {
		t.Errorf("stored %+v, want none of another program's user-data", last)
	}
	n.boot()
	n.fail(http.NotFound)
	n.boot()
	if again, err := os.Stat(n.root.Path(LastGoodFile)); err != nil || !os.SameFile(first, again) {
		t.Errorf("the file was rewritten: %v", err)
	}
}

func TestDeadMetadataFallsBackOnCachedUserData(t *testing.T) {
	for name, outage := range map[string]func(*node){
		"refusing":           func(n *node) { n.fail(http.NotFound) },
		"silent":             func(n *node) { n.fail(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }) },
		"no longer detected": func(n *node) { n.write("/proc/cmdline", "") },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, base+clusters, "#etcdboot\nclusters: [{name: main, dataDir: /mnt/data}]")
			n.boot()
			outage(n)
			n.write(dropIn, "metrics: {listen: off}")
			s, err := Load(t.Context(), providertest.All, n.root, "")
			if err != nil || s.MetadataErr == nil || s.ConfigErr != nil || s.Identity.Role() != provider.RoleUnknown {
				t.Fatalf("got %+v, %v", s, err)
			}
			if s.Config.Clusters[0].DataDir != "/mnt/data" || s.Config.Metrics.Listen != "" {
				t.Errorf("got %+v, want today's files under the cached user-data", s.Config)
			}
		})
	}
}

func TestABadConfigurationFallsBackOnTheLastGood(t *testing.T) {
	for name, spoil := range map[string]func(*node){
		"unknown key":       func(n *node) { n.write(dropIn, "platfrom: none") },
		"not YAML":          func(n *node) { n.write(config.DefaultFile, "{") },
		"emptied":           func(n *node) { n.write(config.DefaultFile, "") },
		"bad user-data":     func(n *node) { n.userData.Store("#etcdboot\nversion: 2") },
		"damaged user-data": func(n *node) { n.userData.Store("\x1f\x8bxx") },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, base, "#etcdboot\n"+clusters)
			good := n.boot()
			spoil(n)
			for range 2 {
				s := n.boot()
				if !errors.As(s.ConfigErr, &config.Problems{}) || !reflect.DeepEqual(s.Config, good.Config) || s.Identity.Role() != provider.RoleEtcd {
					t.Fatalf("got %+v", s)
				}
			}
		})
	}
}

func TestWithNoLastGood(t *testing.T) {
	for name, test := range map[string]struct {
		file         string
		down         bool
		wantProblems bool
		wantWait     bool
	}{
		"partial files wait for user-data":  {file: base, down: true, wantWait: true},
		"no files wait for user-data":       {down: true, wantWait: true},
		"whole files run, with no role":     {file: base + clusters, down: true},
		"partial files and no user-data":    {file: base, wantProblems: true},
		"a bad key is not worth waiting on": {file: base + "clustres: []", down: true, wantProblems: true},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, test.file, "")
			n.write(LastGoodFile, `{"version": 99, "config": {"Clusters": [{"Name": "future"}]}}`)
			wantRole := provider.RoleEtcd
			if test.down {
				n.fail(http.NotFound)
				wantRole = provider.RoleUnknown
			}
			s, err := Load(t.Context(), providertest.All, n.root, "")
			if errors.As(err, &config.Problems{}) != test.wantProblems || errors.Is(err, ErrMetadata) != test.wantWait || s.Identity.Role() != wantRole {
				t.Errorf("got %+v, %v", s, err)
			}
			if test.file != "" && string(s.Layers[0].Data) != test.file {
				t.Errorf("got documents %q", s.Layers)
			}
		})
	}
}

func TestAnUnusableLastGoodIsNotTakenForNone(t *testing.T) {
	for name, test := range map[string]struct{ path, text, want string }{
		"none":           {"/elsewhere", "", "<nil>"},
		"cut short":      {LastGoodFile, `{"version": 1, "con`, "is damaged"},
		"no clusters":    {LastGoodFile, `{"version": 1, "config": {}}`, "is damaged"},
		"a later format": {LastGoodFile, `{"version": 2, "config": "of another type"}`, "has format 2"},
		"unreadable":     {LastGoodFile + "/inside", "", "is a directory"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, base+clusters, "")
			n.write(test.path, test.text)
			s, err := Load(t.Context(), providertest.All, n.root, "")
			if err != nil || s.Config == nil || !strings.Contains(fmt.Sprint(s.LastGoodErr), test.want) {
				t.Errorf("got %+v, %v; want a configuration, and %q", s, err, test.want)
			}
		})
	}
}

func TestNothingIsAskedAgainstTheFilesWord(t *testing.T) {
	for _, line := range []string{"platform: none", "platform: nome", "platfrom: none", "platform: none\n{"} {
		n := newNode(t, base+clusters+line, "")
		if _, err := Load(t.Context(), providertest.All, n.root, ""); n.requests.Load() != 0 || (err == nil) != (line == "platform: none") {
			t.Errorf("%q: %d requests, %v", line, n.requests.Load(), err)
		}
	}
}

func TestUserDataCanSetTagsAside(t *testing.T) {
	if s := newNode(t, base+clusters, "#etcdboot\nplatform: none").boot(); s.Identity.Role() != provider.RoleUnset {
		t.Errorf("got %+v", s.Identity)
	}
}

func TestStampFollowsTheFiles(t *testing.T) {
	n := newNode(t, base, "")
	last := Stamp(n.root, "")
	for _, edit := range [][2]string{{dropIn, "a"}, {dropIn, "b"}, {config.DefaultFile, strings.ToUpper(base)}} {
		if Stamp(n.root, "") != last {
			t.Fatal("changed with no edit")
		}
		n.write(edit[0], edit[1])
		stamp := Stamp(n.root, "")
		if stamp == last {
			t.Errorf("missed the edit %q", edit)
		}
		last = stamp
	}
}

func TestARunningAgentFallsBackOnWhatItRunsOnThoughThatWasNeverStored(t *testing.T) {
	n := newNode(t, base+clusters, "")
	s := n.boot()
	for _, text := range []string{"metrics: {listen: off}", "{"} {
		n.write(dropIn, text)
		var err error
		if s, err = s.Reload(t.Context(), providertest.All, n.root, ""); err != nil || s.Config.Metrics.Listen != "" {
			t.Fatalf("after %q: got %+v, %v", text, s.Config, err)
		}
	}
	if err := s.Remember(n.root); err != nil || stored(t, n.root).Config.Metrics.Listen != "" {
		t.Errorf("stored %+v, %v", stored(t, n.root).Config, err)
	}
}
