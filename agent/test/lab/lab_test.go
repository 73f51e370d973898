package lab_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// A fault that does not bite would let every other test pass for the wrong reason.

func TestPowerCutLosesExactlyWhatWasNotSynced(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Volumes: true})
	n := c.Node("a")
	const mount = `mkdir -p $ROOT/mnt; mount $ROOT/dev/xvdv $ROOT/mnt; cd $ROOT/mnt; `
	n.Shell(`mkfs.ext4 -q $ROOT/dev/xvdv; ` + mount + `echo kept >synced; sync -f .; echo lost >unsynced`)
	if table, err := os.ReadFile("/proc/self/mountinfo"); err != nil || strings.Contains(string(table), n.Root) {
		t.Fatalf("the node's mounts are visible outside it (%v)", err)
	}
	sleeper := n.Spawn("sleep", "1000")

	n.PowerCut()

	if code := sleeper.Wait(); code != -1 {
		t.Errorf("a process exited %d, want killed", code)
	}
	if got := n.Shell(mount + `cat synced; cat unsynced 2>/dev/null || true`); got != "kept" {
		t.Errorf("the volume holds %q, want only the synced file", got)
	}
}

func TestPartitionCutsOneMemberOffUntilHealed(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3, Hostnames: true})
	startPlainEtcd(t, c)
	c.WaitHealthy()
	a, load := c.Node("a"), c.StartLoad()

	c.Partition(a)
	c.WriteKeys(3, c.Others(a)...)
	c.Try("a is without the new keys", func(ctx context.Context) error {
		if _, err := c.Client(a).Get(ctx, "any"); err == nil {
			t.Fatal("a partitioned member served a linearizable read")
		}
		return nil
	})
	c.Heal()

	load.Stop()
	c.CheckKeys()
	a.SignalEtcd(syscall.SIGKILL)
	c.Eventually("a is unhealthy", func() error {
		if _, err := c.Healthy(); err == nil {
			return fmt.Errorf("it passes for healthy")
		}
		return nil
	})
}

func startPlainEtcd(t *testing.T, c *lab.Cluster) {
	var peers []string
	for _, n := range c.Nodes {
		peers = append(peers, n.Name+"="+n.PeerURL())
	}
	c.TLS.InsecureSkipVerify = true
	for _, n := range c.Nodes {
		clientURL := "https://" + n.Address + ":2379"
		n.Spawn(need.Agent(t), "etcd", "--name", n.Name, "--data-dir", n.Root+"/data", "--auto-tls", "--peer-auto-tls",
			"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
			"--listen-peer-urls", "https://"+n.Address+":2380", "--initial-advertise-peer-urls", n.PeerURL(),
			"--initial-cluster", strings.Join(peers, ","))
	}
}
