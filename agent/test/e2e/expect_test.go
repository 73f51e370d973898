package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// quietPeriod is how long a test watches for something that must not happen. The agent turns several times in it.
const quietPeriod = 3 * time.Second

// noChanceElections is for tests that a leader elected during a stall of the machine would mislead.
const noChanceElections = "election-timeout: 5000"

// shortGrace lets tests outwait replaceAfter.
const shortGrace = "clusters: [{name: main, replaceAfter: 3s}]\n"

// upWithKeys returns a healthy cluster that holds some keys.
func upWithKeys(t *testing.T, options lab.Options) (*lab.Cluster, lab.Membership) {
	t.Helper()
	c := lab.Up(t, options)
	c.WriteKeys(20)
	// Until an etcd is known to work on the data, the agent blames neither for a crash.
	waitKept(c)
	return c, c.WaitHealthy()
}

// expectHealed waits for the same cluster with every key, in which exactly the renewed nodes have new member IDs.
func expectHealed(t *testing.T, c *lab.Cluster, before lab.Membership, renewed ...*lab.Node) lab.Membership {
	t.Helper()
	var after lab.Membership
	c.Eventually("the cluster is healthy, with new IDs where they are due", func() (err error) {
		after, err = c.Healthy()
		for _, n := range renewed {
			if err == nil && after.IDs[n.Name] == before.IDs[n.Name] {
				err = fmt.Errorf("%s still runs as member %x", n.Name, before.IDs[n.Name])
			}
		}
		return err
	})
	if after.ClusterID != before.ClusterID {
		t.Fatalf("the cluster is now %x, was %x", after.ClusterID, before.ClusterID)
	}
	for _, n := range c.Others(renewed...) {
		if old, known := before.IDs[n.Name]; known && after.IDs[n.Name] != old {
			t.Fatalf("%s is now member %x, and should have stayed %x", n.Name, after.IDs[n.Name], old)
		}
	}
	c.CheckKeys()
	return after
}

// expectNoEtcd watches nodes whose agents must keep running without starting etcd.
func expectNoEtcd(t *testing.T, c *lab.Cluster, nodes ...*lab.Node) {
	t.Helper()
	c.Consistently(quietPeriod, "the agents wait without etcd", func() error {
		for _, n := range nodes {
			if !n.Running() {
				return fmt.Errorf("the agent on %s exited", n.Name)
			}
			if pids := n.EtcdPIDs(); len(pids) > 0 {
				return fmt.Errorf("%s runs etcd as process %d", n.Name, pids[0])
			}
		}
		return nil
	})
}

// expectRunsAlone waits until the node's etcd is up as this member. Without quorum it serves only its peer port.
func expectRunsAlone(c *lab.Cluster, n *lab.Node, id uint64) {
	transport := &http.Transport{DialContext: c.Dial, TLSClientConfig: c.TLS.Clone(), DisableKeepAlives: true}
	client := http.Client{Transport: transport, Timeout: 2 * time.Second}
	c.Eventually(fmt.Sprintf("%s runs etcd as member %x", n.Name, id), func() error {
		response, err := client.Get(n.PeerURL() + "/members")
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		var members []struct {
			ID   uint64
			Name string
		}
		err = json.NewDecoder(response.Body).Decode(&members)
		for _, m := range members {
			if m.ID == id && m.Name == n.Name {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("it lists %v", members))
	})
}

// expectStuck checks law 10: the plan says why and what next, and the log says it too.
func expectStuck(t *testing.T, n *lab.Node, action string, mentions ...string) {
	t.Helper()
	if plan := n.WaitPlan(action, mentions...); plan.Reason == "" || plan.Next == "" {
		t.Errorf("%s plans %+v, which lacks a reason or a next step", n.Name, plan)
	}
	for _, text := range mentions {
		n.WaitLog(text)
	}
}

// expectExit checks an exit code, and that the output mentions each text.
func expectExit(t *testing.T, result lab.Result, code int, mentions ...string) {
	t.Helper()
	if result.Code != code {
		t.Fatalf("want exit %d, got %s", code, result)
	}
	for _, text := range mentions {
		if !strings.Contains(result.Stdout+result.Stderr, text) {
			t.Errorf("want %q in the output, got %s", text, result)
		}
	}
}

// removeBehindItsBack removes a member as another controller would.
func removeBehindItsBack(c *lab.Cluster, n *lab.Node, id uint64) {
	c.Try("etcd removes "+n.Name, func(ctx context.Context) error {
		_, err := c.Client(c.Others(n)...).MemberRemove(ctx, id)
		if errors.Is(err, rpctypes.ErrMemberNotFound) {
			return nil
		}
		return err
	})
}

// idle fails while the node's agent has anything left to do.
func idle(n *lab.Node) error {
	plans, err := n.Plans()
	if err == nil && (plans[0].Action != "restart" || len(plans[0].Steps) > 0) {
		err = fmt.Errorf("%s plans %+v", n.Name, plans[0])
	}
	return err
}

func waitIdle(c *lab.Cluster, n *lab.Node) {
	c.Eventually("the agent is idle", func() error { return idle(n) })
}

// fileStamps describes every file under a node's root so that any rewrite shows, but for the skipped host paths.
func fileStamps(t *testing.T, n *lab.Node, skipped ...string) map[string]string {
	t.Helper()
	stamps, root := map[string]string{}, n.Path()
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		hostPath := strings.TrimPrefix(path, root)
		for _, skip := range append(skipped, "/proc", "/sys") {
			if hostPath == skip {
				return filepath.SkipDir
			}
		}
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			stamps[hostPath] = fmt.Sprint(info.Mode(), info.Size(), info.ModTime())
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return stamps
}

func expectSameFiles(t *testing.T, before, after map[string]string) {
	t.Helper()
	all := maps.Clone(before)
	maps.Copy(all, after)
	for path := range all {
		if before[path] != after[path] {
			t.Errorf("%s changed from %q to %q", path, before[path], after[path])
		}
	}
}

// quarantinedDatabases counts the etcd databases that the node has set aside.
func quarantinedDatabases(t *testing.T, c *lab.Cluster, n *lab.Node) int {
	t.Helper()
	count := 0
	err := filepath.WalkDir(n.Path(c.DataDir(), "etcdboot", "quarantine"), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "db" {
			count++
		}
		return err
	})
	if err != nil && !os.IsNotExist(err) {
		t.Fatal(err)
	}
	return count
}
