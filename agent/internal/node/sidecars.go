package node

import (
	"context"

	"github.com/etcdboot/etcdboot/agent/internal/kube"
	"github.com/etcdboot/etcdboot/agent/internal/settings"
)

// sidecars remembers which of the jobs beside the members have been started.
type sidecars struct {
	maintaining, keepingNode bool
	// signalling is closed once the signal has been delivered.
	signalling chan struct{}
	// checkMetrics makes the metrics endpoint look at the configuration.
	checkMetrics chan struct{}
}

func (a *Agent) startSidecars(ctx context.Context, s settings.Settings) {
	a.startCloud(ctx, s)
	a.keepMetrics(ctx)
	if a.keepingNode || s.Config.Kubernetes.Kubeconfig == "" {
		return
	}
	for _, m := range a.members {
		if v := m.View(); v.Voting() {
			a.keepingNode = true
			a.workers.Go(func() { kube.Keep(ctx, a.Root, s.Config.Kubernetes, v.Facts.Self.Name, a.Log) })
			return
		}
	}
}
