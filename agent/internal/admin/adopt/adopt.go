package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostsfile"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/units"
)

// Options are those of `etcdboot adopt`.
type Options struct {
	node.Options
	// From is one of Tools. A revert may leave it out.
	From Tool
	// Units run the old etcds, for Systemd. Without any, the usual names are tried.
	Units []string
	// Binary or Image replaces the etcd that the old tool ran.
	Binary, Image string
	// External leaves members and manifest to kubeadm.
	External bool
	// StopManager lets a running etcd-manager be stopped, together with the etcd that is its child.
	StopManager bool
	// AllowDowntime lets a member of a cluster of one or two be restarted.
	AllowDowntime bool
	DryRun        bool
	// Timeout bounds each wait for etcd to stop or to come back.
	Timeout time.Duration

	// configPath and dropIns are the files of the adoption, as this process opens them.
	configPath string
	dropIns    []string
}

// Result is what was done, or in a dry run would be.
type Result struct {
	// Configuration is the file's text; a revert has none.
	Configuration string
	Steps, Notes  []string
	// Next is what the operator does now.
	Next string
}

// Run adopts this node's members, or finishes a run that was interrupted.
// If a dry run is refused late, the result still holds the configuration.
func Run(ctx context.Context, o Options) (Result, error) { return withJournal(ctx, o, takeOver) }

func takeOver(ctx context.Context, o Options, j *journal) (result Result, err error) {
	switch {
	case j == nil:
		j, result.Notes, err = plan(ctx, o)
	case j.Phase == stoppingNew || j.Phase == restoring:
		err = errors.New("a revert was interrupted; finish it with 'etcdboot adopt --revert'")
	case j.From != o.From:
		err = fmt.Errorf("this node was adopted from %s; undo that with 'etcdboot adopt --revert'", j.From)
	case j.External && !o.External:
		err = errors.New("this node was adopted with --external; to hand etcd to the agent, first run 'etcdboot adopt --revert', which leaves etcd running")
	case !j.External && o.External:
		err = errors.New("the agent has taken etcd over on this node; to give it back to kubeadm, first run 'etcdboot adopt --revert'")
	}
	if err != nil {
		return Result{}, err
	}
	if j.Phase == adopted {
		if _, err := os.Stat(o.configPath); err != nil {
			return Result{}, fmt.Errorf("this node is adopted, but its configuration is not there (%w); put it back, or run 'etcdboot adopt --revert'", err)
		}
		return Result{Next: "This node is adopted already. Run 'etcdboot status'."}, j.checkStillAside(o)
	}
	result.Configuration, result.Steps = j.Configuration, j.steps(o)
	// A dry run stops nothing, so it needs no consent.
	if pid, _ := findProcess(o.Root, etcdManager); pid != 0 && j.Manager == etcdManager && o.DryRun && !o.StopManager {
		o.StopManager, result.Notes = true, append(result.Notes, "etcd-manager runs, and its etcd stops with it; pass --stop-manager to have both stopped")
	}
	members, err := j.adoptees(o)
	if err != nil {
		return result, err
	}
	if err := j.checkFirst(ctx, members); err != nil {
		return result, err
	}
	if j.Phase != configuring && !j.External {
		if err := j.stopOld(ctx, o, members); err != nil {
			return result, err
		}
	}
	if o.DryRun {
		return result, nil
	}

	// The file comes last: an agent that is waiting for it starts etcd at once.
	o.Log.Info("writing the agent's configuration")
	if err := j.enter(o.Root, configuring); err != nil {
		return result, err
	}
	for _, p := range j.tuned() {
		if err := write(o.Root.Path(tuningPath(p.Cluster)), tuningText(p.Tuning)); err != nil {
			return result, err
		}
	}
	if err := write(o.configPath, []byte(j.Configuration)); err != nil {
		return result, err
	}
	startsAgent := j.startsAgent(o)
	if startsAgent {
		if err := tellSystemd(ctx, o.Root, enableUnit, units.Agent); err != nil {
			return result, err
		}
	}
	if err := j.enter(o.Root, adopted); err != nil {
		return result, err
	}
	switch {
	case !startsAgent:
		result.Next = "Start 'etcdboot run' now, and wait until 'etcdboot status' is healthy before you adopt the next node."
	case j.External:
		result.Next = "The agent runs beside kubeadm's etcd. Check it with 'etcdboot status'."
	default:
		o.Log.Info("waiting for etcd to serve again")
		if err := admin.Await(ctx, o.Timeout, func(ctx context.Context) error { return each(ctx, members, adoptee.checkServes) }); err != nil {
			return result, fmt.Errorf("%w; see 'etcdboot plan', or go back with 'etcdboot adopt --revert'", err)
		}
		result.Next = "This node serves again. Adopt the next one, if any is left."
	}
	return result, nil
}

