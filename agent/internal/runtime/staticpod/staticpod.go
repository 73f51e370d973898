// Package staticpod runs etcd through the kubelet, from a manifest that kubeadm's tools accept.
package staticpod

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"sync"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/runtime/internal/program"
)

type podRuntime struct {
	root     hostfs.Root
	cluster  config.Cluster
	log      *slog.Logger
	binaries program.Binaries

	mu sync.Mutex
	// neighbours are the other files in the manifest's directory, by host path.
	neighbours map[string]manifestFile
	// warning is the one that was logged last.
	warning string
}

// New returns a runtime that keeps the manifest c.Etcd.Manifest.
func New(root hostfs.Root, c config.Cluster, log *slog.Logger) runtime.Runtime {
	return &podRuntime{root: root, cluster: c, log: log, binaries: program.Binaries{Root: root}}
}

// manifestPath does not follow a symbolic link in the manifest's own name, such as protokube leaves: the link is replaced.
func (r *podRuntime) manifestPath() string {
	dir, name := path.Split(r.cluster.Etcd.Manifest)
	return path.Join(r.root.Path(dir), name)
}

func (r *podRuntime) Render(spec etcd.Spec) ([]runtime.File, error) {
	if spec.Program.Binary != "" && spec.Program.Image == "" {
		return nil, fmt.Errorf("a static pod runs an image, not the binary %s; set etcd.image", spec.Program.Binary)
	}
	data, err := renderManifest(podName(r.cluster), spec)
	if err != nil {
		return nil, err
	}
	return []runtime.File{{Path: r.cluster.Etcd.Manifest, Data: data}}, nil
}

// Start writes the manifest. The kubelet restarts etcd if, and only if, its content changed.
func (r *podRuntime) Start(_ context.Context, spec etcd.Spec) error {
	files, err := r.Render(spec)
	if err != nil {
		return err
	}
	wal := path.Join(spec.DataDir, "member", "wal")
	if _, err := os.Stat(r.root.Path(wal)); err != nil {
		return fmt.Errorf("not starting etcd without its log in %s: %w; run 'etcdboot plan'", wal, err)
	}
	changed, err := hostfs.WriteFile(r.manifestPath(), files[0].Data, 0o600)
	if err != nil {
		return err
	}
	if changed {
		crashpoint.Pass("writing " + r.cluster.Etcd.Manifest)
	}
	r.checkDuplicates()
	return nil
}

// checkDuplicates returns the current warning, and logs it if it is new.
func (r *podRuntime) checkDuplicates() (warning string) {
	if err := r.duplicateError(); err != nil {
		warning = err.Error()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if warning != "" && warning != r.warning {
		r.log.Warn(warning)
	}
	r.warning = warning
	return warning
}

func (r *podRuntime) State(context.Context) (runtime.State, error) {
	state := runtime.State{Warning: r.checkDuplicates()}
	_, err := os.Lstat(r.manifestPath())
	if errors.Is(err, fs.ErrNotExist) {
		// etcd outlives its manifest for a moment, or for good if the kubelet is down.
		state.Active, err = r.databaseLocked()
		return state, err
	}
	state.Active = err == nil
	return state, err
}

func (r *podRuntime) Changed() <-chan struct{} { return nil }

func (r *podRuntime) Close() error { return nil }
