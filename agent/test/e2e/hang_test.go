package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// freeze runs a script, and then makes every write to a filesystem hang before the agent has seen what the script did.
func freeze(t *testing.T, n *lab.Node, agent *lab.Process, hostPath, script string, arguments ...string) (thaw func()) {
	t.Helper()
	need.Program(t, "fsfreeze")
	thaw = sync.OnceFunc(func() { n.Shell(`fsfreeze --unfreeze "$ROOT$1"`, hostPath) })
	agent.Signal(syscall.SIGSTOP)
	defer agent.Signal(syscall.SIGCONT)
	n.Shell(script, arguments...)
	n.Shell(`fsfreeze --freeze "$ROOT$1"`, hostPath)
	t.Cleanup(thaw)
	return thaw
}

func TestEtcdIsStartedAgainWhileTheRootDiskHangs(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Volumes: true})
	a := c.Node("a")
	a.PowerOn()
	// What the agent writes to the root disk gets a filesystem of its own, which can be frozen.
	a.Shell(`mkfs.ext4 -q "$1"; mkdir -p "$ROOT/var"; mount "$1" "$ROOT/var"`, c.NewDisk(64<<20).Path)
	agent := a.Start()
	before := c.WaitHealthy()
	c.WriteKeys(3)
	waitKept(c)

	thaw := freeze(t, a, agent, "/var", `rm "$ROOT/var/lib/etcdboot/main/machine.json"`)
	for range 2 {
		old := a.EtcdPIDs()
		a.SignalEtcd(syscall.SIGKILL)
		c.Eventually("another etcd runs", func() error {
			if now := a.EtcdPIDs(); len(now) == 0 || slices.Equal(now, old) {
				return fmt.Errorf("etcd is %v, and was %v", now, old)
			}
			return nil
		})
		c.WriteKeys(1)
		waitAgent(c, a, "it votes", func(s decide.Status) bool { return s.Phase == record.Voting && time.Since(s.Observed) < time.Second })
	}
	thaw()
	c.Eventually("the root disk has its record again", func() error { return a.TryShell(`test -s "$ROOT/var/lib/etcdboot/main/machine.json"`) })
	expectHealed(t, c, before)
}

func TestALoopThatStopsTurningFailsTheProbesAndStarvesTheWatchdog(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Volumes: true})
	a := c.Node("a")
	address := net.JoinHostPort(a.Address, fmt.Sprint(c.AgentPort+5))
	c.Layer("metrics", "metrics: {listen: '"+address+"'}\n")
	client := http.Client{Transport: &http.Transport{DialContext: a.Dial, DisableKeepAlives: true}}
	expect := func(path string, code int) {
		c.Eventually(fmt.Sprint(path, " answers ", code), func() error {
			response, err := client.Get("http://" + address + path)
			if err == nil && response.Body.Close() == nil && response.StatusCode != code {
				err = errors.New(response.Status)
			}
			return err
		})
	}

	// The watchdog is a datagram socket, as sd_notify(3) describes.
	dir, err := os.MkdirTemp("", "notify")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket, err := net.ListenPacket("unixgram", filepath.Join(dir, "socket"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	var feeds atomic.Int64
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, _, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			feeds.Add(int64(bytes.Count(buffer[:n], []byte("WATCHDOG=1"))))
		}
	}()
	agent := a.Start("NOTIFY_SOCKET=" + socket.LocalAddr().String())
	c.WaitHealthy()
	waitKept(c)
	expect("/readyz", http.StatusOK)

	// The agent has to write its answer to this request.
	thaw := freeze(t, a, agent, lab.MountPoint, `echo "$2" >"$ROOT$1/etcdboot/request.json"`, c.DataDir(), `{"format":1,"token":"t","command":"leave","target":"nobody"}`)
	expect("/livez", http.StatusServiceUnavailable)
	expect("/readyz", http.StatusServiceUnavailable)
	a.WaitLog("the agent is stuck: turn the request down")
	starved := feeds.Load()
	c.Consistently(8*time.Second, "the watchdog is not fed", func() error {
		if feeds.Load() > starved {
			return errors.New("it is")
		}
		return nil
	})

	thaw()
	expect("/readyz", http.StatusOK)
	expect("/livez", http.StatusOK)
	c.Eventually("the watchdog is fed again", func() error {
		if feeds.Load() == starved {
			return errors.New("it is not")
		}
		return nil
	})
}
