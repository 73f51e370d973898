package peers

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// firstRelease is a message as protocol 1 was first spoken. It must be understood for ever.
const firstRelease = `{"protocol":1,"cluster":"main","marks":{"1f":42},"status":{"member":"a","phase":"voting"},
"report":{"name":"a","peerURL":"https://10.0.0.1:2380","disk":"intact","running":true,"serving":true,"dead":["2e"],
"seats":[{"name":"a","peerURL":"https://10.0.0.1:2380"}],
"record":{"format":1,"cluster":"main","member":"a","disk":"d1","launch":{"clusterID":"c1","memberID":"1f"}}}}`

func newCA(t *testing.T) func() (*tls.Config, error) {
	t.Helper()
	root := hostfs.Root(t.TempDir())
	if err := pki.Init(root.Path("/ca")); err != nil {
		t.Fatal(err)
	}
	m := pki.New(root, config.PKI{
		CACert: "/ca/ca.crt", CAKey: "/ca/ca.key", PeerCACert: "/ca/ca.crt", PeerCAKey: "/ca/ca.key", Dir: "/leaves", Validity: time.Hour,
	}, nil)
	if _, err := m.Ensure(t.Context(), pki.Subject{Member: "a", Hosts: []string{"127.0.0.1"}}); err != nil {
		t.Fatal(err)
	}
	return m.PeerTLS
}

func dial(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

func listen(t *testing.T, host string) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", host+":0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func serveAs(t *testing.T, s *Server, cluster, address string, ca func() (*tls.Config, error), wake func()) {
	t.Helper()
	source := Source{TLS: ca, Wake: wake, Message: func() decide.Message { return decide.Message{Protocol: decide.Protocol, Cluster: cluster} }}
	if err := s.Offer(cluster, address, source); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Withdraw(cluster) })
}

func freeAddress(t *testing.T, host string) string {
	t.Helper()
	return fmt.Sprintf("%s:%d", host, need.Ports(t, 1)[0])
}

func TestClustersShareAPortAndEachKeepsItsOwnCA(t *testing.T) {
	mainCA, eventsCA := newCA(t), newCA(t)
	server, address := NewServer(), freeAddress(t, "127.0.0.1")
	var woken atomic.Int32
	serveAs(t, server, "main", address, mainCA, func() { woken.Add(1) })
	serveAs(t, server, "events", address, eventsCA, func() { woken.Add(100) })

	for cluster, ca := range map[string]func() (*tls.Config, error){"main": mainCA, "events": eventsCA} {
		if m, err := NewClient(cluster, ca, dial).Fetch(t.Context(), address); err != nil || m.Cluster != cluster {
			t.Errorf("%s: got %+v, %v", cluster, m, err)
		}
	}
	// This caller trusts the server, but holds the other cluster's certificate, or none.
	for name, certificate := range map[string]func(*tls.Config){
		"another CA's": func(c *tls.Config) { other, _ := eventsCA(); c.GetClientCertificate = other.GetClientCertificate },
		"no":           func(c *tls.Config) { c.GetClientCertificate, c.Certificates = nil, nil },
	} {
		client := NewClient("main", func() (*tls.Config, error) {
			c, err := mainCA()
			certificate(c)
			return c, err
		}, dial)
		client.Wake(t.Context(), address)
		if _, err := client.Fetch(t.Context(), address); err == nil {
			t.Errorf("a caller with %s certificate was served", name)
		}
	}
	NewClient("main", mainCA, dial).Wake(t.Context(), address)
	if got := woken.Load(); got != 1 {
		t.Errorf("wakes add up to %d, want only main's one", got)
	}
}

