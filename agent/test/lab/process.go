package lab

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// Process is a program running on a node.
type Process struct {
	cluster *Cluster
	cmd     *exec.Cmd
	done    chan struct{}
	// hadLock is set once an agent has been seen with its lock.
	hadLock atomic.Bool
}

// Result is what a finished command left.
type Result struct {
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string {
	return fmt.Sprintf("exit %d\n%s%s", r.Code, r.Stdout, r.Stderr)
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// PID is the process's ID as the test sees it.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal to the process, if it still runs.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Wait returns the exit code, which is -1 after a signal.
func (p *Process) Wait() int {
	p.cluster.t.Helper()
	p.cluster.must(p.wait(Patience))
	return p.cmd.ProcessState.ExitCode()
}

func (p *Process) wait(limit time.Duration) error {
	select {
	case <-p.done:
		return nil
	case <-time.After(limit):
		p.kill()
		return fmt.Errorf("%s did not end within %s", p.cmd, limit)
	}
}

func (p *Process) kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// start gives the command a clean environment, so that no proxy or cloud credential of the developer's reaches it.
func (n *Node) start(cmd *exec.Cmd, env ...string) (*Process, error) {
	if err := n.powerOn(); err != nil {
		return nil, err
	}
	cmd.Env = slices.Concat([]string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin", "HOME=" + n.dir, "ROOT=" + n.ownRoot()},
		n.cluster.Env, n.Env, env)
	if n.ownRoot() != "" {
		cmd.Dir = n.dir
	}
	cmd.WaitDelay = time.Second
	p := &Process{cluster: n.cluster, cmd: cmd, done: make(chan struct{})}
	wait := func() {
		_ = cmd.Wait()
		close(p.done)
	}
	if n.boot == nil {
		return p, startTethered(cmd, wait)
	}
	if err := within(cmd.Start, n.boot.namespaces...); err != nil {
		return nil, err
	}
	go wait()
	return p, nil
}

func (n *Node) etcdboot(arguments ...string) *exec.Cmd {
	return n.system.command(slices.Concat(n.Flags, arguments))
}

// Spawn starts any program on the node, with its output in the node's log. It is killed when the test ends.
func (n *Node) Spawn(program string, arguments ...string) *Process {
	n.cluster.t.Helper()
	p := n.spawn(exec.Command(program, arguments...))
	n.cluster.t.Cleanup(func() {
		// A failed test's plans are asked for first; power off then kills what is left in the namespace.
		if n.boot == nil || !n.cluster.t.Failed() {
			p.kill()
		}
	})
	return p
}

func (n *Node) spawn(cmd *exec.Cmd, env ...string) *Process {
	n.cluster.t.Helper()
	log, err := n.openLog()
	n.cluster.must(err)
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	p, err := n.start(cmd, env...)
	n.cluster.must(err)
	return p
}

// Start runs `etcdboot run`, with further environment for this run only.
func (n *Node) Start(env ...string) *Process {
	n.cluster.t.Helper()
	if n.Running() {
		n.cluster.t.Fatalf("the agent on %s is already running", n.Name)
	}
	n.note("start " + strings.Join(env, " "))
	n.agent = n.system.startAgent(env)
	return n.agent
}

// SetAgent gives the node another etcdboot, for every later command. An agent that runs goes on until it is stopped.
func (n *Node) SetAgent(program string) {
	n.note("etcdboot is now " + program)
	n.program = program
	n.system.useAgent()
}

// Running reports whether the agent is running.
func (n *Node) Running() bool { return n.agent != nil && !n.agent.Exited() }

// Stop ends the agent with SIGTERM and expects exit 0.
func (n *Node) Stop() {
	n.cluster.t.Helper()
	n.note("stop")
	n.system.stopAgent()
	if code := n.agent.Wait(); code != 0 {
		n.cluster.t.Fatalf("the agent on %s exited %d on SIGTERM, want 0", n.Name, code)
	}
}

// Kill ends the agent with SIGKILL. Mounts and network stay. Under systemd the agent comes back by itself.
func (n *Node) Kill() {
	n.note("kill -9")
	n.system.killAgent()
}

// waitAgentLock gives an agent that was just started the time to take its lock.
// A command that came sooner would stand in for the agent, which would then exit.
func (n *Node) waitAgentLock() {
	n.cluster.t.Helper()
	agent := n.agent
	// systemd starts such an agent again.
	if agent == nil || agent.hadLock.Load() || n.cluster.options.Systemd {
		return
	}
	n.cluster.must(poll(func() error {
		held, err := hostfs.IsLocked(n.Path(hostfs.RunDir, "lock"))
		if held || agent.Exited() {
			return nil
		}
		return cmp.Or(err, fmt.Errorf("the agent on %s has not taken its lock", n.Name))
	}))
	agent.hadLock.Store(true)
}

// Run runs an etcdboot command on the node to its end.
func (n *Node) Run(arguments ...string) Result {
	n.cluster.t.Helper()
	n.waitAgentLock()
	return n.Exec(n.etcdboot(arguments...))
}

// Begin starts an etcdboot command on the node, with its output in the node's log.
func (n *Node) Begin(arguments ...string) *Process {
	n.cluster.t.Helper()
	n.waitAgentLock()
	n.note("etcdboot " + strings.Join(arguments, " "))
	p := n.spawn(n.etcdboot(arguments...))
	n.cluster.t.Cleanup(p.kill)
	return p
}

// MustRun is Run for a command that has to succeed. It returns the standard output.
func (n *Node) MustRun(arguments ...string) string {
	n.cluster.t.Helper()
	result := n.Run(arguments...)
	if result.Code != 0 {
		n.cluster.t.Fatalf("%s: etcdboot %s: %s", n.Name, strings.Join(arguments, " "), result)
	}
	return result.Stdout
}

// Exec runs any command on the node to its end.
func (n *Node) Exec(cmd *exec.Cmd) Result {
	n.cluster.t.Helper()
	result, err := n.exec(cmd, Patience)
	if err != nil {
		n.cluster.t.Fatalf("%s: %v\n%s", n.Name, err, result)
	}
	return result
}

func (n *Node) exec(cmd *exec.Cmd, limit time.Duration) (Result, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p, err := n.start(cmd)
	if err != nil {
		return Result{}, err
	}
	err = p.wait(limit)
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}, err
}

// Shell runs a script that has to succeed on the node, where $ROOT is the node's root, and returns its output.
func (n *Node) Shell(script string, arguments ...string) string {
	n.cluster.t.Helper()
	result := n.Exec(shell(script, arguments))
	if result.Code != 0 {
		n.cluster.t.Fatalf("%s: %s: %s", n.Name, script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// TryShell is Shell for a script that may fail.
func (n *Node) TryShell(script string, arguments ...string) error {
	n.cluster.t.Helper()
	if result := n.Exec(shell(script, arguments)); result.Code != 0 {
		return fmt.Errorf("%s: %s: %s", n.Name, script, result)
	}
	return nil
}

// Plan is one cluster's entry in `etcdboot plan --json`.
type Plan struct {
	Name, Member, Action, Reason, Next string
	Steps                              []struct{ Effect string }
}

// Plans returns what the node would do now in each of its clusters.
func (n *Node) Plans() ([]Plan, error) {
	result, err := n.exec(n.etcdboot("plan", "--json"), Patience/2)
	if err != nil {
		return nil, err
	}
	var document struct{ Clusters []Plan }
	if result.Code != 0 || json.Unmarshal([]byte(result.Stdout), &document) != nil || len(document.Clusters) == 0 {
		return nil, errors.New("plan --json: " + result.String())
	}
	return document.Clusters, nil
}

// WaitPlan waits until the node plans this action in its first cluster, and its reason or next step mentions all the texts.
func (n *Node) WaitPlan(action string, mentions ...string) Plan {
	n.cluster.t.Helper()
	n.waitAgentLock()
	var plan Plan
	n.cluster.Eventually(fmt.Sprintf("%s plans to %s %q", n.Name, action, mentions), func() error {
		plans, err := n.Plans()
		if err != nil {
			return err
		}
		plan = plans[0]
		missing := func(text string) bool { return !strings.Contains(plan.Reason+" "+plan.Next, text) }
		if plan.Action != action || slices.ContainsFunc(mentions, missing) {
			return fmt.Errorf("it plans %+v", plan)
		}
		return nil
	})
	return plan
}

func (n *Node) logFile() string { return filepath.Join(n.dir, "log") }
