package config

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestEachMistakeIsOneProblemOnItsLine(t *testing.T) {
	with := func(old, replacement string) string { return strings.Replace(minimal, old, replacement, 1) }
	adding := func(line string) string { return minimal + "    " + line }
	const events = "\n  - name: events\n    members: [{name: a, address: 10.0.0.11}]\n    "
	const ownPorts = events + "ports: {client: 4002, peer: 2381}\n    "
	for _, test := range []struct {
		text string
		line int
		want string
	}{
		{with("version: 1\n", "\n"), 1, "version: is missing"},
		{adding(`listen: {clients: ["http://0.0.0.0:2379"]}`), 6, "does not start with https://"},
		{adding(`listen: {clients: ["https://10.0.0.9:2379"]}`), 6, "not an address that every member always has"},
		{adding(`listen: {metrics: ["http://{address}:2381/metrics"]}`), 6, "does not end in a port"},
		{adding(`listen: {metrics: ["http://{address}:2380"]}`), 6, `"2380" is also`},
		{adding(`listen: {metrics: ["http://127.0.0.1:9000", "https://0.0.0.0:9000"]}`), 6, `"9000" is also`},
		{adding(`etcd: {env: {ETCD_NAME: b}}`), 6, "GOMAXPROCS"},
		{adding(`etcd: {env: {GOGC: "$(id)"}}`), 6, "a setting of Go's runtime"},
		{with("version: 1", "version: 3.7.4"), 1, "etcd's own version goes under"},
		{with("clusters", "cluster"), 3, `did you mean "clusters"?`},
		{with("caCert", "ca_cert"), 2, `did you mean "caCert"?`},
		{with(", caKey: /pki/ca.key", ""), 2, "pki.caKey: is missing"},
		{with("/pki/ca.key", "http://x/ca.key"), 2, "ssm:///parameter"},
		{with("/pki/ca.key", `"-----BEGIN EC PRIVATE KEY-----"`), 2, "found PEM text"},
		{with("ca.key", "ca.key, peerCACert: /p.crt"), 2, "peerCAKey: is missing"},
		{with("ca.key", "ca.key, server: {cert: /s.crt}"), 2, "server.key: is missing"},
		{with("ca.key", "ca.key, clients: [{name: x, cert: /x, key: /pki/ca.key}]"), 2, "is also pki.caKey"},
		{with("name: main", "name: ../main"), 4, "not a cluster name"},
		{with("name: a", `name: "a=https://x,b"`), 5, "not a member name"},
		{with("name: a", `name: "a\nETCD_X=1"`), 5, "not a member name"},
		{with("10.0.0.11", "10.0.0.256"), 5, "not an IP address or a DNS name"},
		{with("10.0.0.11", "10.0.0.11/24"), 5, `did you mean "10.0.0.11"?`},
		{with("10.0.0.11", `"https://a:2380"`), 5, "no scheme or port"},
		{with("10.0.0.11", "0.0.0.0"), 5, "not the address of one machine"},
		{with("}]", "}, {name: a, address: b}]"), 5, "its own name"},
		{with("}]", `}, {name: b, address: "::ffff:10.0.0.11"}]`), 5, "its own address"},
		{with("}]", "}"+strings.Repeat(", {}", 9)+"]"), 5, "at most 9"},
		{with("[{name: a, address: 10.0.0.11}]", "[]"), 5, "no member is listed"},
		{with("[{name: a, address: 10.0.0.11}]", "a"), 5, "expected a list"},
		{with("10.0.0.11", "{{ ip }}"), 5, "render the template first"},
		{with("10.0.0.11", "!Ref Address "), 5, "render the template first"},
		{adding("members: []"), 6, "already set on line 5"},
		{adding("mountPoint: /mnt/x"), 6, `it belongs under "volume"`},
		{adding("recovery: automatic"), 6, "use one of manual, auto"},
		{adding("replaceAfter: 20"), 6, "give it a unit"},
		{adding("replaceAfter: -1s"), 6, "too short"},
		{adding("ports: {client: 65536}"), 6, "from 1 to 65535"},
		{adding("ports: {peer: 2379}"), 6, "is also the default of clusters[0].ports.client"},
		{adding("ports: {client: 2380}"), 6, "is also clusters[0].ports.client"},
		{adding("ports: {client: 2377}"), 6, "metrics.listen"},
		{adding("dataDir: data"), 6, "not an absolute path"},
		{adding("dataDir: /mnt/../etc"), 6, "holds .."},
		{adding(`dataDir: "/mnt/a\nb"`), 6, "unsafe in a path"},
		{adding("dataDir: /var/lib/"), 6, "belongs to the system"},
		{adding("dataDir: /mnt/{volume-id}"), 6, "selected by tags"},
		{adding("volume: {mountPoint: /mnt/a}"), 6, "selects no device"},
		{adding("volume: {tags: {}, mountPoint: /mnt/a}"), 6, "would match every volume"},
		{adding("volume: {device: /dev/b}"), 6, "mountPoint: is missing"},
		{adding("volume: {device: /dev/b, label: x, mountPoint: /mnt/a}"), 6, "device and label"},
		{adding(`volume: {label: x, mountPoint: /mnt/a, mountOptions: ["a,b"]}`), 6, "its own item"},
		{adding("volume: {label: x, mountPoint: /mnt/a}\n    dataDir: /mnt/ab"), 7, "outside the volume"},
		{adding("discovery: {domain: example.com}"), 6, "add volume.tags"},
		{adding("etcd: {version: vv3.7.4}"), 6, `doubled v; did you mean "3.7.4"?`},
		{adding("etcd: {version: 2.3.8}"), 6, "not supported"},
		{adding("etcd: {image: registry.k8s.io/etcd}"), 6, "runtime: static-pod"},
		{adding("etcd: {runtime: static-pod, binary: /bin/etcd}"), 6, "runs an image"},
		{adding(`etcd: {runtime: static-pod, version: 3.7, image: "registry.k8s.io/etcd:3.6.5-0"}`), 6, "is etcd 3.6.5"},
		{adding("etcd: {flags: {initial-cluster-state: new}}"), 6, "the agent owns --initial-cluster-state"},
		{adding("etcd: {flags: {--force-new-cluster: true}}"), 6, "the agent owns --force-new-cluster"},
		{adding("etcd: {flags: {ETCD_LOG_LEVEL: warn}}"), 6, `did you mean "log-level"?`},
		{adding(`etcd: {flags: {log-level: "warn\nETCD_NAME=x"}}`), 6, "line break"},
		{adding("etcd:\n      flags:\n        log-level:"), 8, "has no value"},
		{adding("backup: {every: 1h}"), 6, "store: is missing"},
		{adding(`backup: {store: "file://backup"}`), 6, "three slashes"},
		{adding(`backup: {store: "file:///var/lib/etcd/main/b"}`), 6, "inside dataDir"},
		{adding(events + "ports: {client: 4002}"), 9, "clusters[1].ports.peer"},
		{adding(ownPorts + "dataDir: /var/lib/etcd/main/events"), 10, "overlaps /var/lib/etcd/main"},
		{adding("volume: {label: x, mountPoint: /mnt/a}" + ownPorts + "volume: {label: y, mountPoint: /mnt/a}"), 10, "overlaps /mnt/a"},
		{adding("volume: {label: x, mountPoint: /mnt/a}" + ownPorts + "volume: {label: x, mountPoint: /mnt/b}"), 10, "its own volume"},
		{adding(strings.Replace(ownPorts, "events", "main", 1)), 7, "its own name"},
		{minimal + "kubernetes: {labels: {a: b}}", 6, "kubeconfig: is missing"},
		{minimal + `fleetLock: {listen: "0.0.0.0:2373"}`, 6, "not a loopback address"},
		{minimal + `fleetLock: {listen: ":2373"}`, 6, "not a loopback address"},
		{minimal + `fleetLock: {listen: "[::1]:2377"}`, 6, "metrics.listen"},
		{minimal + "metrics: {listen: 2377}", 6, "host:port"},
		{minimal + "---\nversion: 1", 7, "second YAML document"},
		{minimal + "---\n---\nversion: 1", 8, "second YAML document"},
		{minimal + "\tplatform: none", 6, "no tabs"},
		{minimal + "platform: *none", 6, "unknown anchor 'none'"},
		{minimal + "platform: caf\xe9", 6, "UTF-8 octet"},
		{minimal + "platform: 'none", 6, "not valid YAML"},
		{adding("recovery: auto\n   dataDir: /a\n    replaceAfter: 1s"), 7, "not valid YAML"},
		{adding("ports: {client: 1\n    dataDir: /a\n"), 6, "not valid YAML"},
		{"v\x00e\x00r\x00", 1, "UTF-8 text"},
		{minimal + "\u00a0\u00a0platform: none", 6, `unknown key "\u00a0\u00a0platform"`},
		{"```yaml\n" + minimal + "```", 1, "cannot start any token"},
		{"- a", 1, "found a list"},
	} {
		_, err := Parse(bare, "c.yaml", []byte(test.text))
		if got := (Problems{}); !errors.As(err, &got) || len(got) != 1 || got[0].Line != test.line || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s\ngot  %v\nwant line %d: %s", test.text, err, test.line, test.want)
		}
	}
}

