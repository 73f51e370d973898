package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/peers"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const etcdLayer = "/etc/etcdboot/config.d/50-etcd.yaml"

// setEtcd replaces the nodes' own etcd settings, given as the inside of a YAML map.
func setEtcd(settings string, nodes ...*lab.Node) {
	for _, n := range nodes {
		n.WriteFile(etcdLayer, "clusters: [{name: main, etcd: {"+settings+"}}]\n")
	}
}

// installEtcd puts a release on the nodes beside any other, and returns the settings that ask for it.
func installEtcd(t *testing.T, version string, nodes ...*lab.Node) string {
	t.Helper()
	for _, n := range nodes {
		n.Install(need.Etcd(t, version), "/opt/etcd-"+version)
	}
	return fmt.Sprintf("binary: /opt/etcd-%s, version: %q", version, version)
}

// installScript puts a shell script on the nodes in place of an etcd binary.
func installScript(c *lab.Cluster, hostPath, script string) {
	for _, n := range c.Nodes {
		n.Shell(`mkdir -p "$(dirname "$ROOT$1")" && printf '#!/bin/sh\n%s\n' "$2" >"$ROOT$1.new" && chmod 755 "$ROOT$1.new" && mv "$ROOT$1.new" "$ROOT$1"`, hostPath, script)
	}
}

// installTreacherousEtcd installs /opt/treacherous, which passes its trial run and dies on the real data.
func installTreacherousEtcd(t *testing.T, c *lab.Cluster, version string) {
	installScript(c, "/opt/treacherous", `case "$*" in --version|*/.trial-*) exec `+need.Etcd(t, version)+` "$@"; esac; echo 'panic: not on this data' >&2; exit 2`)
}

// agentSays returns what a node's agent tells its peers.
func agentSays(c *lab.Cluster, n *lab.Node) (decide.Message, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	client := peers.NewClient("main", func() (*tls.Config, error) { return c.TLS.Clone(), nil },
		func(ctx context.Context, address string) (net.Conn, error) { return c.Dial(ctx, "tcp", address) })
	defer client.Close()
	return client.Fetch(ctx, net.JoinHostPort(n.Address, strconv.Itoa(c.AgentPort)))
}

// waitAgent waits until the node's agent votes, has nothing in hand, and has a status that passes the check.
func waitAgent(c *lab.Cluster, n *lab.Node, what string, check func(decide.Status) bool) (status decide.Status) {
	c.Eventually(n.Name+": "+what, func() error {
		message, err := agentSays(c, n)
		if status = message.Status; err == nil && (status.Phase != record.Voting || status.Settling || !check(status)) {
			err = fmt.Errorf("its status is %+v", status)
		}
		return err
	})
	return status
}

// waitKept waits until every member runs what its configuration asks, and has kept it.
func waitKept(c *lab.Cluster) {
	for _, n := range c.Others() {
		waitAgent(c, n, "nothing is left to change", func(s decide.Status) bool { return !s.Change.Exists() })
	}
}

// expectChange waits for a change to stand still in a state, and checks that status, log and plan all say why.
func expectChange(t *testing.T, c *lab.Cluster, n *lab.Node, state decide.ChangeState, fatal bool, mentions ...string) {
	t.Helper()
	status := waitAgent(c, n, fmt.Sprintf("a change is %s, with a warning of %q", state, mentions), func(s decide.Status) bool {
		warnings := strings.Join(s.Warnings, "\n")
		return s.Change.State == state && !slices.ContainsFunc(mentions, func(text string) bool { return !strings.Contains(warnings, text) })
	})
	if (status.Fatal != "") != fatal {
		t.Errorf("%s: fatal is %q for %s", n.Name, status.Fatal, status.Change)
	}
	expectStuck(t, n, "restart", mentions...)
}

func waitWarning(c *lab.Cluster, n *lab.Node, text string) {
	waitAgent(c, n, "it warns of "+text, func(s decide.Status) bool { return strings.Contains(strings.Join(s.Warnings, "\n"), text) })
}

// waitRolled waits until every member runs a version, and checks that the roll has left nothing in etcd.
func waitRolled(t *testing.T, c *lab.Cluster, version string) {
	t.Helper()
	for _, n := range c.Others() {
		// The version comes first: a status from before the agent saw the change shows none either.
		c.Eventually(n.Name+" runs etcd "+version, func() error {
			if got := n.Status().Version; got != version {
				return fmt.Errorf("it runs %s", got)
			}
			return nil
		})
		waitAgent(c, n, "it stays on etcd "+version, func(s decide.Status) bool { return !s.Change.Exists() && n.Status().Version == version })
	}
	if count, _ := readKeys(c, client.KeyPrefix); count != 0 {
		t.Errorf("%d keys are left under %s", count, client.KeyPrefix)
	}
}

// waitFlag waits until the etcd of each node has an argument.
func waitFlag(c *lab.Cluster, argument string, nodes ...*lab.Node) {
	for _, n := range nodes {
		c.Eventually(n.Name+" runs with "+argument, func() error { return hasArgument(n, argument) })
	}
}

func hasArgument(n *lab.Node, argument string) error {
	for _, pid := range n.EtcdPIDs() {
		if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); slices.Contains(strings.Split(string(line), "\x00"), argument) {
			return nil
		}
	}
	return errors.New("no etcd has that argument")
}

// span is the time from one line of a node's log to another.
type span struct {
	node     *lab.Node
	from, to time.Time
}

// expectOneAtATime checks by the agents' logs that no two members were between the two messages at once, and returns the spans in order.
func expectOneAtATime(t *testing.T, c *lab.Cluster, begin, end string) (spans []span) {
	t.Helper()
	for _, n := range c.Nodes {
		for line := range strings.Lines(n.Log()) {
			stamp, _, _ := strings.Cut(strings.TrimPrefix(line, "time="), " ")
			at, _ := time.Parse(time.RFC3339, stamp)
			switch {
			case !strings.Contains(line, "msg="+begin) && !strings.Contains(line, "msg="+end):
			case at.IsZero():
				t.Fatalf("no time in %q", line)
			case strings.Contains(line, "msg="+begin):
				spans = append(spans, span{n, at, time.Now()})
			default:
				spans[len(spans)-1].to = at
			}
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return a.from.Compare(b.from) })
	for i := 1; i < len(spans); i++ {
		if before := spans[i-1]; spans[i].from.Before(before.to) {
			t.Errorf("%s began at %s, and %s ended only at %s", spans[i].node.Name, spans[i].from, before.node.Name, before.to)
		}
	}
	return spans
}

func restartsInTurn(t *testing.T, c *lab.Cluster) []span {
	t.Helper()
	return expectOneAtATime(t, c, `"restarting etcd"`, `"etcd is back and votes"`)
}

// expectUntouched returns a check that the nodes' etcds are still the processes that they are now.
func expectUntouched(t *testing.T, nodes ...*lab.Node) func() {
	pids := func() (all []int) {
		for _, n := range nodes {
			all = append(all, n.EtcdPIDs()...)
		}
		return all
	}
	before := pids()
	return func() {
		t.Helper()
		if now := pids(); len(now) != len(nodes) || !slices.Equal(before, now) {
			t.Errorf("etcd ran as the processes %v, and now as %v", before, now)
		}
	}
}
