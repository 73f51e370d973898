package config

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// minimal ends inside its cluster, on line 5, so that tests can append keys.
const minimal = `version: 1
pki: {caCert: /pki/ca.crt, caKey: /pki/ca.key}
clusters:
  - name: main
    members: [{name: a, address: 10.0.0.11}]
`

// bare is a root with nothing in it.
const bare = hostfs.Root("/nonexistent")

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse(bare, "c.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func problemsOf(t *testing.T, err error) Problems {
	t.Helper()
	var problems Problems
	if !errors.As(err, &problems) {
		t.Fatalf("got %v, want Problems", err)
	}
	return problems
}

func fullText(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func rootWith(t *testing.T, files map[string]string) hostfs.Root {
	t.Helper()
	root := hostfs.Root(t.TempDir())
	for name, text := range files {
		if _, err := hostfs.WriteFile(root.Path(name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestEveryKeyReachesItsField(t *testing.T) {
	want := &Config{
		Platform:  "aws",
		Metrics:   Metrics{"127.0.0.1:9377"},
		FleetLock: FleetLock{"127.0.0.1:9373"},
		Kubernetes: Kubernetes{
			Kubeconfig: "/etc/kubernetes/admin.conf", NodeName: "cp-0",
			Labels: map[string]string{"example.com/tier": "control"}, Annotations: map[string]string{"example.com/note": "two words"},
			Taints: []string{"node-role.kubernetes.io/control-plane:NoSchedule"},
		},
		Clusters: []Cluster{{
			Name:    "main",
			Members: []Member{{"a", "10.0.0.11"}, {"b", "fd00::12"}, {"c", "etcd-c.example.com"}},
			Ports:   Ports{Client: 4001, Peer: 2390, Agent: 2388, Metrics: 2391},
			Volume: &Volume{Device: "/dev/xvdv", MemberTag: "etcdboot:member", MountPoint: "/mnt/etcd-main",
				Filesystem: XFS, MountOptions: []string{"noatime", "discard"}},
			DataDir: "/mnt/etcd-main/var/etcd",
			PKI: PKI{
				CACert: "/etc/etcdboot/pki/ca.crt", CAKey: "ssm:///prod/ca.key",
				PeerCACert: "s3://bucket/peer-ca.crt", PeerCAKey: "/etc/etcdboot/pki/peer-ca.key",
				Dir: "/etc/kubernetes/pki/etcd", Validity: 90 * day,
				ExtraSANs: []string{"etcd.example.com", "*.etcd.example.com", "10.0.0.10"},
				Clients:   []ClientCert{{"kube-apiserver", "system:masters", KeyPair{"/etc/kubernetes/pki/api.crt", "/etc/kubernetes/pki/api.key"}}},
			},
			Etcd: Etcd{Runtime: RuntimeSystemd, Version: "3.6.17", Binary: "/usr/local/bin/etcd",
				Manifest: "/etc/kubernetes/manifests/etcd.yaml", Flags: map[string]string{"quota-backend-bytes": "8589934592"}},
			Backup: &Backup{Store: "s3://bucket/prefix", Every: time.Hour, Keep: Retention{1, 2, 3, 0},
				Endpoint: "https://s3.example.com", Region: "us-east-2", PathStyle: true,
				AgeRecipients: []string{"age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p"}, AgeIdentity: "/etc/etcdboot/age.key"},
			Recovery: RecoveryAuto, Membership: MembershipManaged, ReplaceAfter: 45 * time.Second,
		}, {
			Name:      "events",
			Discovery: &Discovery{NamePrefix: "etcd-events-", Domain: "internal.example.com"},
			Ports:     Ports{Client: 2379, Peer: 2380, Agent: 2378, Metrics: 2381},
			Volume: &Volume{Tags: map[string]string{"k8s.io/etcd/events": ""}, MemberTag: "k8s.io/etcd/events",
				MountPoint: "/mnt/master-{volume-id}", Filesystem: Ext4},
			DataDir: "/mnt/master-{volume-id}/data",
			PKI: PKI{CACert: "/pki/ca.crt", PeerCACert: "/pki/ca.crt", Dir: "/var/lib/etcdboot/events/pki", Validity: 365 * day,
				Server: KeyPair{"/pki/server.crt", "/pki/server.key"}, Peer: KeyPair{"/pki/peer.crt", "/pki/peer.key"},
				Client: KeyPair{"/pki/client.crt", "/pki/client.key"}},
			Etcd:     Etcd{Runtime: RuntimeStaticPod, Image: "registry.k8s.io/etcd", Manifest: "/etc/kubernetes/manifests/events.yaml"},
			Recovery: RecoveryManual, Membership: MembershipExternal, ReplaceAfter: 20 * time.Second,
		}},
	}
	got := mustParse(t, fullText(t))
	const wantSections = `[{"Region":"eu-west-1","InterfaceTags":{"etcdboot:cluster":"prod"},"HostsFile":true,"Route53ZoneID":"Z0123456789",` +
		`"Signal":{"CloudFormation":true,"Stack":"prod","Resource":"Etcd0","LifecycleHook":"launch","Deadline":1200000000000},"TerminationHook":"leave"},{"MetadataURL":"http://10.0.0.2:7080","CACert":"/etc/etcdboot/tinkerbell-ca.crt"}]`
	// The other clouds' sections have only the keys that the providers' contract tries.
	got.Sections = slices.DeleteFunc(got.Sections, func(s Section) bool { return !slices.Contains([]string{"AWS", "Tinkerbell"}, s.Describe().StoredAs) })
	if sections, err := json.Marshal(got.Sections); err != nil || string(sections) != wantSections {
		t.Errorf("got  %s, %v\nwant %s", sections, err, wantSections)
	}
	if got.Sections = nil; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestDefaults(t *testing.T) {
	c := mustParse(t, minimal+"    backup: {store: 'file:///backup'}\n")
	want := Cluster{
		Name: "main", Members: []Member{{"a", "10.0.0.11"}}, Ports: Ports{Client: 2379, Peer: 2380, Agent: 2378}, DataDir: "/var/lib/etcd/main",
		PKI: PKI{CACert: "/pki/ca.crt", CAKey: "/pki/ca.key", PeerCACert: "/pki/ca.crt", PeerCAKey: "/pki/ca.key",
			Dir: "/var/lib/etcdboot/main/pki", Validity: 365 * day},
		Etcd:     Etcd{Runtime: RuntimeProcess, Manifest: "/etc/kubernetes/manifests/etcd.yaml"},
		Backup:   &Backup{Store: "file:///backup", Every: 15 * time.Minute, Keep: Retention{8, 24, 7, 4}},
		Recovery: RecoveryManual, Membership: MembershipManaged, ReplaceAfter: 20 * time.Second,
	}
	if !reflect.DeepEqual(c.Clusters[0], want) || c.Platform != PlatformAuto || c.Metrics.Listen != "127.0.0.1:2377" {
		t.Errorf("got %+v", c)
	}

	c, err := Parse(rootWith(t, map[string]string{"/run/systemd/system/x": ""}), "c.yaml", []byte(minimal+"metrics: {listen: off}"))
	if err != nil || c.Clusters[0].Etcd.Runtime != RuntimeSystemd || c.Metrics.Listen != "" {
		t.Errorf("under systemd, with metrics off: got %+v, %v", c, err)
	}
}

func TestStaticPodsGetFreeMetricsPorts(t *testing.T) {
	c := mustParse(t, minimal+`    etcd: &pod {runtime: static-pod}
  - name: events
    members: [{name: a, address: 10.0.0.11}]
    ports: {client: 4002, peer: 2381}
    etcd: {<<: *pod, version: 3.6}
`)
	main, events := c.Clusters[0], c.Clusters[1]
	if main.Ports.Metrics != 2382 || events.Ports.Metrics != 2383 || events.Etcd.Manifest != "/etc/kubernetes/manifests/etcd-events.yaml" {
		t.Errorf("got %+v", c.Clusters)
	}
}

func TestLayers(t *testing.T) {
	root := rootWith(t, map[string]string{
		DefaultFile:                      minimal + "    volume: {device: /dev/b, mountPoint: /mnt/a}\n    etcd: {flags: {log-level: info, max-wals: 1, metrics: basic}}\n",
		"/etc/etcdboot/config.d/10.yaml": "clusters: [{name: main, members: [{name: x, address: x}, {name: y, address: y}], recovery: auto}]",
		"/etc/etcdboot/config.d/20.yaml": `clusters:
  - {name: events, members: [{name: x, address: x}], ports: {client: 4002, peer: 2381}}
  - {name: main, volume: {device: null, label: etcd}, etcd: {flags: {log-level: warn, max-wals: null}}}`,
		"/etc/etcdboot/config.d/30.yaml.bak": "junk",
		"/etc/etcdboot/config.d/.#30.yaml":   "junk",
		"/etc/etcdboot/config.d/40.yaml":     "# nothing yet\n",
	})
	c, err := withUserData(t, root, "#etcdboot\nclusters: [{name: main, recovery: manual}]")
	if err != nil {
		t.Fatal(err)
	}
	main := c.Clusters[0]
	if len(c.Clusters) != 2 || !reflect.DeepEqual(main.Members, []Member{{"x", "x"}, {"y", "y"}}) || main.Recovery != RecoveryManual ||
		main.Volume.Device != "" || main.Volume.Label != "etcd" || main.DataDir != "/mnt/a/data" ||
		!reflect.DeepEqual(main.Etcd.Flags, map[string]string{"log-level": "warn", "metrics": "basic"}) {
		t.Errorf("got %+v", c.Clusters)
	}

	_, err = withUserData(t, root, "#etcdboot\nclusters:\n- name: main\n  recovery: never")
	if got := problemsOf(t, err); len(got) != 1 || got[0].Position != (Position{"user-data", 4}) {
		t.Errorf("a problem is not placed in its own layer: %v", err)
	}
}

func withUserData(t *testing.T, root hostfs.Root, document string) (*Config, error) {
	t.Helper()
	layers, err := ReadFiles(root, "")
	if err != nil {
		t.Fatal(err)
	}
	return Build(root, append(layers, UserDataLayers([][]byte{[]byte(document)})...))
}

func TestFindingTheFile(t *testing.T) {
	root := rootWith(t, map[string]string{"/srv/etcdboot-test.yaml": minimal, "/srv/config.d/a.yaml": "platform: none"})
	for _, file := range []string{"/srv/etcdboot-test.yaml", filepath.Join(string(root), "srv/etcdboot-test.yaml")} {
		if c, err := Load(root, file); err != nil || c.Platform != PlatformNone {
			t.Errorf("%s: got %+v, %v", file, c, err)
		}
	}
	if _, err := withUserData(t, root, minimal); err != nil {
		t.Errorf("user-data alone: %v", err)
	}
	for file, want := range map[string]string{"": "no #etcdboot document", "/srv/typo.yaml": "no such file", string(root): "is a directory"} {
		_, err := Load(root, file)
		if got := problemsOf(t, err).Error(); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", file, got, want)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	text := fullText(t)
	want := mustParse(t, text)
	inUTF16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	for name, variant := range map[string]string{
		"CRLF":            strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(text, "\n", "\r"),
		"BOM":             "\ufeff" + text,
		"UTF-16":          inUTF16,
		"tabs, no keys":   strings.ReplaceAll(text, "\n", "\r\n\t\r\n\t# note\r\n"),
		"trailing blanks": strings.ReplaceAll(text, "\n", " \t\n"),
		"markers":         "%YAML 1.2\n---\n" + text + "...\n",
		"empty documents": "#etcdboot\n---\n# header\n---\n" + text + "---\n",
		"Latin-1 comment": "# caf\xe9\n" + text,
		"leading v":       strings.Replace(text, "3.6.17", "v3.6.17", 1),
		"quoted":          strings.NewReplacer("4001", `"4001"`, "version: 1", "version: '1'", "3.6.17", `"3.6.17 "`).Replace(text),
		"dashed flag":     strings.Replace(text, "quota-", "--quota-", 1),
		"other spellings": strings.NewReplacer("fd00::12", `"[FD00:0::12]"`, "etcd-c.example.com", "Etcd-C.example.com.", "/var/etcd", "/var//etcd/").Replace(text),
	} {
		if got, err := Parse(bare, "c.yaml", []byte(variant)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestNumbersKeepTheirText(t *testing.T) {
	for _, version := range []string{"3.7", "3.10"} {
		e := mustParse(t, minimal+"    etcd: {version: "+version+", flags: {a: 1.50, b: 010, c: 1e3, d: true, e: 18446744073709551616}}").Clusters[0].Etcd
		if e.Version != version || !reflect.DeepEqual(e.Flags, map[string]string{"a": "1.50", "b": "010", "c": "1e3", "d": "true", "e": "18446744073709551616"}) {
			t.Errorf("got %+v", e)
		}
	}
}

func TestLookups(t *testing.T) {
	c := mustParse(t, fullText(t))
	if all, err := c.Select(""); err != nil || len(all) != 2 {
		t.Errorf("all: got %d, %v", len(all), err)
	}
	if one, err := c.Select("events"); err != nil || len(one) != 1 || one[0].Name != "events" {
		t.Errorf("events: got %v, %v", one, err)
	}
	if _, err := c.Select("cilium"); err == nil || !strings.Contains(err.Error(), "main, events") {
		t.Errorf("unknown cluster: got %v", err)
	}
	main := c.Clusters[0]
	if b, ok := main.Member("b"); !ok || main.PeerURL(b.Address) != "https://[fd00::12]:2390" || main.ClientURL("x") != "https://x:4001" {
		t.Errorf("got %v, %s", ok, main.PeerURL(b.Address))
	}
}
