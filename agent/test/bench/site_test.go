package bench

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

const (
	// The ports are no etcd's defaults, so that one on this machine is never in the way.
	clientPort, peerPort, agentPort = 23790, 23800, 23780

	dataDir   = "/var/lib/etcd/main"
	leaves    = "/var/lib/etcdboot/main/pki"
	patience  = 5 * time.Minute
	pollPause = 3 * time.Millisecond
)

// sites gives every site loopback addresses of its own.
var sites atomic.Int32

// network keeps two runs on one machine apart, most of the time.
var network = 20 + rand.N(70)

// site is the machines of one cluster: a directory and a loopback address each.
type site struct {
	b         *testing.B
	dir       string
	subnet    int32
	size      int
	tls       *tls.Config
	processes map[int]*exec.Cmd
}

func newSite(b *testing.B, size int) *site {
	s := &site{b: b, dir: b.TempDir(), subnet: sites.Add(1), size: size, processes: map[int]*exec.Cmd{}}
	b.Cleanup(s.close)
	ca := filepath.Join(s.dir, "ca")
	s.must(pki.Init(ca))
	for _, i := range s.all() {
		s.must(os.CopyFS(s.root(i).Path("/ca"), os.DirFS(ca)))
	}
	var err error
	s.tls, err = s.pki(0).ClientTLS()
	s.must(err)
	return s
}

func (s *site) must(err error) {
	s.b.Helper()
	if err != nil {
		s.b.Fatal(err)
	}
}

func (s *site) all() []int {
	all := make([]int, s.size)
	for i := range all {
		all[i] = i
	}
	return all
}

func name(i int) string                { return string(rune('a' + i)) }
func (s *site) root(i int) hostfs.Root { return hostfs.Root(filepath.Join(s.dir, name(i))) }
func (s *site) log(i int) string       { return filepath.Join(s.dir, name(i)+".log") }
func (s *site) address(i int) string   { return fmt.Sprintf("127.%d.%d.%d", network, s.subnet, i+1) }
func (s *site) peerURL(i int) string   { return fmt.Sprintf("https://%s:%d", s.address(i), peerPort) }
func (s *site) clientURL(i int) string { return fmt.Sprintf("https://%s:%d", s.address(i), clientPort) }

func (s *site) pki(i int) *pki.Manager {
	return pki.New(s.root(i), config.PKI{
		CACert: "/ca/ca.crt", CAKey: "/ca/ca.key", PeerCACert: "/ca/ca.crt", PeerCAKey: "/ca/ca.key", Dir: leaves, Validity: 24 * time.Hour,
	}, nil)
}

func (s *site) spawn(i int, program string, args ...string) {
	log, err := os.OpenFile(s.log(i), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	s.must(err)
	cmd := exec.Command(program, args...)
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Setpgid: true}
	s.must(cmd.Start())
	s.must(log.Close())
	s.processes[i] = cmd
}

func (s *site) run(program string, args ...string) {
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		s.b.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, out)
	}
}

// kill ends machines as a power cut would, and waits until their etcds are gone.
func (s *site) kill(members ...int) {
	for _, i := range members {
		if cmd := s.processes[i]; cmd != nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
			_ = cmd.Wait()
			delete(s.processes, i)
		}
	}
	// etcd dials a lost peer every 100 ms, so a fixed pause would favour one length of start over another.
	time.Sleep(200*time.Millisecond + rand.N(100*time.Millisecond))
}

func (s *site) wipe(i int) {
	s.must(os.RemoveAll(s.root(i).Path(dataDir)))
	syscall.Sync()
}

// erase makes every member blank again.
func (s *site) erase() {
	s.kill(s.all()...)
	for _, i := range s.all() {
		s.wipe(i)
	}
}

func (s *site) close() {
	if len(s.processes) > 0 {
		s.kill(s.all()...)
	}
	s.must(os.RemoveAll(s.dir))
}

// awaitReady returns when /readyz has passed on each of the members.
func (s *site) awaitReady(members ...int) {
	transport := &http.Transport{TLSClientConfig: s.tls}
	defer transport.CloseIdleConnections()
	deadline := time.Now().Add(patience)
	for _, i := range members {
		for !ready(&http.Client{Transport: transport, Timeout: time.Second}, s.clientURL(i)) {
			if time.Now().After(deadline) {
				log, _ := os.ReadFile(s.log(i))
				s.b.Fatalf("%s is not ready:\n%s", name(i), log[max(0, len(log)-4096):])
			}
			time.Sleep(pollPause)
		}
	}
}

func ready(client *http.Client, url string) bool {
	response, err := client.Get(url + "/readyz")
	if err != nil {
		return false
	}
	_, _ = io.Copy(io.Discard, response.Body)
	return response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

func (s *site) client(i int) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Endpoints: []string{s.clientURL(i)}, TLS: s.tls, Logger: zap.NewNop()})
}

func (s *site) withClient(i int, use func(context.Context, *clientv3.Client) error) {
	client, err := s.client(i)
	s.must(err)
	ctx, cancel := context.WithTimeout(s.b.Context(), patience)
	defer cancel()
	s.must(use(ctx, client))
	s.must(client.Close())
}

// trickle adds an entry to the log every two seconds, through a member, until it is stopped.
func (s *site) trickle(member int) (stop func()) {
	ctx, cancel := context.WithCancel(s.b.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(2 * time.Second); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			if client, err := s.client(member); err == nil {
				_, _ = client.AlarmList(ctx)
				_ = client.Close()
			}
		}
	})
	return func() { cancel(); running.Wait() }
}

// follower returns the last member that does not lead, its ID, and the member that does.
func (s *site) follower() (member int, id uint64, leader int) {
	for _, i := range s.all() {
		s.withClient(i, func(ctx context.Context, c *clientv3.Client) error {
			status, err := c.Status(ctx, s.clientURL(i))
			if err == nil && status.Leader == status.Header.MemberId {
				leader = i
			} else if err == nil {
				member, id = i, status.Header.MemberId
			}
			return err
		})
	}
	return member, id, leader
}
