// Package process runs etcd as a child of the agent.
package process

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/internal/program"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/logfile"
)

// stopGrace is the time between SIGTERM and SIGKILL. A leader needs a moment to hand over,
// but one whose peers are gone would try for much longer.
const stopGrace = 4 * time.Second

// logSize is in MiB.
const logSize = 8

// LogPath is the host path of the file that gets a cluster's etcd output.
func LogPath(cluster string) string { return "/var/log/etcdboot/etcd-" + cluster + ".log" }

type childRuntime struct {
	program.Binaries
	cluster string
	log     *slog.Logger
	output  *logfile.File
	changed chan struct{}

	// control is held through a whole Start or Stop, so that State never waits for one.
	control sync.Mutex

	mu      sync.Mutex
	current *run
	state   runtime.State
}

// run is one life of etcd.
type run struct {
	child   *program.Child
	args    []string
	version etcd.Version
	// stopping is set, under mu, when the exit is asked for.
	stopping bool
	// ended is closed once the exit has been recorded.
	ended chan struct{}
}

// New returns a runtime whose etcd dies with the agent. It never restarts etcd by itself.
func New(root hostfs.Root, c config.Cluster, log *slog.Logger) runtime.Runtime {
	output := logfile.New(root.Path(LogPath(c.Name)), logSize, func(err error) { log.Warn("etcd's output is being dropped", "error", err) })
	return &childRuntime{Binaries: program.Binaries{Root: root}, cluster: c.Name, log: log, output: output, changed: make(chan struct{}, 1)}
}

// Render checks the flags; a child needs no files.
func (r *childRuntime) Render(spec etcd.Spec) ([]runtime.File, error) {
	_, err := spec.Flags()
	return nil, err
}

func (r *childRuntime) Start(ctx context.Context, spec etcd.Spec) error {
	flags, err := program.UnderRoot(r.Root, spec).Flags()
	if err != nil {
		return err
	}
	cmd := program.Command(r.Root, spec.Program, etcd.Args(flags)...)
	cmd.Env = append(cmd.Env, spec.Environment()...)
	words := slices.Concat(cmd.Env, cmd.Args)

	r.control.Lock()
	defer r.control.Unlock()
	r.mu.Lock()
	same := r.current != nil && !r.current.stopping && r.current.version == spec.Program.Version && slices.Equal(r.current.args, words)
	r.mu.Unlock()
	if same {
		return nil
	}
	if err := runtime.RequireWAL(r.Root, spec); err != nil {
		return err
	}
	if err := r.stop(ctx); err != nil {
		return err
	}

	child, err := program.Start(cmd, r.output)
	if err != nil {
		return fmt.Errorf("start %s: %w", program.Name(spec.Program), err)
	}
	current := &run{child: child, args: words, version: spec.Program.Version, ended: make(chan struct{})}
	r.mu.Lock()
	r.current, r.state.Active = current, true
	r.mu.Unlock()
	r.log.Debug("started etcd", "pid", child.PID(), "log", LogPath(r.cluster))
	go r.recordExit(current)
	return nil
}

func (r *childRuntime) recordExit(ended *run) {
	<-ended.child.Done()
	r.mu.Lock()
	r.current, r.state.Active = nil, false
	if !ended.stopping {
		r.state.Exits++
		r.state.LastOutput = ended.child.Outcome()
	}
	r.mu.Unlock()
	close(ended.ended)
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

func (r *childRuntime) Stop(ctx context.Context) error {
	r.control.Lock()
	defer r.control.Unlock()
	return r.stop(ctx)
}

func (r *childRuntime) stop(ctx context.Context) error {
	r.mu.Lock()
	current := r.current
	if current != nil {
		current.stopping = true
	}
	r.mu.Unlock()
	if current == nil {
		return nil
	}
	current.child.Signal(syscall.SIGTERM)
	// The timer outlives a cancelled call, so an etcd that was told to stop always does.
	kill := time.AfterFunc(stopGrace, func() { current.child.Signal(syscall.SIGKILL) })
	select {
	case <-current.ended:
		kill.Stop()
		return nil
	case <-ctx.Done():
		return fmt.Errorf("etcd has not exited yet: %w", ctx.Err())
	}
}

func (r *childRuntime) State(context.Context) (runtime.State, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state, nil
}

func (r *childRuntime) Changed() <-chan struct{} { return r.changed }

func (r *childRuntime) Close() error {
	// Even SIGKILL does not end a process that waits on a dead disk.
	ctx, cancel := context.WithTimeout(context.Background(), 5*stopGrace)
	defer cancel()
	defer r.output.Close()
	return r.Stop(ctx)
}
