// Package staticpod runs etcd through the kubelet, from a manifest that kubeadm's tools accept.
package staticpod

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"sync"

	"sigs.k8s.io/yaml"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/internal/program"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

type podRuntime struct {
	root     hostfs.Root
	cluster  config.Cluster
	log      *slog.Logger
	binaries program.Binaries
	hosts    hostsWatch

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
func (r *podRuntime) manifestPath() string { return r.root.Entry(r.cluster.Etcd.Manifest) }

func (r *podRuntime) Render(spec etcd.Spec) ([]runtime.File, error) {
	data, _, err := r.render(spec)
	if err != nil {
		return nil, err
	}
	return []runtime.File{{Path: r.cluster.Etcd.Manifest, Data: data}}, nil
}

// render returns the manifest, and the permit that it waits for.
func (r *podRuntime) render(spec etcd.Spec) (manifest []byte, permit string, err error) {
	if spec.Program.Binary != "" && spec.Program.Image == "" {
		return nil, "", fmt.Errorf("a static pod runs an image, not the binary %s; set etcd.image", spec.Program.Binary)
	}
	pod, err := renderPod(r.cluster, spec)
	if err != nil {
		return nil, "", err
	}
	manifest, err = yaml.Marshal(pod)
	return append([]byte(header), manifest...), permitOf(pod), err
}

// Start writes the manifest and its permit. The kubelet restarts etcd if, and only if, its content changed.
func (r *podRuntime) Start(_ context.Context, spec etcd.Spec) error {
	manifest, permit, err := r.render(spec)
	if err != nil {
		return err
	}
	if err := runtime.RequireWAL(r.root, spec); err != nil {
		return err
	}
	// First, or the kubelet could find it missing and put off its next try.
	if err := r.grant(permit); err != nil {
		return err
	}
	changed, err := hostfs.WriteFile(r.manifestPath(), manifest, 0o600)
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
	state := runtime.State{Warning: r.checkDuplicates(), StaleNames: r.hosts.staleNames(r.root, r.database())}
	var err error
	if state.Active, err = r.mayStart(); err == nil && !state.Active {
		// etcd outlives its manifest for a moment, or for good if the kubelet is down.
		state.Active, err = r.databaseLocked()
	} else if err == nil {
		// This only words the status, so a failure must not make the whole state unknown.
		locked, lockErr := r.databaseLocked()
		state.Pending = lockErr == nil && !locked
	}
	return state, err
}

// mayStart reports whether the kubelet is free to start etcd. A manifest that cannot be read is taken to need no permit.
func (r *podRuntime) mayStart() (bool, error) {
	_, err := os.Lstat(r.manifestPath())
	if err == nil {
		if pod, _ := readPod(r.root.Path(r.cluster.Etcd.Manifest)); permitOf(pod) != "" {
			_, err = os.Stat(r.root.Path(permitOf(pod)))
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (r *podRuntime) Changed() <-chan struct{} { return nil }

func (r *podRuntime) Close() error { return nil }
