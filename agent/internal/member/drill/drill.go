// Package drill restores the latest backup privately, starts etcd on it, and compares that with the live cluster.
// It only reads the store and the cluster.
package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"runtime/debug"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/private"
	"github.com/etcdboot/etcdboot/agent/internal/member/deps"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// Options are a command's.
type Options struct {
	// Binary is the host path of the etcd to use, in place of the member's own.
	Binary string
	// Done hears of each step.
	Done func(decide.DrillStep)
}

type drill struct {
	*deps.Set
	Options
	view   *decide.View
	report decide.DrillReport
	// stepped is when the last step ended.
	stepped time.Time
}

// Run drills once, after any other drill on this machine has ended.
func Run(ctx context.Context, set *deps.Set, v *decide.View, o Options) decide.DrillReport {
	// The buffers would otherwise stay resident for minutes in an agent that is idle again.
	defer debug.FreeOSMemory()
	d := &drill{Set: set, Options: o, view: v, report: decide.DrillReport{Cluster: set.Cluster.Name, Steps: []decide.DrillStep{}}}
	err := d.run(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return d.report.Ended(err)
}

func (d *drill) run(ctx context.Context) error {
	unlock, err := d.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	said := d.agents(ctx)
	d.stepped = time.Now()
	err = d.try(ctx, said)
	if errors.As(err, new(again)) && ctx.Err() == nil {
		// Retention may have dropped the snapshot meanwhile, or the store may have stumbled.
		d.step("begin again, to be sure of this: %v", err)
		err = d.try(ctx, said)
	}
	return err
}

// again is an error that is believed only when it comes twice.
type again struct{ error }

func (e again) Unwrap() error { return e.error }

func (d *drill) step(format string, args ...any) {
	step := decide.DrillStep{Text: text.Plain(fmt.Sprintf(format, args...)), Seconds: secondsSince(d.stepped)}
	if d.report.Steps, d.stepped = append(d.report.Steps, step), time.Now(); d.Done != nil {
		d.Done(step)
	}
}

func (d *drill) note(format string, args ...any) {
	d.report.Notes = append(d.report.Notes, text.Plain(fmt.Sprintf(format, args...)))
}

func secondsSince(t time.Time) float64 { return float64(time.Since(t).Milliseconds()) / 1000 }

func (d *drill) try(ctx context.Context, said []decide.Message) (err error) {
	s, err := d.find(ctx, said)
	if err != nil {
		return again{err}
	}
	d.describe(s.Snapshot)
	d.step("find %s", record.ParsePoint(s.Name))
	dir, err := d.makeScratch(s.DatabaseSize)
	if err != nil {
		return s.checkStored(ctx, err)
	}
	defer func() {
		if left := removeScratch(d.Set); left != nil {
			d.note("%v", left)
		}
	}()
	watched, stop := d.watchRoom(ctx, dir)
	defer stop()
	if err = d.restore(watched, s, dir); err != nil && watched.Err() != nil {
		return context.Cause(watched)
	}
	return err
}

func (d *drill) describe(s backup.Snapshot) {
	d.report.Point, d.report.Revision, d.report.Taken = text.Plain(s.Name), s.Revision, s.Taken
}

// restore builds a member as a recovery does, in a directory at a host path.
func (d *drill) restore(ctx context.Context, from source, dir string) error {
	began, file := time.Now(), d.Root.Path(dir, "source.db")
	s, err := from.fetch(ctx, file)
	if err != nil {
		return err
	}
	d.describe(s)
	d.report.Size = s.DatabaseSize
	d.step("fetch and verify it: revision %d, %s", s.Revision, text.Bytes(s.DatabaseSize))
	if quota := decide.Quota(d.Cluster.Etcd.Flags); quota > 0 && s.DatabaseSize > quota {
		d.note("the restored database is larger than the quota of %s, so a recovered cluster takes no writes until it has been defragmented", text.Bytes(quota))
	}
	program, err := d.etcdFor(ctx, s.Version)
	if err != nil {
		return fmt.Errorf("it was fetched and verified, but %w", err)
	}
	if err := d.openUp(s, file); err != nil {
		return err
	}
	cuts, err := cutKeys(ctx, file)
	if err != nil {
		return err
	}
	// Under etcdboot/, what is staged is no trace of a cluster.
	seed := datadir.Of(d.Root, config.Cluster{DataDir: path.Join(dir, "seed")})
	base := decide.Seed{}.Lineage(record.Start{Revision: s.Revision}, record.Lineage{}, 0, time.Now()).BaseRevision
	if err := seed.StageSeed(file, private.Slot, "drill", base, datadir.KeyEdit{}); err != nil {
		return fmt.Errorf("%w; check the disk of %s", err, dir)
	}
	d.step("build a member from it in %s", dir)
	err = private.Run(ctx, d.Root, program, d.Root.Path(seed.StagedDataDir()), func(ctx context.Context, restored pb.KVClient) error {
		d.report.Etcd, d.report.RestoreSeconds = program.Version, secondsSince(began)
		d.step("start etcd %s on it, with no network", program.Version)
		// Leases end there as time passes. At its first revision, all their keys still exist.
		return d.check(ctx, keys{restored, base}, s, cuts)
	})
	if errors.Is(err, private.ErrUnserved) {
		return decide.DrillFailed("%s was restored, and %w; %s", record.ParsePoint(s.Name), err, decide.SaveAnew)
	}
	return err
}

// etcdFor prefers the member's own etcd. An image cannot be run beside the member, so there the built-in one stands in.
func (d *drill) etcdFor(ctx context.Context, data etcd.Version) (etcd.Program, error) {
	candidates := []etcd.Program{{Binary: d.Binary}}
	if own := d.view.Spec.Program; d.Binary == "" {
		candidates = []etcd.Program{{Binary: own.Binary, BuiltIn: own.BuiltIn}, {BuiltIn: true}}
		if own.Binary == "" && !own.BuiltIn {
			candidates[0].Binary = d.Cluster.Etcd.Binary
		}
	}
	var programs []etcd.Program
	var unusable error
	for _, p := range candidates {
		p, err := private.Resolve(ctx, d.Root, p)
		if unusable = cmp.Or(unusable, err); err == nil {
			programs = append(programs, p)
		}
	}
	p, err := decide.EtcdForDrill(data, programs)
	if err != nil {
		return p, cmp.Or(unusable, err)
	}
	return p, nil
}
