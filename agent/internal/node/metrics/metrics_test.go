package metrics

import (
	"bytes"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const (
	rulesFile = "../../../../images/alerts/etcdboot.rules.yaml"
	casesFile = "../../../../images/alerts/etcdboot.test.yaml"
	docsFile  = "../../../../docs/operate/monitoring.md"
)

var metricName = regexp.MustCompile(`etcdboot_[a-z0-9_]+`)

func message(cluster string, phase record.Phase) decide.Message {
	return decide.Message{Cluster: cluster, Status: decide.Status{
		Member: "a", Phase: phase, Reason: "a private path", Quorum: true, Space: decide.Space{Free: 1, Total: 2},
		CertExpiry: time.Unix(100, 0), CAExpiry: time.Unix(200, 0),
	}}
}

func get(state State, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	Handler(func() State { return state }).ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response
}

func scrape() string {
	main := message("main", record.Voting)
	main.Hashes = decide.Comparison{Outcome: decide.Disputed, At: time.Unix(300, 0), Odd: []record.Member{{ID: 1}, {ID: 2}}}
	main.Status.Observed, main.Status.Stream = time.Unix(407, 0), decide.Stream{Revision: 5, Behind: 3, Current: time.Unix(400, 0)}
	main.Status.Drill = decide.Drill{EverySeconds: 86400, Last: record.Drill{Outcome: record.DrillNotTried, At: time.Unix(390, 0), Passed: time.Unix(350, 0), RestoreMillis: 2000}}
	main.Status.Maintenance.Since = time.Unix(380, 0)
	main.Status.Vitals = decide.Vitals{
		Size: 9, InUse: 8, Quota: 10, NoSpace: true, Voters: 3, DeadMachines: 1, Differing: 2, LockedOut: decide.No, QuarantineKnown: true,
		Latency: decide.Latency{Fsync: time.Second / 2, Commit: time.Second, RoundTrip: time.Second},
	}
	return get(State{
		Messages:      []decide.Message{main, message("events", record.Waiting), message("spare", record.Idle)},
		SnapshotEvery: map[string]time.Duration{"main": time.Minute},
	}, "/metrics").Body.String()
}

func read(t *testing.T, file string) string {
	t.Helper()
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestSeriesExistOnlyWhereTheyMeanSomething(t *testing.T) {
	exposed := scrape()
	for series, want := range map[string]bool{
		`etcdboot_phase{etcd_cluster="main",phase="voting"} 1`:                             true,
		`etcdboot_phase{etcd_cluster="events",phase="voting"} 0`:                           true,
		`etcdboot_last_snapshot_timestamp_seconds{etcd_cluster="main"} 0`:                  true,
		`etcdboot_certificate_expiry_timestamp_seconds{etcd_cluster="main",kind="ca"} 200`: true,
		`etcdboot_last_snapshot_timestamp_seconds{etcd_cluster="events"}`:                  false,
		`etcdboot_hashes_differ{etcd_cluster="main"} 1`:                                    true,
		`etcdboot_hashes_differ{etcd_cluster="events"}`:                                    false,
		`etcdboot_stream_lag_seconds{etcd_cluster="main"} 7`:                               true,
		`etcdboot_stream_lag_seconds{etcd_cluster="events"}`:                               false,
		`etcdboot_drill_passed_timestamp_seconds{etcd_cluster="main"} 350`:                 true,
		`etcdboot_drill_outcome{etcd_cluster="main",outcome="not-tried"} 1`:                true,
		`etcdboot_drill_outcome{etcd_cluster="main",outcome="passed"} 0`:                   true,
		`etcdboot_drill_passed_timestamp_seconds{etcd_cluster="events"}`:                   false,
		`etcdboot_failures_tolerated{etcd_cluster="main"} 0`:                               true,
		`etcdboot_failures_tolerated{etcd_cluster="events"}`:                               false,
		`etcdboot_wal_fsync_p99_seconds{etcd_cluster="main"} 0.5`:                          true,
		`etcdboot_locked_out{etcd_cluster="main"} 0`:                                       true,
		`etcdboot_locked_out{etcd_cluster="events"}`:                                       false,
		`etcdboot_nospace_alarm{etcd_cluster="events"}`:                                    false,
		`etcdboot_maintenance_start_timestamp_seconds{etcd_cluster="main"} 380`:            true,
		`etcdboot_maintenance_start_timestamp_seconds{etcd_cluster="events"}`:              false,
		`etcdboot_quorum{etcd_cluster="spare"}`:                                            false,
	} {
		if strings.Contains(exposed, series) != want {
			t.Errorf("%s: want present = %t in\n%s", series, want, exposed)
		}
	}
}

func TestPromtoolAcceptsMetricsAndAlerts(t *testing.T) {
	for _, args := range [][]string{{"check", "metrics"}, {"check", "rules", rulesFile}, {"test", "rules", casesFile}} {
		cmd := exec.Command(need.Program(t, "promtool"), args...)
		cmd.Stdin = bytes.NewBufferString(scrape())
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, out)
		}
	}
}

