package ignition

import (
	"bytes"
	"encoding/base64"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/etcdboot/etcdboot/units"
)

var download = Download{"https://example.com/etcdboot", strings.Repeat("ab", 32)}

func parsed(t *testing.T, n Node, spec string) types.Config {
	t.Helper()
	data, err := n.Ignition(spec)
	if err != nil || !bytes.Contains(data, []byte(`"version":"`+spec+`"`)) {
		t.Fatalf("got %s, %v", data, err)
	}
	config, _, err := v3_5.ParseCompatibleVersion(data)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func TestIgnitionTouchesNoDiskAndNothingUnderUsr(t *testing.T) {
	for _, spec := range specs {
		for target, n := range map[string]Node{binaryPath: {Binary: download}, sysextPath: {Sysext: download}} {
			storage := parsed(t, n, spec).Storage
			if len(storage.Disks)+len(storage.Filesystems)+len(storage.Raid)+len(storage.Luks) > 0 {
				t.Errorf("got %+v", storage)
			}
			for _, f := range storage.Files {
				if strings.HasPrefix(f.Path, "/usr") {
					t.Errorf("writes %s", f.Path)
				}
			}
			if last := storage.Files[len(storage.Files)-1]; last.Path != target || *last.Contents.Verification.Hash != "sha256-"+download.SHA256 {
				t.Errorf("got %+v", last)
			}
		}
	}
}

func TestIgnitionMergesIntoAnotherConfig(t *testing.T) {
	theirs := parsed(t, Node{Files: []File{{Path: "/etc/systemd/system/other.service", Data: []byte("[Service]\nExecStart=/bin/true\n"), Mode: 0o644}}}, "3.5.0")
	contents := map[string]string{}
	for _, unit := range v3_5.Merge(theirs, parsed(t, Node{Binary: download}, DefaultSpec)).Systemd.Units {
		contents[unit.Name] = *unit.Contents
		if enabled := unit.Enabled != nil && *unit.Enabled; enabled != (unit.Name == units.Agent) {
			t.Errorf("%s: enabled is %v", unit.Name, enabled)
		}
	}
	if contents["other.service"] == "" || !strings.Contains(contents[units.Agent], "ExecStart="+units.Launcher+" "+binaryPath+" run") {
		t.Errorf("got %v", contents)
	}
}

func TestRefusals(t *testing.T) {
	for want, n := range map[string]Node{
		"choose one":    {Binary: download, Sysext: download},
		"run sha256sum": {Binary: Download{URL: download.URL}},
		"needs a URL":   {Binary: Download{"/tmp/etcdboot", download.SHA256}},
		"a loopback":    {FleetLock: "0.0.0.0:2373"},
		"not absolute":  {Files: []File{{Path: "config.yaml"}}},
	} {
		if _, err := n.Ignition(DefaultSpec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if _, err := (Node{}).Ignition("2.3.0"); err == nil || !strings.Contains(err.Error(), "3.3.0, 3.4.0, 3.5.0") {
		t.Errorf("an old spec: got %v", err)
	}
	if _, err := (Node{Sysext: download}).CloudConfig(); err == nil || !strings.Contains(err.Error(), "use the binary") {
		t.Errorf("a sysext for cloud-init: got %v", err)
	}
}

func TestCloudConfigCarriesAnyBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.OneOf(rapid.String(), rapid.StringMatching(`[-a:#|'" \n]{0,12}`)).Draw(t, "data")
		data, err := Node{Files: []File{{Path: "/f", Data: []byte(want), Mode: 0o600}}}.CloudConfig()
		var config struct {
			Files []cloudFile `json:"write_files"`
		}
		if err != nil || yaml.Unmarshal(data, &config) != nil {
			t.Fatalf("got %s, %v", data, err)
		}
		if config.Files[0].Encoding == "b64" {
			want = base64.StdEncoding.EncodeToString([]byte(want))
		}
		if got := config.Files[0]; got.Content != want || got.Permissions != "0600" {
			t.Fatalf("got %+v from %s", got, data)
		}
	})
}

func TestUpdatersAskByDefault(t *testing.T) {
	const layer, zincati = "/etc/etcdboot/config.d/00-fleetlock.yaml", "/etc/zincati/config.d/51-etcdboot.toml"
	const locksmith = "/etc/systemd/system/locksmithd.service.d/50-etcdboot.conf"
	for _, c := range []struct {
		node Node
		want map[string]string
	}{
		{Node{}, map[string]string{layer: `"127.0.0.1:2373"`, zincati: `"http://127.0.0.1:2373/"`, locksmith: "env etcdboot locksmith"}},
		{Node{Binary: download, FleetLock: "[::1]:9000"}, map[string]string{zincati: `"http://[::1]:9000/"`, locksmith: "env /opt/bin/etcdboot locksmith"}},
		{Node{NoRebootLock: true}, nil},
	} {
		got := map[string]string{}
		for _, f := range parsed(t, c.node, DefaultSpec).Storage.Files {
			data, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(*f.Contents.Source, "data:;base64,"))
			got[f.Path] = string(data)
		}
		for _, path := range []string{layer, zincati, locksmith} {
			if (got[path] == "") != (c.want[path] == "") || !strings.Contains(got[path], c.want[path]) {
				t.Errorf("%+v: %s holds %q, want %q", c.node, path, got[path], c.want[path])
			}
		}
	}
}
