package adopt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const storeTimeout = 30 * time.Second

// storeOnHost is a pod's --backup-store as the host reaches it. It is empty for a directory that goes with the container.
func (p pod) storeOnHost() string {
	dir, isDir := strings.CutPrefix(p.arguments["backup-store"], "file://")
	if !isDir {
		return dir
	}
	if dir, mounted := p.hostPath(dir); mounted {
		return "file://" + dir
	}
	return ""
}

// readManagerPod prefers a manifest that is aside, which a revert puts in the other's place.
func readManagerPod(root hostfs.Root, manifest string) (pod, error) {
	p, err := readPod(root, asidePath(manifest))
	if errors.Is(err, fs.ErrNotExist) {
		return readPod(root, manifest)
	}
	return p, err
}

func listStore(ctx context.Context, o Options, b config.Backup) error {
	s, err := o.Providers.OpenStore(o.Root, config.PlatformAuto, b)
	if err == nil {
		_, err = s.List(ctx, "")
	}
	return err
}

// tryStores lists each store as the agent will, while etcd-manager still takes the backups.
func (j *journal) tryStores(ctx context.Context, o Options, members []adoptee) error {
	if j.Manager != etcdManager || j.Phase != "" {
		return nil
	}
	if err := useKeys(o, j.Manifests); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	for _, m := range members {
		if m.cluster.Backup == nil {
			continue
		}
		if err := listStore(ctx, o, *m.cluster.Backup); err != nil {
			return fmt.Errorf("cluster %s: the agent could not use the backup store: %w; "+
				"give this command and the agent what the store needs (docs/reference/stores.md), or set another backup.store in config.d", m.Cluster, err)
		}
	}
	return nil
}
