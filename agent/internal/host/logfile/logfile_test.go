package logfile

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestALogThatCannotBeWrittenIsReportedOnce(t *testing.T) {
	failures := make(chan error, 10)
	log := New(os.DevNull+"/below-a-file", 1, func(err error) { failures <- err })
	for range 3 {
		if n, err := log.Write([]byte("x")); n != 1 || err != nil {
			t.Errorf("got %d, %v", n, err)
		}
	}
	if err := <-failures; len(failures) > 0 {
		t.Errorf("%v was followed by %v", err, <-failures)
	}
}

func TestAHungDiskCostsTheEndOfTheOutputAndSaysSo(t *testing.T) {
	// Opening a pipe hangs until it has a reader.
	path := filepath.Join(t.TempDir(), "etcd.log")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	const lines, length = 2000, 1000
	log := New(path, 8, func(err error) { t.Error(err) })
	defer log.Close()
	for i := range lines {
		_, _ = fmt.Fprintf(log, "%*d\n", length-1, i)
	}
	pipe, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = pipe.Close() }()
	kept, read := 0, bufio.NewScanner(pipe)
	for read.Scan() && strings.TrimSpace(read.Text()) == fmt.Sprint(kept) {
		kept++
	}
	want := fmt.Sprintf("%d bytes are missing", (lines-kept)*length)
	if read.Scan(); kept < maxPending/length || !strings.Contains(read.Text(), want) {
		t.Errorf("after %d lines comes %q, want %q", kept, read.Text(), want)
	}
}
