package lab

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

func (n *Node) openLog() (*os.File, error) {
	return os.OpenFile(n.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
}

// note puts what the test did between the agent's own lines.
func (n *Node) note(event string) {
	if log, err := n.openLog(); err == nil {
		_, _ = fmt.Fprintf(log, "LAB %s %s\n", time.Now().Format("15:04:05.000"), event)
		_ = log.Close()
	}
}

// Log is everything that the node's agents and spawned programs have printed.
func (n *Node) Log() string {
	data, _ := os.ReadFile(n.logFile())
	return string(data)
}

// WaitLog waits until the node's log holds the text.
func (n *Node) WaitLog(text string) {
	n.cluster.t.Helper()
	n.cluster.Eventually(fmt.Sprintf("%s logs %q", n.Name, text), func() error {
		if !strings.Contains(n.Log(), text) {
			return errors.New("it has not")
		}
		return nil
	})
}

// dump shows the end of the agent's log, of etcd's, and the present plan.
func (n *Node) dump() {
	const agentLines, etcdLines = 30, 3
	lines := lastLines(n.Log(), agentLines)
	for _, log := range n.system.etcdLogs() {
		lines = append(lines, lastLines(log, etcdLines)...)
	}
	if n.Running() {
		plans, err := n.Plans()
		lines = append(lines, fmt.Sprintf("plan: %+v, error: %v", plans, err))
	}
	n.cluster.t.Logf("node %s at %s (LAB_KEEP=1 keeps the whole log):\n%s", n.Name, n.Address, strings.Join(lines, "\n"))
}

// lastLines leaves out etcd's chatter.
func lastLines(log string, count int) []string {
	const width = 500
	var lines []string
	for line := range strings.Lines(log) {
		if !strings.HasPrefix(line, `{"level":"info"`) {
			lines = append(lines, strings.TrimSpace(line[:min(len(line), width)]))
		}
	}
	return lines[max(0, len(lines)-count):]
}
