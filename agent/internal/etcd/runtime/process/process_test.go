package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/internal/fixture"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestMain(m *testing.M) { fixture.Main(m) }

func setUp(t *testing.T) (*fixture.Member, runtime.Runtime) {
	m := fixture.New(t, hostfs.Root(t.TempDir()))
	r := New(m.Root, m.Cluster, m.Log)
	t.Cleanup(func() { fixture.Must(t, r.Close()) })
	return m, r
}

// etcdPID finds the process that has the member's data directory among its arguments, or returns 0.
func etcdPID(root hostfs.Root) int {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if args, _ := os.ReadFile(file); bytes.Contains(args, []byte("--data-dir="+root+"/mnt/")) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			return pid
		}
	}
	return 0
}

func wantState(t *testing.T, r runtime.Runtime, active bool, exits int) runtime.State {
	t.Helper()
	state, err := r.State(t.Context())
	if err != nil || state.Active != active || state.Exits != exits {
		t.Fatalf("state is %+v, %v; want active %v and %d exits", state, err, active, exits)
	}
	return state
}

func TestEveryVersionRunsOnTheSameFlagsAndNeverWithoutItsLog(t *testing.T) {
	for _, release := range []string{"3.4", "3.5.36", "3.6.17", "built-in"} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			m, r := setUp(t)
			if release != "built-in" {
				m.Use(need.Etcd(t, release))
			}
			m.Spec.Program.Flags = map[string]string{
				"enable-v2": "false", "experimental-initial-corrupt-check": "true", "watch-progress-notify-interval": "5s",
			}
			fixture.Must(t, r.Prove(t.Context(), m.Spec))
			fixture.WantError(t, r.Start(t.Context(), m.Spec), "without its log")
			if _, err := os.Stat(m.Root.Path("/mnt")); err == nil {
				t.Fatal("proving or refusing to start made the data directory")
			}

			child, output := m.Run()
			<-child.Done()
			if logs, _ := filepath.Glob(m.Root.Path(m.Spec.DataDir, "member/wal*/*")); len(logs) > 0 || !strings.Contains(output.String(), "cannot fetch cluster info") {
				t.Fatalf("etcd with no log wrote %q and said:\n%s", logs, output)
			}

			m.Found()
			fixture.Must(t, r.Start(t.Context(), m.Spec))
			m.AwaitServing()
		})
	}
}

func TestProveNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	m, r := setUp(t)
	for want, flags := range map[string]map[string]string{
		"not defined: -qouta-backend-bytes": {"qouta-backend-bytes": "1"},
		`invalid value "lots"`:              {"quota-backend-bytes": "lots"},
		"election-timeout":                  {"heartbeat-interval": "900"},
		"is too long":                       {"election-timeout": "50001"},
		"invalid auth options":              {"auth-token": "paper"},
		"it takes no transaction":           {"max-txn-ops": "0"},
		"it takes no write":                 {"max-request-bytes": "500"},
		"database space exceeded":           {"quota-backend-bytes": "1"},
		"it turns away a peer":              {"peer-cert-allowed-cn": "somebody else"},
		"it turns away a client":            {"client-cert-allowed-hostname": "elsewhere.test"},
		"handshake failure":                 {"tls-max-version": "TLS1.2", "cipher-suites": "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"},
	} {
		spec := m.Spec
		spec.Program.Flags = flags
		fixture.WantError(t, r.Prove(t.Context(), spec), want)
	}

	tuned := m.Spec
	tuned.Env = map[string]string{"GOMEMLIMIT": "2GB"}
	fixture.WantError(t, r.Prove(t.Context(), tuned), "malformed GOMEMLIMIT")

	spec := m.Spec
	spec.PeerTLS.Key = spec.ClientTLS.Key
	fixture.WantError(t, r.Prove(t.Context(), spec), "private key does not match")

	spec = m.Spec
	spec.Program.Version.Minor--
	fixture.WantError(t, r.Prove(t.Context(), spec), "expected "+spec.Program.Version.String())

	spec.Program.Binary, spec.Program.BuiltIn = "/etcd", false
	fixture.WantError(t, r.Prove(t.Context(), spec), "no etcd binary")
	fixture.Must(t, os.WriteFile(m.Root.Path("/etcd"), []byte("<html>404</html>"), 0o755))
	fixture.WantError(t, r.Prove(t.Context(), spec), "exec format error")

	if left, _ := filepath.Glob(m.Root.Path(hostfs.StateDir, "main/.trial*")); len(left) > 0 {
		t.Errorf("trial runs left %q", left)
	}
}

func TestATrialRunDoesNotWaitForASlowElection(t *testing.T) {
	t.Parallel()
	m, r := setUp(t)
	spec := m.Spec
	spec.Program.Flags = map[string]string{"election-timeout": "50000"}
	fixture.Must(t, r.Prove(t.Context(), spec))
}

func TestResolveNoticesAReplacedBinary(t *testing.T) {
	t.Parallel()
	m, r := setUp(t)
	for _, release := range []string{"3.5.36", "3.6.17"} {
		m.Use(need.Etcd(t, release))
		if v, err := r.Resolve(t.Context(), m.Spec.Program); err != nil || v.String() != release {
			t.Errorf("got %v, %v; want %s", v, err, release)
		}
	}
}

