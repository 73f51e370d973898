// Package metrics serves the agent's state to Prometheus and to health checks.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// State is the agent at one moment.
type State struct {
	Messages []decide.Message
	// Waiting is true while the node's members cannot be started.
	Waiting bool
	// SnapshotEvery holds the clusters that have a backup store.
	SnapshotEvery map[string]time.Duration
}

var phases = []record.Phase{record.Idle, record.Waiting, record.Prepared, record.Learning, record.Voting, record.Refused}

// collector reads the state at each scrape, so an agent that nobody scrapes does no work for it.
type collector func() State

// Describe sends nothing, because which series exist depends on the state.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c collector) Collect(out chan<- prometheus.Metric) {
	state := c()
	series{out: out}.gauge("node_waiting", "1 while the node cannot start its members, as when it waits for a cloud volume.", truth(state.Waiting))
	for _, m := range state.Messages {
		if m.Status.Phase == "" {
			continue
		}
		// Many sites keep the label "cluster" for the Kubernetes cluster.
		s := series{out, prometheus.Labels{"etcd_cluster": m.Cluster}}
		s.decision(m.Status)
		if m.Status.Phase != record.Idle {
			s.health(m.Status, state.SnapshotEvery[m.Cluster])
			s.vitals(m.Status.Vitals)
			s.hashes(m.Hashes)
			s.stream(m.Status)
			s.drill(m.Status.Drill)
		}
	}
}

// series sends gauges that share labels.
type series struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (s series) decision(status decide.Status) {
	for _, phase := range phases {
		s.gauge("phase", "1 for the phase that the member is in.", truth(status.Phase == phase), "phase", string(phase))
	}
	s.gauge("phase_start_timestamp_seconds", "When the phase began.", seconds(status.Since))
	s.gauge("last_look_timestamp_seconds", "When the agent began the check that all other figures come from.", seconds(status.Observed))
	s.gauge("decision_info", "The last decision.", 1, "member", status.Member, "action", string(status.Action), "rule", string(status.Rule))
}

func (s series) health(status decide.Status, snapshotEvery time.Duration) {
	s.gauge("quorum", "1 if the member's cluster has just answered a linearizable read.", truth(status.Quorum))
	s.gauge("step_failing", "1 while a step of the plan keeps failing.", truth(status.Failure != ""))
	s.gauge("warnings", "How many warnings 'etcdboot status' shows for the member.", float64(len(status.Warnings)))
	if since := status.Maintenance.Since; !since.IsZero() {
		s.gauge("maintenance_start_timestamp_seconds", "When the member's maintenance began.", seconds(since))
	}
	if status.Space.Total > 0 {
		s.gauge("disk_free_bytes", "Free space on the data directory's filesystem.", float64(status.Space.Free))
		s.gauge("disk_size_bytes", "Size of the data directory's filesystem.", float64(status.Space.Total))
	}
	for kind, expiry := range map[string]time.Time{"leaf": status.CertExpiry, "ca": status.CAExpiry} {
		if !expiry.IsZero() {
			s.gauge("certificate_expiry_timestamp_seconds", "When the first certificate of a kind ends.", seconds(expiry), "kind", kind)
		}
	}
	if snapshotEvery > 0 {
		s.gauge("snapshot_interval_seconds", "The configured backup.every.", snapshotEvery.Seconds())
		s.gauge("last_snapshot_timestamp_seconds", "When the newest snapshot in the store was taken, or 0 if none is known.", seconds(status.LastSnapshot))
	}
}

// vitals sends nothing of what is unknown.
func (s series) vitals(v decide.Vitals) {
	if v.Size > 0 {
		s.gauge("database_size_bytes", "Size of the member's database file.", float64(v.Size))
		s.gauge("database_in_use_bytes", "What a defragmentation would leave of it.", float64(v.InUse))
		s.gauge("nospace_alarm", "1 while etcd has a NOSPACE alarm.", truth(v.NoSpace))
	}
	if v.Quota > 0 {
		s.gauge("database_quota_bytes", "The size at which etcd raises NOSPACE.", float64(v.Quota))
	}
	if v.Voters > 0 {
		s.gauge("voters", "How many voters the cluster lists.", float64(v.Voters))
		s.gauge("failures_tolerated", "How many more voters may fail before quorum is lost.", float64(v.Tolerance))
		s.gauge("dead_machines", "Voters whose etcd has been silent for replaceAfter, and whose agent is silent too.", float64(v.DeadMachines))
		s.gauge("settings_differing", "How many settings that should be equal differ between nodes.", float64(v.Differing))
	}
	for name, took := range map[string]time.Duration{"wal_fsync": v.Latency.Fsync, "backend_commit": v.Latency.Commit, "peer_round_trip": v.Latency.RoundTrip} {
		if took > 0 {
			s.gauge(name+"_p99_seconds", "The 99th percentile of etcd's histogram over the last five minutes.", took.Seconds())
		}
	}
	if v.LockedOut != decide.Unknown {
		s.gauge("locked_out", "1 while etcd's authentication denies the agent the root role.", truth(v.LockedOut == decide.Yes))
	}
	if v.QuarantineKnown {
		s.gauge("quarantine_bytes", "Size of the data that was set aside.", float64(v.Quarantined))
	}
}

// stream sends nothing but on the member that ships the changes.
func (s series) stream(status decide.Status) {
	if stream := status.Stream; !stream.Current.IsZero() {
		s.gauge("stream_lag_seconds", "For how long the backup store has lacked some change.", max(0, status.Observed.Sub(stream.Current).Seconds()))
		s.gauge("stream_lag_revisions", "How many revisions it lacks.", float64(stream.Behind))
	}
}

// drill tells of the whole cluster's drills, on every member that takes part in them.
func (s series) drill(d decide.Drill) {
	if d.EverySeconds == 0 {
		return
	}
	s.gauge("drill_interval_seconds", "The configured backup.drill.", float64(d.EverySeconds))
	s.gauge("drill_passed_timestamp_seconds", "When a restore drill last passed, or 0 if none is known to have.", seconds(d.Last.Passed))
	for _, outcome := range []record.DrillOutcome{record.DrillPassed, record.DrillFailed, record.DrillNotTried} {
		s.gauge("drill_outcome", "1 for the outcome of the last restore drill.", truth(d.Last.Outcome == outcome), "outcome", string(outcome))
	}
	if !d.Last.Passed.IsZero() {
		s.gauge("drill_restore_seconds", "How long the restore took in the last drill that passed.", float64(d.Last.RestoreMillis)/1000)
	}
}

// hashes sends nothing until there has been a comparison: unknown is not agreement.
func (s series) hashes(c decide.Comparison) {
	if c.Outcome == decide.Agreed || c.Differs() {
		s.gauge("hashes_differ", "1 if the last comparison of hashes found members with different data.", truth(c.Differs()))
		s.gauge("hashes_compared_timestamp_seconds", "When that comparison was made.", seconds(c.At))
	}
}

// gauge takes further labels as pairs of name and value.
func (s series) gauge(name, help string, value float64, pairs ...string) {
	var names, values []string
	for i := 0; i < len(pairs); i += 2 {
		names, values = append(names, pairs[i]), append(values, pairs[i+1])
	}
	desc := prometheus.NewDesc("etcdboot_"+name, help, names, s.labels)
	metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, values...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func seconds(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return float64(t.Unix())
}
