// Package boot tests what images/ builds by booting it.
package boot

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

const (
	version = "1.2.3"
	// ociImage is the name under which the OCI archive loads.
	ociImage = "localhost/etcdboot:" + version

	dataDevice = "/dev/xvdv"
	mountPoint = "/mnt/etcd-main"
	etcdUnit   = "etcdboot-etcd@main.service"
	// diskSize, in megabytes, has room for etcd's preallocated logs and a kept binary.
	diskSize = 1024
)

var (
	dist     string
	packaged struct {
		sync.Once
		err error
	}
)

func TestMain(m *testing.M) {
	var err error
	if dist, err = os.MkdirTemp("", "etcdboot-dist"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer func() { _ = os.RemoveAll(dist) }()
	m.Run()
}

// artifact returns the file that the packager wrote with this ending.
func artifact(t *testing.T, ending string) string {
	t.Helper()
	need.Program(t, "mksquashfs")
	agent := need.Agent(t)
	packaged.Do(func() {
		_, packaged.err = try("go", "run", nspawn.Checkout("images/packager"), "-checkout", nspawn.Checkout("."), "-binary", agent, "-version", "v"+version, "-out", dist)
	})
	must(t, packaged.err)
	return filepath.Join(dist, fmt.Sprintf("etcdboot_%s_%s.%s", version, runtime.GOARCH, ending))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// try runs a command on the test's own host, and returns its standard output.
func try(argv ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", strings.Join(argv, " "), err, out, &stderr)
	}
	return string(out), err
}

func run(t *testing.T, argv ...string) string {
	t.Helper()
	out, err := try(argv...)
	must(t, err)
	return out
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func tempFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func expectContains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

// clientDir is where machines hold the test's ca.crt, client.crt and client.key.
const clientDir = "/etc/test-client"

// newCA returns a directory with ca.crt, ca.key, client.crt and client.key.
func newCA(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	must(t, pki.Init(dir))
	issueClient(t, dir)
	return dir
}

func issueClient(t *testing.T, dir string) {
	t.Helper()
	cert, key := filepath.Join(dir, "ca.crt"), filepath.Join(dir, "ca.key")
	ca := pki.New("/", config.PKI{CACert: cert, CAKey: key, PeerCACert: cert, PeerCAKey: key}, nil)
	_, err := ca.Issue(t.Context(), pki.Request{
		Name: "test", Validity: 24 * time.Hour, Cert: filepath.Join(dir, "client.crt"), Key: filepath.Join(dir, "client.key"),
	})
	must(t, err)
}

// configuration is a cluster whose members a, b and so on have these addresses and a volume each.
func configuration(platform string, addresses ...string) string {
	var members []string
	for i, address := range addresses {
		members = append(members, fmt.Sprintf("{name: %c, address: %s}", 'a'+i, address))
	}
	return fmt.Sprintf(`version: 1
platform: %s
pki: {caCert: /etc/etcdboot/pki/ca.crt, caKey: /etc/etcdboot/pki/ca.key}
clusters:
  - name: main
    members: [%s]
    volume: {device: %s, mountPoint: %s}
`, platform, strings.Join(members, ", "), dataDevice, mountPoint)
}

// bakeImage makes what Packer would: every later machine has the .deb and this configuration.
func bakeImage(t *testing.T, n *nspawn.Network, configuration string) {
	t.Helper()
	builder := n.Machine("builder")
	builder.Options = []string{
		"--bind-ro=" + nspawn.Checkout("images/provision.sh") + ":/tmp/provision.sh",
		"--bind-ro=" + artifact(t, "deb") + ":/tmp/etcdboot.deb",
		"--bind-ro=" + tempFile(t, configuration) + ":/tmp/config.yaml",
	}
	expectContains(t, builder.Provision("sh", "/tmp/provision.sh", "/tmp/etcdboot.deb", "/tmp/config.yaml"), "no leftover state")
	builder.Bake()
}

func attach(disk, device string) string { return "--bind=" + disk + ":" + device }

func addresses(machines []*nspawn.Machine) (all []string) {
	for _, m := range machines {
		all = append(all, m.Address)
	}
	return all
}

// shell is a running machine of any kind.
type shell interface {
	Try(argv ...string) (string, error)
}

// curlEtcd asks the machine's own etcd through its JSON gateway.
func curlEtcd(on shell, path, request string) (string, error) {
	return on.Try("curl", "--silent", "--show-error", "--fail-with-body", "--max-time", "20", "--data", request,
		"--cacert", clientDir+"/ca.crt", "--cert", clientDir+"/client.crt", "--key", clientDir+"/client.key",
		"https://127.0.0.1:2379/v3/"+path)
}

// callEtcd repeats curlEtcd until etcd answers.
func callEtcd[Answer struct{} | memberList | keyList](t *testing.T, on shell, path, request string) (answer Answer) {
	t.Helper()
	nspawn.Eventually(t, func() error {
		out, err := curlEtcd(on, path, request)
		if err != nil {
			return err
		}
		return json.Unmarshal([]byte(out), &answer)
	})
	return answer
}

type keyList struct {
	Kvs []struct{ Value []byte }
}

type memberList struct {
	Members []struct {
		ID, Name  string
		IsLearner bool
	}
}

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func writeKeys(t *testing.T, through shell) {
	t.Helper()
	var puts []string
	for i := range 10 {
		puts = append(puts, fmt.Sprintf(`{"request_put":{"key":%q,"value":%q}}`, encode(fmt.Sprint("/test/", i)), encode(fmt.Sprint(i))))
	}
	callEtcd[struct{}](t, through, "kv/txn", `{"success":[`+strings.Join(puts, ",")+`]}`)
}

func expectKeys(t *testing.T, on shell) {
	t.Helper()
	var got string
	for _, kv := range callEtcd[keyList](t, on, "kv/range", fmt.Sprintf(`{"key":%q,"range_end":%q}`, encode("/test/"), encode("/test0"))).Kvs {
		got += string(kv.Value)
	}
	if got != "0123456789" {
		t.Fatalf("the keys that were written hold %q", got)
	}
}

// voters waits until exactly these members vote, and returns their IDs by name.
func voters(t *testing.T, on shell, names ...string) map[string]string {
	t.Helper()
	ids := map[string]string{}
	nspawn.Eventually(t, func() error {
		list := callEtcd[memberList](t, on, "cluster/member/list", `{"linearizable":true}`)
		clear(ids)
		for _, member := range list.Members {
			if !member.IsLearner && slices.Contains(names, member.Name) {
				ids[member.Name] = member.ID
			}
		}
		if len(ids) != len(names) || len(list.Members) != len(names) {
			return fmt.Errorf("want the voters %q, have %+v", names, list.Members)
		}
		return nil
	})
	return ids
}

func expectVoters(t *testing.T, on shell, want map[string]string) {
	t.Helper()
	if got := voters(t, on, slices.Collect(maps.Keys(want))...); !maps.Equal(got, want) {
		t.Fatalf("the members were %v, and are %v", want, got)
	}
}

func property(m *nspawn.Machine, unit, name string) string {
	return m.Run("systemctl", "show", "--value", "--property", name, unit)
}

// awaitStatus waits for a text in the agent's status in systemd.
func awaitStatus(m *nspawn.Machine, want string) string {
	return m.Await(want, "systemctl", "show", "--value", "--property", "StatusText", "etcdboot")
}
