package bench

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

var anonymousLine = regexp.MustCompile(`RssAnon:\s*(\d+)`)

// anonymousOf is in MiB, and 0 for a process that has ended.
func anonymousOf(pid string) float64 {
	status, _ := os.ReadFile("/proc/" + pid + "/status")
	if match := anonymousLine.FindSubmatch(status); match != nil {
		kib, _ := strconv.ParseFloat(string(match[1]), 64)
		return kib / 1024
	}
	return 0
}

// BenchmarkDrill times `snapshot drill` on a cluster of one that takes writes, and reports its memory and the slowest write.
func BenchmarkDrill(b *testing.B) {
	for _, size := range []struct{ mebibytes, valueSize int }{{256, 2 << 10}, {1024, 2 << 10}, {1024, 1 << 20}} {
		b.Run(fmt.Sprintf("%dMiB/%dKiB", size.mebibytes, size.valueSize>>10), func(b *testing.B) {
			a := newAgent(b, 1, roomy).withBackup("store: 'file:///backup', stream: off")
			bootAll(a)()
			fill(a.site, size.mebibytes, size.valueSize)
			a.must(exec.Command(a.binary, a.args(0, "snapshot", "save")...).Run())

			var out bytes.Buffer
			cmd := exec.Command(a.binary, a.args(0, "snapshot", "drill")...)
			cmd.Stdout, cmd.Stderr = &out, &out
			began := time.Now()
			a.must(cmd.Start())
			running, ended := context.WithCancelCause(b.Context())
			go func() { ended(cmd.Wait()) }()
			var own, private float64
			var slowest time.Duration
			for pid := fmt.Sprint(cmd.Process.Pid); running.Err() == nil; time.Sleep(10 * time.Millisecond) {
				own, slowest = max(own, anonymousOf(pid)), max(slowest, a.change(1, 1))
				lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
				for _, list := range lists {
					children, _ := os.ReadFile(list)
					for child := range strings.FieldsSeq(string(children)) {
						private = max(private, anonymousOf(child))
					}
				}
			}
			if fmt.Print(out.String()); !cmd.ProcessState.Success() || !strings.Contains(out.String(), "compare them") {
				b.Fatal("the drill did not pass with a comparison")
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(time.Since(began).Seconds(), "s")
			b.ReportMetric(own, "MiB-anonymous")
			b.ReportMetric(private, "MiB-anonymous-etcd")
			b.ReportMetric(float64(slowest.Milliseconds()), "ms-slowest-write")
		})
	}
}
