// Package logfile keeps a log of bounded size, on a disk that may be full, read-only or hung.
package logfile

import (
	"fmt"
	"sync"
	"time"

	"gopkg.in/natefinch/lumberjack.v2"
)

const (
	// stallAfter is how long a Write waits for the disk. Later ones do not wait at all, until the disk has caught up.
	stallAfter = 100 * time.Millisecond
	// maxPending bounds what is kept for a stalled disk. It is below any log's size.
	maxPending = 512 << 10
)

// File is a writer that never fails, and that a disk never holds up.
type File struct {
	file   lumberjack.Logger
	failed func(error)
	once   sync.Once

	mu      sync.Mutex
	pending []byte
	dropped int
	// flushing means that a goroutine is at the disk. There is never a second, so a hung disk costs one thread.
	flushing bool
}

// New does no I/O. A full log is renamed to NAME-TIME.log, which replaces the one before. failed hears of the first error.
func New(path string, mebibytes int, failed func(error)) *File {
	return &File{file: lumberjack.Logger{Filename: path, MaxSize: mebibytes, MaxBackups: 1}, failed: failed}
}

func (f *File) Write(p []byte) (int, error) {
	f.mu.Lock()
	if f.dropped > 0 || len(f.pending)+len(p) > maxPending {
		f.dropped += len(p)
	} else {
		f.pending = append(f.pending, p...)
	}
	idle := !f.flushing
	f.flushing = true
	f.mu.Unlock()
	if idle {
		done := make(chan struct{})
		go func() { f.flush(); close(done) }()
		select {
		case <-done:
		case <-time.After(stallAfter):
		}
	}
	return len(p), nil
}

func (f *File) flush() {
	for data := f.take(); len(data) > 0; data = f.take() {
		if _, err := f.file.Write(data); err != nil {
			_ = f.file.Close() // so that the next write opens it anew
			f.once.Do(func() { f.failed(err) })
		}
	}
}

func (f *File) take() (data []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if data = f.pending; f.dropped > 0 {
		data = fmt.Appendf(data, "\netcdboot: %d bytes are missing here, because the disk did not keep up\n", f.dropped)
	}
	f.pending, f.dropped, f.flushing = nil, 0, len(data) > 0
	return data
}

// Close does not wait for the disk.
func (f *File) Close() { go func() { _ = f.file.Close() }() }
