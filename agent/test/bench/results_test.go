package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// samples are the seconds that something took the agent (0) and the floor (1).
type samples [2][]float64

func (s *samples) median(who int) float64 {
	sorted := slices.Sorted(slices.Values(s[who]))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (s *samples) spread(who int) string {
	return fmt.Sprintf("%.3f (%.2f–%.2f)", s.median(who), slices.Min(s[who]), slices.Max(s[who]))
}

// row is one task's times: until it was done, and until the last of its etcds ran.
type row struct {
	task          string
	done, running samples
}

type results struct{ rows []*row }

func (r *results) row(task string) *row {
	i := slices.IndexFunc(r.rows, func(r *row) bool { return r.task == task })
	if i < 0 {
		i, r.rows = len(r.rows), append(r.rows, &row{task: task})
	}
	return r.rows[i]
}

// turns has the contenders take turns at going first.
func turns(round int) [2]int { return [2]int{round % 2, 1 - round%2} }

// race times a task on both contenders. prepare is not timed.
func (r *results) race(task string, round int, pair [2]contender, prepare func(contender) (timed func())) {
	for _, who := range turns(round) {
		began, took := stopwatch(prepare(pair[who]))
		r.add(task, who, pair[who], began, took)
	}
}

func stopwatch(timed func()) (began time.Time, took time.Duration) {
	began = time.Now()
	timed()
	return began, time.Since(began)
}

func (r *results) add(task string, who int, c contender, began time.Time, took time.Duration) {
	row := r.row(task)
	row.done[who] = append(row.done[who], took.Seconds())
	row.running[who] = append(row.running[who], max(0, lastEtcdStart(c).Sub(began).Seconds()))
}

// print writes the tables of docs/reference/performance.md, and returns the ratio of the sums.
func (r *results) print(b *testing.B) float64 {
	var sum [2]float64
	fmt.Print("\n| Seconds | Agent | Floor | Ratio |\n|---|---|---|---|\n")
	for _, row := range r.rows {
		agent, floor := row.done.median(0), row.done.median(1)
		sum[0], sum[1] = sum[0]+agent, sum[1]+floor
		fmt.Printf("| %s | %s | %s | %.2f |\n", row.task, row.done.spread(0), row.done.spread(1), agent/floor)
	}
	fmt.Printf("| Sum | %.3f | %.3f | %.2f |\n\n", sum[0], sum[1], sum[0]/sum[1])
	// Some times fall into two groups, which a median hides.
	for _, row := range r.rows {
		fmt.Printf("%s\n  agent %.2f\n  floor %.2f\n", row.task, row.done[0], row.done[1])
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(sum[0]/sum[1], "agent/floor")
	return sum[0] / sum[1]
}

// printProfile splits each time at the moment when the last etcd began to run.
func (r *results) printProfile() {
	fmt.Print("\n| Milliseconds | Until etcd runs: agent | floor | From then on: agent | floor |\n|---|---|---|---|---|\n")
	for _, row := range r.rows {
		var rest samples
		for who, done := range row.done {
			for i := range done {
				rest[who] = append(rest[who], done[i]-row.running[who][i])
			}
		}
		fmt.Printf("| %s | %.0f | %.0f | %.0f | %.0f |\n", row.task,
			1000*row.running.median(0), 1000*row.running.median(1), 1000*rest.median(0), 1000*rest.median(1))
	}
	fmt.Println()
}
