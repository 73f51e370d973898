package cli

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node"
)

func (g *globals) options() node.Options {
	return node.Options{Root: g.root, ConfigFile: g.configFile, Member: g.member, Cluster: g.cluster, Log: g.log, Runtimes: g.runtimes}
}

// open returns the node's members, for looking only. The caller closes them.
func (g *globals) open(ctx context.Context) (node.Opened, error) {
	opened, err := node.Open(ctx, g.options())
	if problem := opened.Settings.ConfigErr; err == nil && problem != nil {
		g.log.Warn("using the last good configuration; run 'etcdboot validate'", "problem", problem)
	}
	return opened, classify(err)
}

// openOne is open for a command that must not act on several clusters at once.
func (g *globals) openOne(ctx context.Context) (*member.Member, error) {
	opened, err := g.open(ctx)
	if err != nil {
		return nil, err
	}
	if len(opened.Members) != 1 {
		opened.Close()
		return nil, usageError{fmt.Errorf("this node has %d clusters; choose one with --cluster", len(opened.Members))}
	}
	return opened.Members[0], nil
}

func classify(err error) error {
	if errors.As(err, &node.BadConfig{}) {
		return usageError{err}
	}
	return err
}

// observe looks at every cluster at once.
func observe(ctx context.Context, members []*member.Member) []member.View {
	views := make([]member.View, len(members))
	var wg sync.WaitGroup
	for i, m := range members {
		wg.Go(func() { views[i] = m.Observe(ctx) })
	}
	wg.Wait()
	return views
}
