package adopt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// prepareManager makes sure that etcd-manager would go on with the members' data, and not found empty clusters.
func (j *journal) prepareManager(ctx context.Context, o Options) error {
	if j.Manager != etcdManager {
		return nil
	}
	for _, p := range j.Places {
		if err := p.checkManagerState(o); err != nil {
			return fmt.Errorf("cluster %s: %w", p.Cluster, err)
		}
		if err := j.markCreated(ctx, o, p.Cluster); err != nil {
			return fmt.Errorf("cluster %s: without control/etcd-cluster-created in its store etcd-manager starts an empty cluster, "+
				"and that file cannot be made sure of: %w", p.Cluster, err)
		}
	}
	return nil
}

func (p place) checkManagerState(o Options) error {
	// The data is in VOLUME/data/TOKEN.
	file := path.Join(p.DataDir, "../../state")
	data, err := os.ReadFile(o.Root.Path(file))
	state, parseErr := datadir.ParseManagerState(data)
	if err = errors.Join(err, parseErr); err == nil {
		err = decide.CheckManagerResumes(state, path.Base(p.DataDir), p.Member)
	}
	if err != nil {
		return fmt.Errorf("by %s, etcd-manager would not start this member on its data: %w; put the file back, or copy another member's", file, err)
	}
	return nil
}

// markCreated writes to the store in etcd-manager's manifest: the agent may have been given another.
func (j *journal) markCreated(ctx context.Context, o Options, cluster string) error {
	plain := path.Join(manifestDir, "etcd-"+cluster+".manifest")
	i := slices.IndexFunc(j.Manifests, func(m string) bool {
		return m == plain || strings.HasPrefix(path.Base(m), "etcd-"+cluster+"-")
	})
	// It was gone before the adoption, so the operator has to supply one.
	if i < 0 {
		i, j.Manifests = len(j.Manifests), append(j.Manifests, plain)
	}
	p, err := readManagerPod(o.Root, j.Manifests[i])
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the manifest that names the store is gone; put a copy at %s", asidePath(j.Manifests[i]))
	} else if err != nil {
		return err
	}
	url := p.storeOnHost()
	store, _, err := provider.KopsStore(url, p.environment())
	if err != nil || !o.Providers.KnowsStore(store.Store) {
		return fmt.Errorf("etcdboot cannot reach the store %q; see to the file yourself, and revert by hand (docs/start/adopting.md)", p.arguments["backup-store"])
	}
	if err := useKeys(o, j.Manifests[i:i+1]); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := markStore(ctx, o, cluster, store); err != nil {
		return fmt.Errorf("%w; run this again once %s can be read and written", err, url)
	}
	return nil
}

func markStore(ctx context.Context, o Options, cluster string, store config.Backup) error {
	if o.DryRun {
		return listStore(ctx, o, store)
	}
	repository, err := backup.Open(o.Providers, config.PlatformAuto, o.Root, cluster, store)
	if err != nil {
		return err
	}
	return repository.MarkCreated(ctx)
}