func TestAlertsAndDocsMatchTheRealMetrics(t *testing.T) {
	exposed, rules, cases, docs := scrape(), read(t, rulesFile), read(t, casesFile), read(t, docsFile)
	for _, name := range metricName.FindAllString(rules+cases+docs, -1) {
		if !strings.Contains(exposed, "# TYPE "+name+" ") {
			t.Errorf("there is no metric %s", name)
		}
	}
	for _, label := range regexp.MustCompile(`(phase|kind|outcome)="\w+"`).FindAllString(rules, -1) {
		if !strings.Contains(exposed, label) {
			t.Errorf("no series has %s", label)
		}
	}
	for _, name := range metricName.FindAllString(exposed, -1) {
		if !strings.Contains(docs, "`"+name+"`") {
			t.Fatalf("%s is not documented", name)
		}
	}
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		if !strings.Contains(cases, alert[1]) || !strings.Contains(docs, alert[1]) {
			t.Errorf("%s lacks a test or its documentation", alert[1])
		}
	}
}

func TestReadyOnlyWhileEveryMemberVotes(t *testing.T) {
	for _, c := range []struct {
		phases []record.Phase
		want   int
	}{
		{nil, 503}, {[]record.Phase{record.Idle}, 503}, {[]record.Phase{record.Voting, ""}, 503}, {[]record.Phase{record.Learning, record.Voting}, 503},
		{[]record.Phase{record.Voting}, 200}, {[]record.Phase{record.Voting, record.Idle}, 200},
	} {
		var state State
		for _, phase := range c.phases {
			state.Messages = append(state.Messages, message("main", phase))
		}
		for path, want := range map[string]int{"/readyz": c.want, "/healthz": c.want, "/livez": 200} {
			if got := get(state, path); got.Code != want || strings.Contains(got.Body.String(), "private") {
				t.Errorf("%s with %q: got %d %q, want %d", path, c.phases, got.Code, got.Body, want)
			}
		}
	}
}

func TestServerTakesItsPortOnceFreeAndGivesItBack(t *testing.T) {
	squatter, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: need.Ports(t, 1)[0]})
	if err != nil {
		t.Fatal(err)
	}
	address, server := squatter.Addr().String(), Server{Handler: Handler(func() State { return State{} })}
	defer server.Close()
	if server.Listen(t.Context(), address) == nil {
		t.Fatal("a taken port gave no error")
	}
	_ = squatter.Close()
	for _, next := range []string{address, address, "", address} {
		if err := server.Listen(t.Context(), next); err != nil {
			t.Fatal(err)
		}
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + address + "/livez")
		if (err == nil) != (next != "") {
			t.Fatalf("listening on %q, a request gave %v", next, err)
		}
		if err == nil {
			_ = response.Body.Close()
		}
	}
}
