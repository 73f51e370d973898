// Package task does the work that decide has run beside the loop. Each task is given values, and returns values.
package task

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/host/volume"
	"github.com/etcdboot/etcdboot/agent/internal/member/apply"
	"github.com/etcdboot/etcdboot/agent/internal/member/deps"
	"github.com/etcdboot/etcdboot/agent/internal/member/observe"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const defragTimeout = 15 * time.Minute

// work is a task that is being done.
type work struct {
	*deps.Set
	task   decide.Task
	view   *decide.View
	result *decide.Result
	report func(decide.Result)
}

// Do does one task.
func Do(ctx context.Context, d *deps.Set, v *decide.View, t decide.Task, report func(decide.Result)) (r decide.Result) {
	r.Err = work{d, t, v, &r, report}.do(ctx)
	return r
}

func (w work) do(ctx context.Context) (err error) {
	t, v, r := w.task, w.view, w.result
	voters := w.Etcd.Voters(v.ClusterID(), v.Probes)
	me, _ := v.Probe(v.MemberID())
	switch t.Kind {
	case decide.TendVolume:
		if c := w.Cluster; c.Volume != nil && v.External {
			return volume.Tend(ctx, w.Root, *c.Volume, c.DataDir, w.Log)
		} else if c.Volume != nil {
			return volume.Tend(ctx, w.Root, *c.Volume, "", w.Log)
		}
	case decide.Mirror:
		return w.mirror()
	case decide.SaveManagerState:
		return w.Dir.SaveManagerState(t.ManagerState)
	case decide.SaveTrace:
		return w.Dir.SaveTrace(t.Key)
	case decide.RenewCertificates:
		r.Renewal = apply.Renew(ctx, w.Set, v.Subject)
	case decide.NoteCAs:
		return w.PKI.Served(w.Cluster.StateDir())
	case decide.SetPeerPorts:
		w.Log.Info("decided whom the peer and agent ports admit", "membersOnly", t.PeersOnly)
		return w.PKI.SetPeersOnly(t.PeersOnly)
	case decide.Survey:
		var members []pki.Target
		for _, peer := range t.Members {
			members = append(members, observe.Ports(w.Set, v, peer))
		}
		w.PKI.Survey(ctx, w.Dial, members)
		r.Badges = observe.Badges(ctx, w.Set, v, t.Doubtful)
	case decide.InspectEtcd:
		if !t.Etcd.Exists() {
			if t.Etcd.Version, err = w.Runtime.Resolve(ctx, t.Etcd.Program); err != nil {
				return err
			}
		}
		r.Etcd, err = w.Binaries().Identify(t.Etcd)
	case decide.ProveProgram, decide.ProveSettings, decide.ProveRestart, decide.ProveRescue:
		if err = w.Runtime.Prove(ctx, t.Spec); err != nil || !t.Cache {
			return err
		}
		if r.Etcd, err = w.Binaries().Keep(t.Etcd, v.SpareRoom()); err != nil {
			return fmt.Errorf("cannot copy etcd %s to the data volume: %w", t.Etcd.Version, err)
		}
	case decide.CheckAuth:
		var enabled bool
		if enabled, err = voters.AuthEnabled(ctx); enabled {
			return decide.ErrAuthEnabled
		}
	case decide.CheckV2:
		var key string
		if key, err = datadir.V2Key(w.Root.Path(w.Cluster.DataDir)); key != "" {
			return fmt.Errorf("%w, such as %.80q", decide.ErrV2Data, key)
		}
	case decide.CacheEtcd:
		r.Etcd, err = w.Binaries().Keep(t.Etcd, v.SpareRoom())
	case decide.UnshareEtcd:
		return w.Binaries().Unshare(t.Etcd)
	case decide.HashData:
		r.Hashes = observe.Hashes(ctx, w.Set, v, t.ClusterID)
	case decide.AskAccess, decide.MeasureQuarantine, decide.SampleMetrics:
		r.Checkup, err = observe.Checkup(ctx, w.Set, v, t.Kind)
	case decide.Nudge:
		// Listing the alarms goes through the log, changes nothing, and works under any alarm.
		_, err = voters.Alarms(ctx)
	case decide.Campaign:
		w.hasten(ctx, w.campaign)
	case decide.Reelect:
		w.hasten(ctx, w.reelect)
	case decide.Heartbeat:
		w.hasten(ctx, w.heartbeat)
	case decide.ClearAlarms:
		for _, alarm := range t.Alarms {
			if err := voters.Disarm(ctx, alarm); err != nil {
				return fmt.Errorf("cannot clear the %s alarm: %w", alarm.Kind, err)
			}
			w.Log.Info("cleared an alarm", "alarm", alarm.Kind, "of", alarm.Member)
		}
	case decide.Recount:
		return w.Etcd.Recount(ctx, me.Address)
	case decide.Defragment:
		return w.defragment(ctx, me)
	case decide.ShipChanges:
		return w.ship(ctx, me)
	case decide.RunDrill:
		w.drill(ctx)
	case decide.TidyDrill:
		return w.tidyDrill()
	default:
		return w.backUp(ctx)
	}
	return err
}

func (w work) mirror() error {
	changed, err := w.Dir.SaveMachine(w.task.Machine)
	if w.task.Place.DataDir != "" {
		err = errors.Join(err, w.Dir.SavePlace(w.task.Place))
	}
	if changed {
		crashpoint.Pass("recording on the root disk")
	}
	return err
}

func (w work) defragment(ctx context.Context, me decide.Probe) error {
	ctx, cancel := context.WithTimeout(ctx, defragTimeout)
	defer cancel()
	voters := w.Etcd.Voters(me.ClusterID, w.view.Probes)
	w.result.PutOff = true
	observe.Preload(ctx, w.Set, w.view, record.Member{ID: me.MemberID})
	if err := voters.HandOver(ctx, me.MemberID); err != nil {
		return fmt.Errorf("hand over the leadership: %w", err)
	}
	release, err := voters.Pause(ctx, w.task.Lock)
	if err != nil {
		return err
	}
	defer release()
	began := time.Now()
	w.result.PutOff = false
	w.Log.Info("defragmenting", "size", text.Bytes(me.Size), "inUse", text.Bytes(me.SizeInUse))
	if err = w.Etcd.Defragment(ctx, me.Address); err == nil {
		w.Log.Info("defragmented", "took", time.Since(began).Round(time.Millisecond))
	}
	return err
}
