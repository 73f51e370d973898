package kopslab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/kopslab/host"
)

// Pod is a static pod on a machine, whether or not it runs.
type Pod struct {
	Name    string
	machine *Machine
}

// Pod returns kops's pod for a cluster.
func (m *Machine) Pod(key Key) Pod {
	m.site.t.Helper()
	return m.PodNamed(m.site.Etcd(key).PodName())
}

// PodNamed returns any pod, such as the agent's "etcd".
func (m *Machine) PodNamed(name string) Pod { return Pod{name, m} }

// Running reports whether the pod has a container.
func (p Pod) Running() bool {
	_, err := os.Stat(p.machine.Path(host.PIDFile(p.Name)))
	return err == nil
}

// Command is one that Machine.Exec runs in the pod's container, with its environment. It waits until there is a container.
func (p Pod) Command(argv ...string) *exec.Cmd {
	p.machine.site.t.Helper()
	p.machine.waitPID(host.PIDFile(p.Name))
	return exec.Command(host.Helper, append([]string{"exec", p.Name}, argv...)...)
}

// Exec is `kubectl exec`.
func (p Pod) Exec(argv ...string) lab.Result {
	p.machine.site.t.Helper()
	return p.machine.Exec(p.Command(argv...))
}

// ReadFile reads a file as the container sees it, such as its /etc/hosts.
func (p Pod) ReadFile(path string) string {
	p.machine.site.t.Helper()
	return p.machine.ReadFile(filepath.Join("/proc", p.machine.waitPID(host.PIDFile(p.Name)), "root", path))
}

// Restart stops the container as the kubelet does, and returns when it is gone. The kubelet then starts another.
func (p Pod) Restart() {
	p.machine.site.t.Helper()
	p.end("TERM")
}

// Kill is Restart with SIGKILL for every process at once.
func (p Pod) Kill() {
	p.machine.site.t.Helper()
	p.end("QUIT")
}

func (p Pod) end(signal string) {
	m, file := p.machine, host.ShimPIDFile(p.Name)
	m.site.t.Helper()
	old := m.signal(file, signal)
	m.site.Eventually(p.Name+" has stopped on "+m.Name, func() error {
		if pid, _ := os.ReadFile(m.Path(file)); string(pid) == old {
			return errors.New("it has not")
		}
		return nil
	})
}

// Log is all that the pod's containers have printed on this machine, with the kubelet's remarks.
func (p Pod) Log() string {
	data, _ := os.ReadFile(filepath.Join(p.machine.Root, host.LogDir, p.Name+".log"))
	return string(data)
}

// WaitLog waits until the pod's log holds the text.
func (p Pod) WaitLog(text string) {
	p.machine.site.t.Helper()
	p.machine.site.Eventually(fmt.Sprintf("%s on %s logs %q", p.Name, p.machine.Name, text), func() error {
		if !strings.Contains(p.Log(), text) {
			return errors.New("it has not")
		}
		return nil
	})
}

// dump shows a failed test the end of every pod's log, without etcd's chatter, and the first refusals of the role.
func (s *Site) dump() {
	const shown, width = 25, 400
	if !s.t.Failed() {
		return
	}
	for _, m := range s.machines {
		files, _ := filepath.Glob(filepath.Join(m.Root, host.LogDir, "*.log"))
		for _, file := range files {
			pod := m.PodNamed(strings.TrimSuffix(filepath.Base(file), ".log"))
			var lines []string
			for line := range strings.Lines(pod.Log()) {
				if !strings.HasPrefix(line, `{"level":"info"`) {
					lines = append(lines, strings.TrimSpace(line[:min(len(line), width)]))
				}
			}
			if len(lines) > 0 {
				s.t.Logf("%s on %s at %s:\n%s", pod.Name, m.Name, m.Address, strings.Join(lines[max(0, len(lines)-shown):], "\n"))
			}
		}
	}
	denied := s.Denied()
	for _, call := range denied[:min(len(denied), shown)] {
		s.t.Logf("denied to %s: %s on %q", call.Instance, call.Action, call.Resource)
	}
}
