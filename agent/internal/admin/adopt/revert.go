package adopt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostsfile"
	"github.com/etcdboot/etcdboot/agent/internal/member/apply"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
	"github.com/etcdboot/etcdboot/units"
)

// Revert hands this node's members back to the old tool, with the data as it is now.
func Revert(ctx context.Context, o Options) (Result, error) { return withJournal(ctx, o, handBack) }

func handBack(ctx context.Context, o Options, j *journal) (result Result, err error) {
	if j == nil {
		return Result{Next: "This node is not adopted, so there is nothing to revert."}, nil
	} else if o.From != "" && o.From != j.From {
		return Result{}, fmt.Errorf("this node was adopted from %s, not %s; leave out --from", j.From, o.From)
	}
	members, unknown := j.currentAdoptees(o)
	if j.Phase != restoring {
		if err := j.prepareManager(ctx, o); err != nil {
			return result, err
		}
	}
	result.Steps = j.revertSteps(o)
	// Before the configuration was written, no agent can have started etcd.
	if j.Phase != stoppingOld && j.Phase != restoring {
		if unknown != nil {
			return result, unknown
		}
		if err := j.stopNew(ctx, o, members); err != nil {
			return result, err
		}
	}
	if o.DryRun {
		return result, nil
	}
	// The old etcd comes back whatever becomes of this: the others may need it for their quorum.
	lockErr := unknown
	if unknown == nil {
		lockErr = j.unlock(ctx, members)
	}
	if err := j.enter(o.Root, restoring); err != nil {
		return result, err
	}
	o.Log.Info("handing the members back to " + string(j.From))
	if err := j.restore(ctx, o); err != nil {
		return result, err
	}
	if j.Locked {
		return result, fmt.Errorf("%s is in charge again, but %w; run this again once the cluster has quorum", j.From, lockErr)
	}
	// Not before the lock has ended, which takes the members' names.
	if err := hostsfile.Remove(o.Root); err != nil {
		return result, fmt.Errorf("%s is in charge again, but the agent's names are still in %s: %w; run this again once it is writable", j.From, hostsfile.Path, err)
	}
	result.Next = fmt.Sprintf("%s is in charge again. Wait until this member is healthy before you revert the next node.", j.From)
	if j.Manager == "protokube" {
		result.Next = "Run 'systemctl start protokube'. " + result.Next
	}
	return result, remove(o.Root.Path(journalFile))
}

func (j *journal) revertSteps(o Options) []string {
	steps := []string{"stop the agent and its etcd", fmt.Sprintf("move %s to %[1]s.reverted", o.configPath)}
	if j.External {
		steps[0] = "stop the agent"
	}
	if j.Manager == etcdManager {
		steps = append([]string{"make sure of control/etcd-cluster-created in etcd-manager's stores"}, steps...)
	}
	for _, manifest := range j.Manifests {
		steps = append(steps, "put back "+manifest)
	}
	if len(j.Units) > 0 {
		steps = append(steps, "let the old units run, and start "+strings.Join(j.etcdUnits(), " and "))
	}
	return steps
}

// currentAdoptees prefers the files as they are now: the runtime may have been changed since.
func (j *journal) currentAdoptees(o Options) ([]adoptee, error) {
	if j.External {
		return nil, nil
	}
	if c, err := config.Load(o.Root, j.ConfigFile); err == nil {
		return j.adopteesOf(o, c)
	}
	return j.adoptees(o)
}

func (j *journal) stopNew(ctx context.Context, o Options, members []adoptee) error {
	for _, m := range members {
		err := j.checkOldCertificates(m)
		if err == nil {
			err = m.checkOldToolCanRun(ctx, o, j.PeerPairs[m.Cluster])
		}
		if err == nil {
			err = j.checkOldStarter(ctx, o, m)
		}
		if err != nil {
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
	o.Log.Info("stopping the agent and its etcd, once the other members can spare this one")
	if err := j.pause(ctx, o, members, stoppingNew); err != nil {
		return err
	}
	if hasAgentUnit(o.Root) {
		if err := tellSystemd(ctx, o.Root, disableUnit, units.Agent); err != nil {
			return err
		}
	}
	if err := admin.Await(ctx, o.Timeout, func(context.Context) error { return checkAgentStopped(o.Root) }); err != nil {
		return fmt.Errorf("%w; stop it, then run this again", err)
	}
	for _, m := range members {
		r := m.runtime(o)
		if err := errors.Join(apply.Stop(ctx, r), r.Close()); err != nil {
			return err
		}
	}
	return admin.Await(ctx, o.Timeout, func(context.Context) error { return each(ctx, members, adoptee.checkStopped) })
}

func (a adoptee) checkOldToolCanRun(ctx context.Context, o Options, old peerPair) error {
	// The old settings may still say --initial-cluster-state=new.
	if err := checkLog(o.Root, a.DataDir); err != nil {
		return fmt.Errorf("%w, and the old tool could start a second cluster there; see 'etcdboot plan'", err)
	}
	v, err := a.view(ctx)
	if err != nil {
		return err
	}
	if v.version.Series() != a.Version.Series() {
		return fmt.Errorf("the member is on etcd %s now, and the old tool would start %s; first set etcd.version to %[2]s", v.version.Series(), a.Version.Series())
	}
	// The others may since have closed their ports to the old certificate.
	if old.Cert != "" && !etcd.RestrictsPeers(a.cluster.Etcd.Flags) && pki.ForCluster(a.root, a.cluster, nil).ShutsOut(old.Cert) {
		return fmt.Errorf("the members admit only peer certificates that cover %s, and %s does not; on every node set the cluster's pki.peer to {cert: %[2]s, key: %s}, "+
			"wait until the members have restarted, and run this again", etcd.PeerMark, old.Cert, old.Key)
	}
	return a.inTurn(ctx, o, nil)
}

func checkAgentStopped(root hostfs.Root) error {
	running, err := node.IsRunning(root)
	if running {
		return errors.New("the agent is running")
	}
	return err
}

func (j *journal) restore(ctx context.Context, o Options) error {
	if err := move(o.configPath, o.configPath+".reverted"); err != nil {
		return err
	}
	// With it, an agent started by mistake would take the member back.
	if err := remove(o.Root.Path(settings.LastGoodFile)); err != nil {
		return err
	}
	if err := errors.Join(j.dropKeys(o.Root), forgetClaims(o)); err != nil {
		return err
	}
	// A later adoption may choose another runtime.
	for _, p := range j.Places {
		if err := remove(o.Root.Path(datadir.PlacePath(p.Cluster))); err != nil {
			return err
		}
	}
	for _, p := range j.tuned() {
		if err := remove(o.Root.Path(tuningPath(p.Cluster))); err != nil {
			return err
		}
	}
	for _, p := range j.Places {
		if p.Ownership == nil {
			continue
		}
		if err := p.Ownership.restore(o.Root, p.DataDir); err != nil {
			return fmt.Errorf("give %s back to its owner: %w", p.DataDir, err)
		}
	}
	for _, manifest := range j.Manifests {
		if err := move(o.Root.Entry(asidePath(manifest)), o.Root.Entry(manifest)); err != nil {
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
	return tellSystemd(ctx, o.Root, startUnit, j.etcdUnits()...)
}

func (j *journal) etcdUnits() []string { return j.Units[:min(len(j.Units), len(j.Places))] }