func TestBuiltInEtcdSurvivesTheAgentsReplacement(t *testing.T) {
	const rootVariable = "ETCDBOOT_TEST_REPLACED_ROOT"
	if root := os.Getenv(rootVariable); root != "" {
		fixture.Must(t, hostfs.WriteFrom(os.Args[0], strings.NewReader("another program"), 0o755))
		m := fixture.New(t, hostfs.Root(root))
		fixture.Must(t, New(m.Root, m.Cluster, m.Log).Prove(t.Context(), m.Spec))
		return
	}
	t.Parallel()
	root := t.TempDir()
	agent := exec.Command("sh", "-ec", `cp "$0" "$1"; exec "$1" "$2"`, fmt.Sprintf("/proc/%d/exe", os.Getpid()), root+"/agent", "-test.run=^"+t.Name()+"$")
	agent.Env = append(os.Environ(), rootVariable+"="+root)
	if output, err := agent.CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, output)
	}
}

func TestLifeOfAChild(t *testing.T) {
	t.Setenv("ETCD_NAME", "fatal-beside-the-flag")
	m, r := setUp(t)
	m.Found()
	start := func() int {
		fixture.Must(t, r.Start(t.Context(), m.Spec))
		m.AwaitServing()
		return etcdPID(m.Root)
	}
	first := start()
	fixture.Must(t, r.Prove(t.Context(), m.Spec))
	if start() != first {
		t.Fatal("the same spec, or proving it, restarted etcd")
	}
	m.Spec.Program.Flags = map[string]string{"snapshot-count": "500"}
	second := start()
	if second == first {
		t.Fatal("a new flag did not restart etcd")
	}
	wantState(t, r, true, 0)

	fixture.Must(t, syscall.Kill(second, syscall.SIGKILL))
	for state := (runtime.State{Active: true}); state.Active; state, _ = r.State(t.Context()) {
		<-r.Changed()
	}
	if state := wantState(t, r, false, 1); !strings.Contains(state.LastOutput, "killed") {
		t.Errorf("LastOutput is %q", state.LastOutput)
	}

	// A frozen etcd ignores SIGTERM.
	fixture.Must(t, syscall.Kill(start(), syscall.SIGSTOP))
	fixture.Must(t, r.Stop(t.Context()))
	wantState(t, r, false, 1)
	if pid := etcdPID(m.Root); pid != 0 {
		t.Errorf("etcd %d outlived Stop", pid)
	}
	if log, _ := os.ReadFile(m.Root.Path(LogPath("main"))); !bytes.Contains(log, []byte("ready to serve")) {
		t.Errorf("the log holds %q", log)
	}
}

func TestEtcdDiesWithAKilledAgent(t *testing.T) {
	const rootVariable = "ETCDBOOT_TEST_AGENT_ROOT"
	if root := os.Getenv(rootVariable); root != "" {
		m := fixture.New(t, hostfs.Root(root))
		m.Found()
		fixture.Must(t, New(m.Root, m.Cluster, m.Log).Start(t.Context(), m.Spec))
		m.AwaitServing()
		fixture.Must(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}
	t.Parallel()
	root := t.TempDir()
	agent := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	agent.Env = append(os.Environ(), rootVariable+"="+root)
	output, err := agent.CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.Exited() {
		t.Fatalf("the agent ended with %v, want a kill:\n%s", err, output)
	}
	fixture.Eventually(t, func() error {
		if pid := etcdPID(hostfs.Root(root)); pid != 0 {
			return fmt.Errorf("etcd %d is alive", pid)
		}
		return nil
	})
}

func TestAFrozenRootDiskHoldsUpNeitherEtcdNorItsRestart(t *testing.T) {
	t.Parallel()
	fixture.OnFreezableRoot(t, func(root hostfs.Root, freeze func()) {
		m := fixture.New(t, root)
		m.Found()
		r := New(m.Root, m.Cluster, m.Log)
		defer func() { fixture.Must(t, r.Close()) }()
		// Each request is then logged, and soon fills a pipe that nobody reads.
		m.Spec.Program.Flags = map[string]string{"log-level": "debug"}
		freeze()
		for exits := range 2 {
			fixture.Must(t, r.Start(t.Context(), m.Spec))
			for range 100 {
				m.AwaitServing()
			}
			wantState(t, r, true, exits)
			fixture.Must(t, syscall.Kill(etcdPID(m.Root), syscall.SIGKILL))
			<-r.Changed()
			wantState(t, r, false, exits+1)
		}
	})
}

func TestCipherSuitesAreHeldAgainstOlderClientsOnlyOnRequest(t *testing.T) {
	t.Parallel()
	m, r := setUp(t)
	spec := m.Spec
	spec.Program.Flags = map[string]string{"cipher-suites": "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"}
	fixture.Must(t, r.Prove(t.Context(), spec))
	spec.Proof = etcd.Proof{Client: m.PKI.Files().Client, OlderClients: true}
	fixture.WantError(t, r.Prove(t.Context(), spec), "a client of TLS 1.2")
	spec.Program.Flags["cipher-suites"] += ",TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
	fixture.Must(t, r.Prove(t.Context(), spec))
}