// plan reads the old layout, and changes nothing.
func plan(ctx context.Context, o Options) (j *journal, notes []string, err error) {
	if _, err := os.Lstat(o.configPath); !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("%s exists, and adopt never overwrites it; move it away, and put your own settings in config.d beside it", o.configPath)
	}
	l, err := findLayout(ctx, o)
	if err != nil {
		return nil, nil, err
	}
	j = &journal{From: o.From, Manager: l.manager, External: o.External, ConfigFile: o.ConfigFile, PeerPairs: map[string]peerPair{}}
	if !o.External {
		j.Manifests, j.Units, j.StoreKeys = l.manifests, l.units, l.storeKeys
	}
	var written config.Config
	var cloud admin.Cloud
	for _, m := range l.members {
		c, p, err := describe(ctx, o, m)
		if err != nil {
			return nil, nil, fmt.Errorf("cluster %s: %w", m.cluster, err)
		}
		written.Clusters, j.Places, cloud = append(written.Clusters, c), append(j.Places, p), cmp.Or(cloud, m.cloud)
		j.PeerPairs[m.cluster] = peerPair{m.flags["peer-cert-file"], m.flags["peer-key-file"]}
		for _, note := range m.notes {
			notes = append(notes, m.cluster+": "+note)
		}
	}
	// Not every cloud's machines show what they are.
	if cloud.Platform != o.Providers.Detect(o.Root, nil) {
		written.Platform = cloud.Platform
	}
	j.Configuration, err = admin.Render(fmt.Sprintf("Written by 'etcdboot adopt --from %s'. It is yours to edit.", o.From), cloud, written)
	return j, notes, err
}

// startsAgent is false for a file of another name, which the agent's unit would not read.
func (j *journal) startsAgent(o Options) bool {
	return hasAgentUnit(o.Root) && (j.ConfigFile == "" || j.ConfigFile == config.DefaultFile)
}

func (j *journal) steps(o Options) (steps []string) {
	if len(j.podNames()) > 0 {
		steps = append(steps, "copy the members' names from etcd-manager's pod to "+hostsfile.Path)
	}
	if j.StoreKeys {
		steps = append(steps, "copy the keys of the cloud and the backup store to "+keysFile+", for the agent's unit")
	}
	for _, manifest := range j.Manifests {
		steps = append(steps, fmt.Sprintf("move %s to %s", manifest, asidePath(manifest)))
	}
	for _, unit := range j.Units {
		steps = append(steps, fmt.Sprintf("stop %s, and keep it stopped with %s", unit, guardPath(unit)))
	}
	for _, p := range j.tuned() {
		steps = append(steps, fmt.Sprintf("keep %s in %s", strings.Join(p.Tuning, ", "), tuningPath(p.Cluster)))
	}
	steps = append(steps, "write "+o.configPath)
	if j.startsAgent(o) {
		steps = append(steps, "enable and start etcdboot.service")
	}
	return steps
}

func (j *journal) checkManager(o Options) error {
	pid, err := findProcess(o.Root, j.Manager)
	if err != nil || pid == 0 {
		return err
	}
	advice := "wait until it has finished"
	switch j.Manager {
	case etcdManager:
		// Once its manifest is aside, it is on its way out.
		if o.StopManager && len(j.Manifests) > 0 || j.Phase == stoppingOld {
			return nil
		}
		advice = "its etcd stops with it, so pass --stop-manager to have both stopped once the other members are seen to hold quorum"
		if len(j.Manifests) == 0 {
			advice = "it has no manifest in " + manifestDir + ", so wait for the kubelet to stop it"
		}
	case "protokube":
		advice = "run 'systemctl stop protokube', which leaves etcd running"
	default:
		if j.From == KubeAWS {
			advice = "run 'systemctl stop etcdadm-check.timer etcdadm-save.timer', and " + advice
		}
	}
	return fmt.Errorf("%s still runs on this node (process %d); %s", j.Manager, pid, advice)
}

