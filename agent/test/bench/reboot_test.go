package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// BenchmarkReboot takes the leader down under a write every 2 ms, and finds the longest time in which none was acknowledged.
func BenchmarkReboot(b *testing.B) {
	for _, way := range []struct {
		name   string
		reboot func(*lab.Node)
	}{
		{"maintenance", func(n *lab.Node) { n.MustRun("maintenance", "begin"); n.Reboot() }},
		{"power cut", func(n *lab.Node) { n.PowerCut(); time.Sleep(2500 * time.Millisecond); n.Start() }},
	} {
		b.Run(way.name, func(b *testing.B) {
			c := lab.Up(b, lab.Options{Members: 3, Loopback: true})
			var stalls []float64
			sent, failed := 0, 0
			for range rounds {
				leader, writer := c.Leader(), c.StartWriter(2*time.Millisecond)
				time.Sleep(200 * time.Millisecond)
				way.reboot(leader)
				c.WaitHealthy()
				time.Sleep(200 * time.Millisecond)
				writes := writer.Stop()
				sent += len(writes)
				acknowledged := slices.DeleteFunc(slices.Clone(writes), func(w lab.Write) bool { return w.Err != nil })
				failed += len(writes) - len(acknowledged)
				stalls = append(stalls, longestStall(acknowledged).Seconds()*1000)
			}
			slices.Sort(stalls)
			b.Logf("writes stopped for %.0f ms (%.0f–%.0f) in %d reboots; %d of %d writes failed", stalls[rounds/2], stalls[0], stalls[rounds-1], rounds, failed, sent)
			b.ReportMetric(stalls[rounds-1], "worst-ms")
		})
	}
}

func longestStall(acknowledged []lab.Write) (longest time.Duration) {
	slices.SortFunc(acknowledged, func(a, b lab.Write) int { return a.Ended.Compare(b.Ended) })
	for i := 1; i < len(acknowledged); i++ {
		longest = max(longest, acknowledged[i].Ended.Sub(acknowledged[i-1].Ended))
	}
	return longest
}
