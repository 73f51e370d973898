package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// These are the figures of etcd's own alerts, in contrib/mixin. One stall stays in the window for its
// whole length, so only a slowness that outlasts the window is more than that.
const (
	latencyWindow, slowFor = 5 * time.Minute, 10 * time.Minute

	slowFsync     = 500 * time.Millisecond
	slowCommit    = 250 * time.Millisecond
	slowRoundTrip = 150 * time.Millisecond
)

// Latency holds 99th percentiles over the last five minutes. One is 0 if etcd has timed nothing in them.
type Latency struct {
	Fsync  time.Duration `json:"walFsyncNanos,omitempty"`
	Commit time.Duration `json:"backendCommitNanos,omitempty"`
	// RoundTrip is to the slowest peer that answers.
	RoundTrip time.Duration `json:"peerRoundTripNanos,omitempty"`
}

// Sample is one reading of etcd's metrics, which count from its start.
type Sample struct {
	Fsync, Commit Histogram
	RoundTrips    map[record.ID]Histogram
	Quota         int64
	at            time.Time
}

// Histogram is Prometheus's: its buckets rise, each includes those before it, and the last has no bound.
type Histogram []Bucket

// Bucket counts what took no longer than UpTo.
type Bucket struct {
	UpTo  time.Duration
	Count int64
}

func (h Histogram) total() int64 {
	if len(h) == 0 {
		return 0
	}
	return h[len(h)-1].Count
}

// P99 is the 99th percentile of what was counted since an earlier reading, as histogram_quantile estimates it.
func (h Histogram) P99(earlier Histogram) time.Duration {
	rank := 0.99 * float64(h.total()-earlier.total())
	var below Bucket
	for i, b := range h {
		if i < len(earlier) {
			b.Count -= earlier[i].Count
		}
		if rank <= 0 || i == len(h)-1 {
			break
		} else if float64(b.Count) >= rank {
			return below.UpTo + time.Duration(float64(b.UpTo-below.UpTo)*(rank-float64(below.Count))/float64(b.Count-below.Count))
		}
		below = b
	}
	return below.UpTo
}

type latencyMemory struct {
	// samples are those of the window, oldest first.
	samples []Sample
	// fsync, commit and roundTrip are since when each has been slow.
	fsync, commit, roundTrip time.Time
}

func (m *latencyMemory) add(s Sample, now time.Time) {
	if n := len(m.samples); n > 0 && (s.Fsync.total() < m.samples[n-1].Fsync.total() || s.Commit.total() < m.samples[n-1].Commit.total()) {
		// etcd has restarted.
		m.samples = nil
	}
	s.at = now
	m.samples = append(slices.Clip(m.samples), s)
}

func (m *latencyMemory) quota() int64 {
	if len(m.samples) == 0 {
		return 0
	}
	return m.samples[len(m.samples)-1].Quota
}

func (in *interpreter) watchLatency() {
	m, now := &in.m.vitals.latency, &in.m.vitals.figures.Latency
	for _, r := range in.seen.Results {
		if r.Kind == SampleMetrics && r.Err == nil {
			m.add(r.Checkup.Sample, in.Now)
		}
	}
	for len(m.samples) > 0 && in.since(m.samples[0].at) > latencyWindow {
		m.samples = m.samples[1:]
	}
	var slowest Member
	if len(m.samples) > 1 {
		first, last := m.samples[0], m.samples[len(m.samples)-1]
		now.Fsync, now.Commit = last.Fsync.P99(first.Fsync), last.Commit.P99(first.Commit)
		for _, listed := range in.m.peers.listed {
			// etcd goes on counting the last round trip of a peer that is gone.
			_, answers := in.Probe(listed.ID)
			if took := last.RoundTrips[listed.ID].P99(first.RoundTrips[listed.ID]); answers && took > now.RoundTrip {
				now.RoundTrip, slowest = took, Member{Member: listed}
			}
		}
	}

	var disk []string
	if in.staysSlow(&m.fsync, now.Fsync > slowFsync) {
		disk = append(disk, percentile("WAL fsyncs", now.Fsync, slowFsync))
	}
	if in.staysSlow(&m.commit, now.Commit > slowCommit) {
		disk = append(disk, percentile("backend commits", now.Commit, slowCommit))
	}
	if in.m.warn("slow disk", ""); disk != nil {
		in.m.warn("slow disk", "etcd's disk has been slow for over ten minutes: "+strings.Join(disk, ", and ")+"; see what else uses it with 'iostat -x 5', or give etcd a faster volume")
	}
	if in.m.warn("slow peer", ""); in.staysSlow(&m.roundTrip, now.RoundTrip > slowRoundTrip) {
		in.m.warn("slow peer", "etcd's peer traffic has been slow for over ten minutes: "+percentile("round trips to "+slowest.Label(), now.RoundTrip, slowRoundTrip)+
			"; check the network with 'ping', and the CPU load at both ends")
	}
	in.checkUp(SampleMetrics, &in.m.vitals.sampled, false)
}

func (in *interpreter) staysSlow(since *time.Time, slow bool) bool {
	if *since = cmp.Or(*since, in.Now); !slow {
		*since = time.Time{}
	}
	return slow && in.since(*since) >= slowFor
}

func percentile(of string, took, limit time.Duration) string {
	return fmt.Sprintf("the 99th percentile of %s is %s (expected under %s)", of, took.Round(10*time.Millisecond), limit)
}