func TestAllProblemsComeAtOnce(t *testing.T) {
	_, err := Parse(bare, "c.yaml", []byte(`version: 1
platfrom: none
pki: {caCert: ca.crt, caKey: /ca.key}
clusters:
  - name: main
    members:
      - {name: a, address: 10.0.0.11}
      - {name: a, address: 10.0.0.12}
`))
	const want = `the configuration has 3 problems:
c.yaml:2: unknown key "platfrom"; did you mean "platform"?
c.yaml:3: pki.caCert: "ca.crt" is not an absolute path; write the host's path, starting with /
c.yaml:8: clusters[0].members[1].name: "a" is also clusters[0].members[0].name (c.yaml:7); give each member its own name`
	if got := problemsOf(t, err).Error(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestProblemsRepeatNoSecrets(t *testing.T) {
	for _, line := range []string{
		`backup: {store: "s3://key:HUNTER2@bucket"}`,
		`backup: {store: "s3://b", ageIdentity: AGE-SECRET-KEY-HUNTER2}`,
		`backup: {store: "s3://b", ageRecipients: [AGE-SECRET-KEY-HUNTER2]}`,
		`pki: {caCert: /c, server: {cert: /s, key: "-----BEGIN PRIVATE KEY-----\nHUNTER2"}}`,
	} {
		_, err := Parse(bare, "c.yaml", []byte(minimal+"    "+line))
		if got := problemsOf(t, err).Error(); strings.Contains(got, "HUNTER2") {
			t.Error(got)
		}
	}
}

func TestLimits(t *testing.T) {
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		laughs += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for name, test := range map[string]struct{ text, want string }{
		"size":          {minimal + strings.Repeat("#", MaxSize), "larger than 1 MiB"},
		"aliases":       {laughs, "counting what aliases repeat"},
		"own alias":     {"a: &a [*a]", "no alias holds itself"},
		"many keys":     {strings.Repeat("a: 1\n", 200_000), "more than 10000 values"},
		"deep brackets": {strings.Repeat("[", 5000) + strings.Repeat("]", 5000), "more than 32 deep"},
		"deep lists":    {strings.Repeat("- ", 100) + "x", "more than 32 deep"},
	} {
		_, err := Parse(bare, "c.yaml", []byte(test.text))
		if got := problemsOf(t, err).Error(); !strings.Contains(got, test.want) {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
	if _, err := Load(bare, "/dev/zero"); !strings.Contains(problemsOf(t, err).Error(), "larger than 1 MiB") {
		t.Errorf("an endless file: got %v", err)
	}
}
