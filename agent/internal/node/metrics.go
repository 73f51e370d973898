package node

import (
	"context"
	"fmt"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/node/metrics"
)

// keepMetrics starts the metrics endpoint, and has it follow the configuration.
// It runs beside the supervisor, so that a slow or failing listen delays no member.
func (a *Agent) keepMetrics(ctx context.Context) {
	if a.Once {
		return
	}
	if a.checkMetrics == nil {
		check := make(chan struct{}, 1)
		a.checkMetrics = check
		a.workers.Go(func() { a.serveMetrics(ctx, check) })
	}
	select {
	case a.checkMetrics <- struct{}{}:
	default:
	}
}

func (a *Agent) serveMetrics(ctx context.Context, check <-chan struct{}) {
	server := metrics.Server{Handler: metrics.Handler(a.metricsState)}
	defer server.Close()
	for logged := ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-check:
		}
		cfg := a.Settings().Config
		if cfg == nil {
			continue
		}
		warning := ""
		if err := server.Listen(ctx, cfg.Metrics.Listen); err != nil && ctx.Err() == nil {
			warning = fmt.Sprintf("metrics are not served: %v; free the port, or set metrics.listen", err)
		}
		if warning != logged && warning != "" {
			a.Log.Warn(warning)
		}
		logged = warning
		a.mu.Lock()
		for _, m := range a.members {
			m.Relay("metrics", warning)
		}
		a.mu.Unlock()
	}
}

func (a *Agent) metricsState() metrics.State {
	messages, waiting := a.Messages()
	state := metrics.State{Messages: messages, Waiting: waiting != nil, SnapshotEvery: map[string]time.Duration{}}
	if cfg := a.Settings().Config; cfg != nil {
		for _, c := range cfg.Clusters {
			if c.Backup != nil {
				state.SnapshotEvery[c.Name] = c.Backup.Every
			}
		}
	}
	return state
}
