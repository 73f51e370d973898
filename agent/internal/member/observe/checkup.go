package observe

import (
	"context"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member/deps"
)

// checkupTimeout is generous, because nothing waits for a checkup, and a slow etcd is the one to hear from.
const checkupTimeout = 20 * time.Second

// Checkup makes one of the readings behind the early warnings.
func Checkup(ctx context.Context, d *deps.Set, v *decide.View, kind decide.TaskKind) (c decide.Checkup, err error) {
	ctx, cancel := context.WithTimeout(ctx, checkupTimeout)
	defer cancel()
	me, answers := v.Probe(v.MemberID())
	if !answers {
		me.Address = v.ClientAddresses()[0]
	}
	switch kind {
	case decide.AskAccess:
		if c.User, err = d.Etcd.User(); err == nil {
			c.Access, err = d.Etcd.Access(ctx, me.Address)
		}
	case decide.SampleMetrics:
		c.Sample, err = d.Etcd.Sample(ctx, v.Config.Listen.HTTPAddress(me))
	default:
		entries, failure := d.Dir.Quarantined()
		for _, entry := range entries {
			c.Quarantined += entry.Size
		}
		err = failure
	}
	return c, err
}
