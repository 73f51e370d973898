package admin

import (
	"context"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member/drill"
	"github.com/etcdboot/etcdboot/agent/internal/node"
)

// Drill tries a restore of each cluster in turn. It needs only the configuration, so it also works on a machine that is no member.
func Drill(ctx context.Context, o node.Options, how drill.Options, report func(decide.DrillReport)) error {
	opened, _, err := node.OpenAnyRole(ctx, o)
	if err != nil {
		return err
	}
	defer opened.Close()
	for _, m := range opened.Members {
		v := m.Observe(ctx)
		if v.StoreErr != nil {
			return BadStore{v.StoreErr}
		}
		o.Log.Info("restoring the latest backup of " + v.Cluster.Name + " privately")
		if report(drill.Run(ctx, v.Set, v.View, how)); ctx.Err() != nil {
			break
		}
	}
	return nil
}
