// Package systemd runs etcd as a unit of the host's systemd, where it outlives the agent.
package systemd

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/internal/program"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

type unitRuntime struct {
	program.Binaries
	cluster config.Cluster
	log     *slog.Logger
	manager *manager
	// whyRoot is that of the last account chosen.
	whyRoot atomic.Pointer[string]

	mu    sync.Mutex
	state runtime.State
	// counted is how many of the unit's own restarts are already in state.Exits.
	counted int
	// watching is false until the first look. Earlier restarts may be long past, and do not count.
	watching bool
}

// New returns a runtime that drives the unit UnitName(c.Name).
func New(root hostfs.Root, c config.Cluster, log *slog.Logger) runtime.Runtime {
	return &unitRuntime{
		Binaries: program.Binaries{Root: root}, cluster: c, log: log,
		manager: &manager{root: root, unit: UnitName(c.Name), changed: make(chan struct{}, 1)},
	}
}

// Prove also finds what etcd's user could not read, since the trial itself runs as the agent.
func (r *unitRuntime) Prove(ctx context.Context, spec etcd.Spec) error {
	if err := r.Binaries.Prove(ctx, spec); err != nil {
		return err
	}
	user, err := r.chooseUser(spec)
	if err != nil {
		return err
	}
	if _, err := r.renderDropIn(spec, user); err != nil {
		return err
	}
	grant := access{r.Root, r.cluster, user}
	if !user.isRoot() {
		if err := grant.check(spec); err != nil {
			return err
		}
	}
	return grant.grantFiles(spec)
}

// restartMark exists from before the unit's files change until systemd has been told to restart it.
// An agent that is killed in between leaves it for the next. A reboot clears it, and needs no restart.
func (r *unitRuntime) restartMark() string {
	return r.Root.Path(hostfs.RunDir, "etcd-"+r.cluster.Name+".restart")
}

func (r *unitRuntime) Start(ctx context.Context, spec etcd.Spec) error {
	user, err := r.provideUser(ctx, spec)
	if err != nil {
		return err
	}
	files, err := r.render(spec, user)
	if err != nil {
		return err
	}
	if err := r.prepare(spec, user); err != nil {
		return err
	}
	status, err := r.manager.status(ctx)
	if err != nil {
		return err
	}
	changes := outdated(r.Root, append(missingTemplate(r.Root), files...))
	if _, err := os.Stat(r.restartMark()); err != nil && len(changes) == 0 && status.wanted() {
		return nil
	}

	if user.whyRoot != "" {
		r.log.Warn(user.whyRoot)
	}
	if _, err := hostfs.WriteFile(r.restartMark(), nil, 0o644); err != nil {
		return err
	}
	for _, f := range changes {
		if _, err := hostfs.WriteFile(r.Root.Path(f.Path), f.Data, 0o644); err != nil {
			return err
		}
		crashpoint.Pass("writing " + f.Path)
	}
	if err := r.manager.restart(ctx); err != nil {
		return err
	}
	if err := hostfs.Remove(r.restartMark()); err != nil {
		return err
	}
	pruneCopies(r.Root, r.cluster.Name, spec.Program)
	// The job ends when the process exists, whether or not there is quorum.
	status, err = r.manager.await(ctx, func(s unitStatus) bool { return s.job == "" })
	r.mu.Lock()
	r.counted, r.watching = 0, true
	r.mu.Unlock()
	if err == nil && !status.running() {
		err = fmt.Errorf("systemd did not start %s, which is %s; see 'systemctl status %[1]s'", r.manager.unit, status.active)
	}
	return err
}

// prepare makes sure that the unit will find its data, binary and keys, and may use them.
func (r *unitRuntime) prepare(spec etcd.Spec, user account) error {
	if err := runtime.RequireWAL(r.Root, spec); err != nil {
		return err
	}
	if spec.Program.Binary == "" {
		if err := copyBuiltIn(r.Root, r.cluster.Name, spec.Program); err != nil {
			return fmt.Errorf("copy the built-in etcd for its unit: %w", err)
		}
		spec.Program.Binary = binaryPath(r.cluster.Name, spec.Program)
	}
	grant := access{r.Root, r.cluster, user}
	if err := grant.grantData(spec.DataDir); err != nil {
		return fmt.Errorf("give %s to user %s: %w", spec.DataDir, userName, err)
	}
	return grant.grantFiles(spec)
}

// Stop removes the env file first: without it the unit cannot start, on this boot or a later one.
func (r *unitRuntime) Stop(ctx context.Context) error {
	if err := hostfs.Remove(r.Root.Path(EnvPath(r.cluster.Name))); err != nil {
		return err
	}
	if status, err := r.manager.status(ctx); err != nil || status.stopped() {
		return err
	}
	crashpoint.Pass("removing " + EnvPath(r.cluster.Name))
	if err := r.manager.stop(ctx); err != nil {
		return err
	}
	_, err := r.manager.await(ctx, unitStatus.stopped)
	return err
}

func (r *unitRuntime) State(ctx context.Context) (runtime.State, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	status, err := r.manager.status(ctx)
	if err != nil {
		return r.state, err
	}
	r.state.Active = status.running() || status.wanted()
	r.state.Warning = *cmp.Or(r.whyRoot.Load(), new(""))
	if !status.running() {
		r.watching = true
		return r.state, nil
	}
	restarts, err := r.manager.restarts(ctx)
	if err != nil {
		return r.state, err
	}
	exits := int(restarts)
	if !r.watching {
		r.counted, r.watching = exits, true
	}
	// systemd counts a restart when its delay is over. If that happened between the two questions, this is one ahead for a moment.
	if status.sub == "auto-restart" {
		exits++
	}
	if exits < r.counted-1 || exits == 0 {
		r.counted = 0 // someone restarted the unit by hand, which resets systemd's count
	}
	if exits > r.counted {
		r.state.Exits += exits - r.counted
		r.counted = exits
		r.state.LastOutput = r.lastOutput(ctx)
	}
	return r.state, nil
}

// lastOutput asks journalctl, since the journal's library needs cgo. It returns "" where that fails.
func (r *unitRuntime) lastOutput(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	args := []string{"--unit", r.manager.unit, "--lines", "40", "--output", "cat", "--all", "--quiet", "--no-pager"}
	if !r.Root.IsHost() {
		args = append(args, "--root", string(r.Root))
	}
	output, err := exec.CommandContext(ctx, "journalctl", args...).Output()
	if err != nil || len(output) == 0 {
		return ""
	}
	return program.Complaint(string(output))
}

func (r *unitRuntime) Changed() <-chan struct{} { return r.manager.changed }

func (r *unitRuntime) Close() error {
	r.manager.close()
	return nil
}
