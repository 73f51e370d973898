package lab

import "os/exec"

// system is all that differs between a node of bare namespaces and one that boots systemd.
type system interface {
	// plugIn gives the node its root directory, and its network with an interface eth0 on the hub.
	plugIn()
	// wipeRoot leaves the root disk with nothing but the operating system.
	wipeRoot()
	// startInit starts process 1, and returns its ID.
	startInit() (pid int, err error)
	// shutDown lets the agent and etcd end in good order, before halt.
	shutDown()
	// halt ends every process at once, and drops the mounts.
	halt() error

	// useAgent makes Node.program the node's etcdboot.
	useAgent()
	// command is etcdboot with these arguments.
	command(arguments []string) *exec.Cmd
	// startAgent returns a process that lasts as long as the agent is meant to run.
	startAgent(env []string) *Process
	stopAgent()
	killAgent()

	// isEtcd reports whether a process of the test's host is one of the node's members.
	isEtcd(pid int) bool
	etcdLogs() []string
}
