package bundle

import (
	"io"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/logfile"
)

const logPath, olderLogs = hostfs.RunDir + "/agent.log", hostfs.RunDir + "/agent-*.log"

// Logs returns a writer that keeps the agent's latest output where a bundle
// finds it, journal or no journal. It holds at most 2 MiB, and never fails.
func Logs(root hostfs.Root) io.Writer {
	return logfile.New(root.Path(logPath), maxEntry>>20, func(error) {})
}
