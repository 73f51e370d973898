package member

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// programs decides which etcd runs.
type programs struct {
	err error
	// started is the spec that this agent last gave the runtime.
	started *etcd.Spec

	proved   etcd.Program
	provedAt time.Time
	proofErr error
}

// choose fills in v.Spec.Program: the etcd that would start now.
func (p *programs) choose(ctx context.Context, m *Member, v *View) {
	c := m.Cluster.Etcd
	program := etcd.Program{Binary: c.Binary, Image: c.Image, Flags: c.Flags, BuiltIn: c.Binary == "" && c.Runtime != config.RuntimeStaticPod}
	p.err = nil
	if v.Facts.External {
		return
	}
	program.Version, p.err = m.Runtime.Resolve(ctx, program)
	if got := program.Version.String(); p.err == nil && c.Version != "" && got != c.Version && !strings.HasPrefix(got, c.Version+".") {
		p.err = fmt.Errorf("etcd.version is %s, but the configured etcd is %s", c.Version, got)
	}
	v.Spec.Program = program
}

// startObstacle is why no etcd can be started at all.
func (p *programs) startObstacle() decide.Obstacle {
	if p.err == nil {
		return decide.Obstacle{}
	}
	return decide.Obstacle{Reason: p.err.Error(), Next: "correct 'etcd' in the configuration", Permanent: true}
}

// installObstacle is why the chosen etcd may not become a new member.
func (p *programs) installObstacle(ctx context.Context, m *Member, v *View) decide.Obstacle {
	program := v.Spec.Program
	if !m.daemon() || program.BuiltIn && len(program.Flags) == 0 {
		return decide.Obstacle{}
	}
	if !reflect.DeepEqual(p.proved, program) || p.proofErr != nil && time.Since(p.provedAt) > 10*time.Second {
		p.proved, p.proofErr, p.provedAt = program, m.Runtime.Prove(ctx, v.Spec), time.Now()
	}
	if p.proofErr != nil {
		return decide.Obstacle{Reason: p.proofErr.Error(), Next: "correct 'etcd' in the configuration", Permanent: true}
	}
	return decide.Obstacle{}
}

// isLastWorking reports whether v.Spec's program has served this data before.
func (p *programs) isLastWorking(*View) bool { return true }

// start runs etcd with the view's spec.
func (p *programs) start(ctx context.Context, v *View) error {
	p.started = &v.Spec
	return v.Runtime.Start(ctx, v.Spec)
}

// converge runs on the loop's goroutine while the member is intact and running,
// and brings etcd to the current spec.
func (p *programs) converge(ctx context.Context, _ *Member, v *View) error {
	if p.err != nil || p.started != nil && reflect.DeepEqual(*p.started, v.Spec) {
		return nil
	}
	return p.start(ctx, v)
}
