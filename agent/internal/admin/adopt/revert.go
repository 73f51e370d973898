package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
)

// Revert hands this node's members back to the old tool, with the data as it is now.
func Revert(ctx context.Context, o Options) (result Result, err error) {
	if !o.DryRun {
		unlock, err := lock(o.Root)
		if err != nil {
			return Result{}, err
		}
		defer unlock()
	}
	j, err := readJournal(o.Root)
	if err != nil {
		return Result{}, err
	} else if j == nil {
		return Result{Next: "This node is not adopted, so there is nothing to revert."}, nil
	} else if o.From != "" && o.From != j.From {
		return Result{}, fmt.Errorf("this node was adopted from %s, not %s; leave out --from", j.From, o.From)
	}
	configPath, _, err := config.Paths(o.Root, j.ConfigFile)
	if err != nil {
		return Result{}, err
	}
	result.Steps = j.revertSteps(configPath)
	// Before the configuration was written, no agent can have started etcd.
	if j.Phase != stoppingOld && j.Phase != restoring {
		if err := j.stopNew(ctx, o); err != nil {
			return result, err
		}
	}
	if o.DryRun {
		return result, nil
	}
	if err := j.enter(o.Root, restoring); err != nil {
		return result, err
	}
	if err := j.restore(ctx, o, configPath); err != nil {
		return result, err
	}
	result.Next = fmt.Sprintf("%s is in charge again. Wait until this member is healthy before you revert the next node.", j.From)
	if j.Manager == "protokube" {
		result.Next = "Run 'systemctl start protokube'. " + result.Next
	}
	return result, remove(o.Root.Path(journalFile))
}

func (j *journal) revertSteps(configPath string) []string {
	steps := []string{"stop the agent and its etcd", fmt.Sprintf("move %s to %[1]s.reverted", configPath)}
	if j.External {
		steps[0] = "stop the agent"
	}
	for _, manifest := range j.Manifests {
		steps = append(steps, "put back "+manifest)
	}
	if len(j.Units) > 0 {
		steps = append(steps, "let the old units run, and start "+j.Units[0])
	}
	return steps
}

// currentAdoptees prefers the files as they are now: the runtime may have been changed since.
func (j *journal) currentAdoptees(o Options) ([]adoptee, error) {
	if c, err := config.Load(o.Root, j.ConfigFile, nil); err == nil {
		return j.adopteesOf(o, c)
	}
	return j.adoptees(o)
}

func (j *journal) stopNew(ctx context.Context, o Options) error {
	var members []adoptee
	if !j.External {
		var err error
		if members, err = j.currentAdoptees(o); err != nil {
			return err
		}
	}
	for _, m := range members {
		if err := cmp.Or(m.checkOldToolCanRun(ctx, o), m.checkPeersAdmit(j.PeerPairs[m.Cluster])); err != nil {
			return fmt.Errorf("cluster %s: %w", m.Cluster, err)
		}
	}
	if !hasAgentUnit(o.Root) {
		if err := checkAgentStopped(o.Root); err != nil {
			return fmt.Errorf("%w, and no systemd unit can stop it; the other members hold quorum, so stop it now and run this again", err)
		}
	}
	if o.DryRun {
		return nil
	}
	release, err := takeTurns(ctx, o, members)
	if err != nil {
		return err
	}
	defer release()
	if err := j.enter(o.Root, stoppingNew); err != nil {
		return err
	}
	if hasAgentUnit(o.Root) {
		if err := withSystemd(ctx, o.Root, disableAgent); err != nil {
			return err
		}
	}
	if err := await(ctx, o.Timeout, func(context.Context) error { return checkAgentStopped(o.Root) }); err != nil {
		return fmt.Errorf("%w; stop it, then run this again", err)
	}
	for _, m := range members {
		r := m.runtime(o)
		if err := errors.Join(r.Stop(ctx), r.Close()); err != nil {
			return err
		}
	}
	return await(ctx, o.Timeout, func(context.Context) error { return allStopped(ctx, members) })
}

func (a adoptee) checkOldToolCanRun(ctx context.Context, o Options) error {
	// The old settings may still say --initial-cluster-state=new.
	if err := checkLog(o.Root, a.DataDir); err != nil {
		return fmt.Errorf("%w, and the old tool could found a second cluster there; see 'etcdboot plan'", err)
	}
	v, err := a.view(ctx)
	if err != nil {
		return err
	}
	if v.version.Series() != a.Version.Series() {
		return fmt.Errorf("the member is on etcd %s now, and the old tool would start %s; first set etcd.version to %[2]s", v.version.Series(), a.Version.Series())
	}
	_, err = a.checkQuorum(ctx, o.AllowDowntime)
	return err
}

func checkAgentStopped(root hostfs.Root) error {
	running, err := isLocked(root.Path(hostfs.RunDir, "lock"))
	if running {
		return errors.New("the agent is running")
	}
	return err
}

func (j *journal) restore(ctx context.Context, o Options, configPath string) error {
	if err := move(configPath, configPath+".reverted"); err != nil {
		return err
	}
	// With it, an agent started by mistake would take the member back.
	if err := remove(o.Root.Path(settings.LastGoodFile)); err != nil {
		return err
	}
	// A later adoption may choose another runtime.
	for _, p := range j.Places {
		if err := remove(o.Root.Path(datadir.PlacePath(p.Cluster))); err != nil {
			return err
		}
	}
	for _, manifest := range j.Manifests {
		if err := move(unresolved(o.Root, asidePath(manifest)), unresolved(o.Root, manifest)); err != nil {
			return err
		}
	}
	if len(j.Units) == 0 {
		return nil
	}
	for _, unit := range j.Units {
		if err := remove(o.Root.Path(guardPath(unit))); err != nil {
			return err
		}
		_ = os.Remove(o.Root.Path(path.Dir(guardPath(unit)))) // only if that left it empty
	}
	return withSystemd(ctx, o.Root, func(ctx context.Context, s systemdConnection) error { return s.start(ctx, j.Units[0]) })
}
