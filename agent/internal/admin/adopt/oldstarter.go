package adopt

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/systemd"
)

// checkOldStarter fails unless what started this member's etcd is still there, and can.
func (j *journal) checkOldStarter(ctx context.Context, o Options, a adoptee) error {
	s := decide.OldStarter{MemberVersion: a.Version.Series()}
	needs := []string{a.Binary}
	i := slices.IndexFunc(j.Places, func(p place) bool { return p.Cluster == a.Cluster })
	if units := j.etcdUnits(); i < len(units) && hasSystemd(o.Root) {
		unit, err := askAboutOld(ctx, o.Root, units[i])
		if err != nil {
			return fmt.Errorf("ask systemd about %s: %w", units[i], err)
		}
		s.Unit, s.LoadState, needs = units[i], unit.LoadState, append(needs, unit.needs...)
	}
	for _, manifest := range j.Manifests {
		// protokube links its own again.
		if j.Manager != "protokube" && !exists(o.Root, manifest) {
			needs = append(needs, asidePath(manifest))
		}
	}
	slices.Sort(needs)
	s.Missing = slices.DeleteFunc(slices.Compact(needs), func(file string) bool { return !path.IsAbs(file) || exists(o.Root, file) })
	if a.Binary != "" && len(s.Missing) == 0 {
		r := o.Runtimes[config.RuntimeProcess](o.Root, a.cluster, o.Log)
		version, err := r.Resolve(ctx, etcd.Program{Binary: a.Binary})
		if err := errors.Join(err, r.Close()); err != nil {
			return fmt.Errorf("the old etcd would not start: %w", err)
		}
		s.Binary, s.Version = a.Binary, version.Series()
	}
	return decide.CheckOldStarter(s)
}

func askAboutOld(ctx context.Context, root hostfs.Root, unit string) (service, error) {
	conn, err := systemd.Connect(root)
	if err != nil {
		return service{}, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, systemd.CallTimeout)
	defer cancel()
	return askAbout(ctx, conn, unit)
}
