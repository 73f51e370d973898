package bundle

import (
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const logPath = hostfs.RunDir + "/agent.log"

// Logs returns a writer that keeps the agent's latest output where a bundle
// finds it, journal or no journal. It holds at most 2 MiB, and never fails.
func Logs(root hostfs.Root) io.Writer { return &recentLog{path: root.Path(logPath)} }

type recentLog struct {
	path string
	mu   sync.Mutex
}

func (l *recentLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if info, err := os.Stat(l.path); err != nil {
		_ = os.MkdirAll(filepath.Dir(l.path), 0o755)
	} else if info.Size()+int64(len(p)) > maxEntry {
		_ = os.Rename(l.path, l.path+".1")
	}
	if f, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		_, _ = f.Write(p)
		_ = f.Close()
	}
	return len(p), nil
}
