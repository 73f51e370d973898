package adopt

import (
	"fmt"
	"path"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

func procDir(root hostfs.Root) string {
	if !exists(root, "/proc/1") {
		return "/proc"
	}
	return root.Path("/proc")
}

func listProcesses(root hostfs.Root) (procfs.Procs, error) {
	proc, err := procfs.NewFS(procDir(root))
	if err != nil {
		return nil, err
	}
	return proc.AllProcs()
}

// findProcess returns the ID of a process that runs the program, itself or as a shell script, or 0.
func findProcess(root hostfs.Root, program string) (int, error) {
	all, err := listProcesses(root)
	if err != nil {
		return 0, fmt.Errorf("cannot tell whether %s is running: %w", program, err)
	}
	for _, p := range all {
		// A process that has just ended has no command line.
		words, _ := p.CmdLine()
		if len(words) > 1 && slices.Contains([]string{"sh", "bash"}, path.Base(words[0])) {
			words = words[1:]
		}
		if len(words) > 0 && path.Base(words[0]) == program {
			return p.PID, nil
		}
	}
	return 0, nil
}