func TestAPeerWithoutAValidCertificateIsUnknown(t *testing.T) {
	ours := newCA(t)
	for name, c := range map[string]struct {
		ca         func() (*tls.Config, error)
		host, want string
	}{
		"another CA":   {newCA(t), "127.0.0.1", "unknown authority"},
		"no CA":        {func() (*tls.Config, error) { return nil, fs.ErrNotExist }, "127.0.0.1", "its agent runs, and has no certificate"},
		"another host": {ours, "127.0.0.2", "not 127.0.0.2"},
	} {
		address := freeAddress(t, c.host)
		serveAs(t, NewServer(), "main", address, c.ca, func() {})
		if _, err := NewClient("main", ours, dial).Fetch(t.Context(), address); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestASlowOrBabblingPeerIsUnknownAtABoundedCost(t *testing.T) {
	ca := newCA(t)
	var sent atomic.Int64
	for name, c := range map[string]struct {
		serve   http.HandlerFunc
		timeout time.Duration
		want    string
	}{
		"junk":     {func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") }, time.Minute, "not valid"},
		"redirect": {func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/x", http.StatusFound) }, time.Minute, "HTTP 302"},
		"silent":   {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, 200 * time.Millisecond, "no answer in time"},
		"endless": {func(w http.ResponseWriter, _ *http.Request) {
			_, err := io.WriteString(w, `{"cluster":"`)
			for chunk := bytes.Repeat([]byte("x"), 4096); err == nil; sent.Add(4096) {
				_, err = w.Write(chunk)
			}
		}, time.Minute, "not valid"},
	} {
		config, err := ca()
		if err != nil {
			t.Fatal(err)
		}
		l := listen(t, "127.0.0.1")
		go func() { _ = http.Serve(tls.NewListener(l, config), c.serve) }()
		ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
		if _, err := NewClient("main", ca, dial).Fetch(ctx, l.Addr().String()); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
		cancel()
	}
	// Beyond the limit, only the kernel's socket buffers took any.
	if sent.Load() > 64<<20 {
		t.Errorf("the endless peer got rid of %d bytes", sent.Load())
	}
}

func TestTheFirstReleasesMessageIsUnderstood(t *testing.T) {
	m, err := Decode(strings.NewReader(firstRelease), "main")
	if err != nil {
		t.Fatal(err)
	}
	r := m.Report
	if r.Disk != decide.Intact || !r.Running || !r.Serving || r.Record.Launch.MemberID != 0x1f || r.Record.Launch.ClusterID != 0xc1 ||
		r.Dead[0] != 0x2e || r.Slots[0].PeerURL != r.PeerURL || m.Acknowledged[0x1f] != 42 || m.Status.Phase != record.Voting {
		t.Errorf("got %+v with the report %+v", m, r)
	}
}

func TestMessagesThatNoDecisionMayRestOnAreRefused(t *testing.T) {
	for _, edit := range [][2]string{
		{`"protocol":1`, `"protocol":2`}, {`"cluster":"main","marks"`, `"cluster":"events","marks"`}, {`"disk":"intact"`, `"disk":""`},
		{`"name":"a","peerURL"`, `"name":"a\u001b[2J","peerURL"`}, {`"disk":"d1"`, `"disk":""`}, {`"format":1`, `"format":2`},
	} {
		if m, err := Decode(strings.NewReader(strings.Replace(firstRelease, edit[0], edit[1], 1)), "main"); err == nil || m.Report != nil {
			t.Errorf("a message with %s was taken", edit[1])
		}
	}
}

func TestAnyReportSurvivesTheWire(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		id := rapid.Map(rapid.Uint64(), func(n uint64) record.ID { return record.ID(n) })
		sent := decide.Message{Protocol: decide.Protocol, Cluster: "main", Acknowledged: rapid.MapOfN(id, rapid.Uint64(), 1, 9).Draw(t, "marks"), Report: &decide.Report{
			Name: "a", Disk: rapid.SampledFrom([]decide.DiskState{decide.Blank, decide.Intact, decide.Lost}).Draw(t, "disk"),
			Damage: record.Damage{Reason: rapid.String().Draw(t, "reason")}, Dead: rapid.SliceOfN(id, 1, 9).Draw(t, "dead"),
			Position: decide.Position{Term: rapid.Uint64().Draw(t, "term"), Index: rapid.Uint64().Draw(t, "index")},
			Record:   record.Volume{Format: record.Format, Disk: "d", Launch: record.Launch{MemberID: id.Draw(t, "member")}},
		}}
		data, err := json.Marshal(sent)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := Decode(bytes.NewReader(data), "main"); err != nil || !reflect.DeepEqual(got, sent) {
			t.Fatalf("%s came out as %+v, %v", data, got.Report, err)
		}
	})
}

// FuzzDecode checks that whatever a peer says, it alone cannot make a lone voice found a cluster, or crash the decision.
func FuzzDecode(f *testing.F) {
	for _, seed := range []string{firstRelease, strings.Replace(firstRelease, `"intact"`, `"blank"`, 1), `{"protocol":1,"cluster":"main"}`, `[`, ``} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Decode(bytes.NewReader(data), "main")
		if err != nil {
			return
		}
		slots := []record.Slot{{Name: "a", PeerURL: "a"}, {Name: "b", PeerURL: "b"}, {Name: "c", PeerURL: "c"}}
		plan := decide.Membership(decide.Facts{
			Self:           decide.Report{Name: "b", PeerURL: "b", Disk: decide.Blank, Slots: slots, Record: record.Volume{Disk: "own"}},
			AddressIsLocal: decide.Yes, Store: decide.Store{Trace: decide.No}, Fresh: "t",
			Peers: []decide.Peer{{Name: "a", PeerURL: "a", Agent: m.Report}, {Name: "c", PeerURL: "c"}},
		})
		if plan.Action == decide.Found {
			t.Fatalf("founding while c is silent: %+v", plan)
		}
	})
}

func TestAPreloadMayOutlastTheLimitOfOtherRequests(t *testing.T) {
	t.Parallel()
	ca, server, address := newCA(t), NewServer(), freeAddress(t, "127.0.0.1")
	slow := func(ctx context.Context) error {
		time.Sleep(requestTimeout + time.Second)
		return ctx.Err()
	}
	if err := server.Offer("main", address, Source{TLS: ca, Preload: slow}); err != nil {
		t.Fatal(err)
	}
	defer server.Withdraw("main")
	if err := NewClient("main", ca, dial).Preload(t.Context(), address); err != nil {
		t.Error(err)
	}
}
