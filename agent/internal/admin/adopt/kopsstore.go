package adopt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/units"
)

const (
	// storeKeysFile keeps secrets out of the configuration, the journal and the unit, all of which anyone may read.
	storeKeysFile   = "/etc/etcdboot/kops-store.env"
	storeKeysDropIn = unitDir + "/" + units.Agent + ".d/kops-store.conf"
	storeTimeout    = 30 * time.Second
)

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

// readStoreKeys returns the credentials that kops gives etcd-manager for an S3 that is not Amazon's.
func readStoreKeys(root hostfs.Root, manifests []string) (environment, error) {
	keys := environment{}
	for _, manifest := range manifests {
		p, err := readManagerPod(root, manifest)
		if err != nil {
			return nil, err
		}
		e := p.environment()
		for _, name := range []string{"S3_ACCESS_KEY_ID", "S3_SECRET_ACCESS_KEY"} {
			if e["S3_ENDPOINT"] == "" || e[name] == "" {
				continue
			}
			if keys[name] != "" && keys[name] != e[name] {
				return nil, fmt.Errorf("%s has another %s than the other clusters' manifests, and one agent serves them all; give them the same in manager.env", manifest, name)
			}
			keys[name] = e[name]
		}
	}
	return keys, nil
}

// useStoreKeys puts them where the stores read them. This process is a command that ends soon.
func useStoreKeys(root hostfs.Root, manifests []string) error {
	keys, err := readStoreKeys(root, manifests)
	for name, value := range keys {
		err = errors.Join(err, os.Setenv(name, value))
	}
	return err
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
	if err := useStoreKeys(o.Root, j.Manifests); err != nil {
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
				"give this command and the agent what the store needs (docs/stores.md), or set another backup.store in config.d", m.Cluster, err)
		}
	}
	return nil
}

// keepStoreKeys hands the keys to the agent's unit.
func (j *journal) keepStoreKeys(root hostfs.Root) error {
	if !j.StoreKeys {
		return nil
	}
	keys, err := readStoreKeys(root, j.Manifests)
	if err != nil {
		return err
	}
	var text string
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		text += name + "=" + shellquote.Join(keys[name]) + "\n"
	}
	if _, err := hostfs.WriteFile(root.Path(storeKeysFile), []byte(text), 0o600); err != nil {
		return err
	}
	return write(root.Path(storeKeysDropIn), []byte("[Service]\nEnvironmentFile="+storeKeysFile+"\n"))
}

func (j *journal) dropStoreKeys(root hostfs.Root) error {
	if !j.StoreKeys {
		return nil
	}
	err := errors.Join(remove(root.Path(storeKeysDropIn)), remove(root.Path(storeKeysFile)))
	_ = os.Remove(root.Path(path.Dir(storeKeysDropIn))) // only if that left it empty
	return err
}
