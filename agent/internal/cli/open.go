package cli

import (
	"context"

	"github.com/etcdboot/etcdboot/agent/internal/node"
)

func (g *globals) options() node.Options {
	return node.Options{Root: g.root, ConfigFile: g.configFile, Member: g.member, Cluster: g.cluster, Log: g.log, Runtimes: g.runtimes, Providers: g.providers}
}

// open returns the node's members, for looking only. The caller closes them.
func (g *globals) open(ctx context.Context) (node.Opened, error) {
	opened, err := node.Open(ctx, g.options())
	if problem := opened.Settings.ConfigErr; err == nil && problem != nil {
		g.log.Warn("using the last good configuration, because of a problem with the new one", "problem", problem)
	}
	return opened, err
}
