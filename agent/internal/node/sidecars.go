package node

import (
	"context"
	"reflect"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/node/kube"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
)

// sidecars remembers which of the jobs beside the members have been started.
type sidecars struct {
	maintaining bool
	// keeping is what the Node is kept with, until stopKeeping is called. That is nil while it is not.
	keeping     config.Kubernetes
	stopKeeping func()
	// signalling is closed once the signal has been delivered.
	signalling chan struct{}
	// checkMetrics makes the metrics endpoint look at the configuration.
	checkMetrics chan struct{}
}

func (a *Agent) startSidecars(ctx context.Context, s settings.Settings) {
	a.startCloud(ctx, s)
	a.keepMetrics(ctx)
	k := s.Config.Kubernetes
	if a.stopKeeping != nil && !reflect.DeepEqual(k, a.keeping) {
		a.stopKeeping()
		a.stopKeeping = nil
	}
	if a.stopKeeping != nil || k.Kubeconfig == "" {
		return
	}
	for _, m := range a.members {
		if v := m.View(); v.Voting() {
			ctx, cancel := context.WithCancel(ctx)
			a.keeping, a.stopKeeping = k, cancel
			a.workers.Go(func() { kube.Keep(ctx, a.Root, k, v.Facts.Self.Name, a.Log) })
			return
		}
	}
}
