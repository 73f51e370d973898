// Package runtime runs an etcd.Spec: as a systemd unit, a static pod or a child process.
package runtime

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// Runtime runs the etcd of one cluster on this node.
type Runtime interface {
	// Resolve finds out which version a program really is, without touching any data.
	// For an image it trusts the tag.
	Resolve(ctx context.Context, program etcd.Program) (etcd.Version, error)
	// Prove checks that the spec's program runs and accepts its flags,
	// without touching the member's data or ports.
	Prove(ctx context.Context, spec etcd.Spec) error
	// Render returns the files that Start would write.
	Render(spec etcd.Spec) ([]File, error)
	// Start makes etcd run with this spec, and does not wait for it to be ready.
	// It restarts a running etcd only if the spec differs from the one it runs with.
	Start(ctx context.Context, spec etcd.Spec) error
	// Stop returns once etcd has exited and cannot start again without a call to Start.
	// It also works on an etcd that an earlier agent started.
	Stop(ctx context.Context) error
	// State is cheap enough to call on every turn of the loop.
	State(ctx context.Context) (State, error)
	// Changed receives when State may have changed. It may be nil.
	Changed() <-chan struct{}
	// Close releases resources. Only a child process is stopped by it.
	Close() error
}

// List makes the runtime of each name.
type List map[config.Runtime]func(hostfs.Root, config.Cluster, *slog.Logger) Runtime

// File is a rendered file at a host path.
type File struct {
	Path string
	Data []byte
}

// State is what the runtime knows of etcd's process.
type State struct {
	// Active is true while etcd runs, or its supervisor (systemd, the kubelet) is told to run it.
	Active bool
	// Pending is true while the kubelet is told to run etcd, and no etcd has the database open.
	Pending bool
	// Exits counts exits that nobody asked for, since the first look. It only rises; the kubelet reports none.
	Exits int
	// LastOutput is the end of what etcd said before its last exit, where the runtime has it. It is only for people.
	LastOutput string
	// Warning names something that does not stop etcd but needs an operator, such as a duplicate manifest.
	Warning string
	// StaleNames are those, in lower case, that etcd's own /etc/hosts resolves otherwise than the host's.
	StaleNames []string
}

// RequireWAL comes before every start. etcd would exit without one too, but only after making a data directory where the volume should be.
func RequireWAL(root hostfs.Root, spec etcd.Spec) error {
	wal := path.Join(spec.DataDir, "member", "wal")
	if _, err := os.Stat(root.Path(wal)); err != nil {
		return fmt.Errorf("not starting etcd without its log in %s: %w; run 'etcdboot plan'", wal, err)
	}
	return nil
}
