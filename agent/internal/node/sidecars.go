package node

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/node/kube"
	"github.com/etcdboot/etcdboot/agent/internal/node/metrics"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
)

// metricsServer returns the job that has the metrics endpoint follow the configuration.
func (a *Agent) metricsServer(ctx context.Context) (step func(*settings.Settings), end func()) {
	return a.endpoint(ctx, "metrics", "metrics are not served", metrics.Handler(a.metricsState), func(c *config.Config) string { return c.Metrics.Listen })
}

// endpoint returns the job that serves a handler at the address that key.listen gives. A taken port is only a warning.
func (a *Agent) endpoint(ctx context.Context, key, loss string, h http.Handler, address func(*config.Config) string) (step func(*settings.Settings), end func()) {
	server, logged := &metrics.Server{Handler: h}, ""
	return func(s *settings.Settings) {
		warning := ""
		if err := server.Listen(ctx, address(s.Config)); err != nil && ctx.Err() == nil {
			warning = fmt.Sprintf("%s: %v; free the port, or set %s.listen", loss, err, key)
		}
		if warning != logged && warning != "" {
			a.Log.Warn(warning)
		}
		logged = warning
		for _, m := range a.loops.list() {
			m.Relay(key, warning)
		}
	}, server.Close
}

// nodeKeeper returns the job that keeps the Kubernetes Node's marks, once a member votes.
func (a *Agent) nodeKeeper(ctx context.Context) func(*settings.Settings) {
	var kept config.Kubernetes
	var stop context.CancelFunc
	return func(s *settings.Settings) {
		k := s.Config.Kubernetes
		if stop != nil && !reflect.DeepEqual(k, kept) {
			stop()
			stop = nil
		}
		for _, m := range a.loops.list() {
			if v := m.View(); stop == nil && k.Kubeconfig != "" && v.Voting() {
				ctx, cancel := context.WithCancel(ctx)
				kept, stop = k, cancel
				a.jobs.Go(func() { kube.Keep(ctx, a.Root, k, v.Self.Name, a.Log) })
			}
		}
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