// checkFirst refuses members that the agent could not run or look after, while nothing has been changed.
func (j *journal) checkFirst(ctx context.Context, members []adoptee) error {
	if j.Phase != "" {
		return nil
	}
	for _, m := range members {
		err := m.checkAccess(ctx)
		if err == nil && !j.External {
			err = m.checkData()
		}
		if err != nil {
			return fmt.Errorf("cluster %s: %w", m.Cluster, err)
		}
	}
	return nil
}

// stopOld proves the new etcd and checks quorum before it touches the old one.
func (j *journal) stopOld(ctx context.Context, o Options, members []adoptee) error {
	if err := j.checkManager(o); err != nil {
		return err
	}
	for _, m := range members {
		if err := m.inTurn(ctx, o, nil); err != nil {
			return err
		}
	}
	if len(j.Units) > 0 && !hasSystemd(o.Root) {
		if err := each(ctx, members, adoptee.checkStopped); err != nil {
			return fmt.Errorf("%w, and the host has no systemd to stop it; stop it yourself, then run this again", err)
		}
	}
	if err := j.tryStores(ctx, o, members); err != nil || o.DryRun {
		return err
	}
	for _, m := range members {
		o.Log.Info("giving the new etcd a trial run", "cluster", m.Cluster)
		if err := m.prove(ctx, o); err != nil {
			return fmt.Errorf("cluster %s: %w", m.Cluster, err)
		}
	}
	if err := j.proveClaim(ctx, o); err != nil {
		return err
	}
	o.Log.Info("making sure that the other members can spare this one")
	if err := j.pause(ctx, o, members, stoppingOld); err != nil {
		return err
	}
	if err := j.setAside(ctx, o); err != nil {
		return err
	}
	o.Log.Info("waiting for the old etcd to stop")
	err := admin.Await(ctx, o.Timeout, func(context.Context) error {
		if pid, err := findProcess(o.Root, j.Manager); err != nil || pid != 0 {
			return errors.Join(err, fmt.Errorf("%s still runs (process %d)", j.Manager, pid))
		}
		return each(ctx, members, adoptee.checkStopped)
	})
	if err != nil {
		return fmt.Errorf("%w; stop it and run this again, or go back with 'etcdboot adopt --revert'", err)
	}
	if j.Locked {
		if err := j.unlock(ctx, members); err != nil {
			o.Log.Warn("the agent releases the lock once this member votes", "error", err)
		}
	}
	return nil
}

func (j *journal) setAside(ctx context.Context, o Options) error {
	if err := errors.Join(j.keepPodNames(o.Root), j.keepKeys(o)); err != nil {
		return err
	}
	for _, manifest := range j.Manifests {
		if err := move(o.Root.Entry(manifest), o.Root.Entry(asidePath(manifest))); err != nil {
			return err
		}
	}
	for _, unit := range j.Units {
		if err := write(o.Root.Path(guardPath(unit)), guardText(j.From, unit)); err != nil {
			return err
		}
	}
	return tellSystemd(ctx, o.Root, stopUnit, j.Units...)
}

// checkStillAside notices that kops has put its manifests back, as it does at every boot.
func (j *journal) checkStillAside(o Options) error {
	for _, manifest := range j.Manifests {
		if j.From == Kops && exists(o.Root, manifest) {
			return fmt.Errorf("this node is adopted, but %s is back; remove it, and keep kops from writing it (docs/start/moving-from-kops.md)", manifest)
		}
	}
	return nil
}

// each stops at the first member that fails a check.
func each(ctx context.Context, members []adoptee, check func(adoptee, context.Context) error) error {
	for _, m := range members {
		if err := check(m, ctx); err != nil {
			return err
		}
	}
	return nil
}
