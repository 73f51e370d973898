package process

import (
	"log/slog"
	"os"
	"path/filepath"
)

// logLimit is the size at which the log becomes NAME.1, replacing the one before.
const logLimit = 8 << 20

// logFile appends to a file of bounded size. It reports no errors to the writer,
// because a full or read-only log directory must not stop etcd.
type logFile struct {
	path  string
	limit int64
	log   *slog.Logger

	file   *os.File
	size   int64
	warned bool
}

func newLogFile(path string, limit int64, log *slog.Logger) *logFile {
	return &logFile{path: path, limit: limit, log: log}
}

func (l *logFile) Write(p []byte) (int, error) {
	if err := l.append(p); err != nil && !l.warned {
		l.warned = true
		l.log.Warn("etcd's output is being dropped", "error", err)
	}
	return len(p), nil
}

func (l *logFile) append(p []byte) error {
	if err := l.open(); err != nil {
		return err
	}
	if l.size > 0 && l.size+int64(len(p)) > l.limit {
		l.close()
		if err := os.Rename(l.path, l.path+".1"); err != nil {
			return err
		}
		if err := l.open(); err != nil {
			return err
		}
	}
	n, err := l.file.Write(p)
	l.size += int64(n)
	return err
}

func (l *logFile) open() error {
	if l.file != nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(l.path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return err
	}
	l.file, l.size = file, info.Size()
	return nil
}

func (l *logFile) close() {
	if l.file != nil {
		_ = l.file.Close()
		l.file = nil
	}
}
