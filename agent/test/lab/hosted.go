package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// hostedAgent is where a hosted node has etcdboot.
const hostedAgent = "/usr/local/bin/etcdboot"

// hosted is a node whose process 1 is Options.Init. Its programs see the root disk as /, so they need no --root.
type hosted struct{ bare }

func (h *hosted) wipeRoot() {
	h.bare.wipeRoot()
	h.useAgent()
}

func (h *hosted) startInit() (int, error) {
	argv := slices.Concat(h.cluster.options.Init, []string{h.Root, h.cluster.Shared})
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = []string{}
	return h.startAsInit(cmd)
}

// halt ends process 1 first, so that nothing is left to start etcd again.
func (h *hosted) halt() error {
	if h.init != nil {
		_ = h.lifeline.Close()
		_ = h.init.Wait()
		h.init = nil
	}
	return h.bare.halt()
}

func (h *hosted) useAgent() { h.Install(h.program, hostedAgent) }

func (h *hosted) command(arguments []string) *exec.Cmd {
	return exec.Command(hostedAgent, arguments...)
}

// isEtcd goes by the network, which the node's containers share. An etcd may have all its settings in its environment.
func (h *hosted) isEtcd(pid int) bool {
	own, ownErr := h.network.Stat()
	its, err := os.Stat(fmt.Sprintf("/proc/%d/ns/net", pid))
	if ownErr != nil || err != nil || !os.SameFile(own, its) {
		return false
	}
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	program, arguments, _ := strings.Cut(string(data), "\x00")
	return filepath.Base(program) == "etcd" && arguments == "" || strings.Contains(arguments, "-data-dir") && !strings.Contains(arguments, "/.trial-")
}
