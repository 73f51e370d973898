package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/member/maintenance"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// BeginMaintenance returns once this node may go down, with what each of its members says.
func (r Requester) BeginMaintenance(ctx context.Context, members []*member.Member, stop bool) ([]maintenance.Answer, error) {
	ctx, cancel := withTimeout(ctx, r.Timeout)
	defer cancel()
	views := Observe(ctx, members)
	if err := denied(views...); err != nil {
		return nil, err
	}
	n, done, err := r.nodeOf(ctx, views, members)
	if err != nil {
		return nil, err
	}
	defer done()
	return n.Begin(ctx, stop)
}

// BeginForUpdater is BeginMaintenance for a program that nobody watches. It gives way to an operator, also to one who has stopped the agent.
func (r Requester) BeginForUpdater(ctx context.Context, members []*member.Member) error {
	if running, err := node.IsRunning(r.Root); !running {
		return cmp.Or(err, errors.New("the agent is not running; run 'systemctl start etcdboot'"))
	}
	n, done, err := r.nodeOf(ctx, Observe(ctx, members), members)
	if err != nil {
		return err
	}
	defer done()
	n.Asker = decide.Updater
	_, err = n.Begin(ctx, false)
	return err
}

// EndMaintenance ends that of the named member, or of this node's. It returns the members whose lock it had to delete for them.
func (r Requester) EndMaintenance(ctx context.Context, members []*member.Member, name string) (freed []string, err error) {
	ctx, cancel := withTimeout(ctx, r.Timeout)
	defer cancel()
	var own []*member.Member
	var ownViews []member.View
	for i, v := range Observe(ctx, members) {
		if name == "" || name == v.Self.Name {
			own, ownViews = append(own, members[i]), append(ownViews, v)
		}
		if id, err := free(ctx, v, name); err != nil {
			return freed, fmt.Errorf("cluster %s: %w", v.Cluster.Name, err)
		} else if id != 0 {
			freed = append(freed, fmt.Sprintf("member %s of cluster %s", id, v.Cluster.Name))
		}
	}
	if err := denied(ownViews...); err != nil {
		return freed, err
	}
	n, done, err := r.nodeOf(ctx, ownViews, own)
	if err != nil {
		return freed, err
	}
	defer done()
	if name != "" {
		n.Asker = decide.Overrider
	}
	return freed, n.End(ctx)
}

// denied is the error of a user who may not read a member's files. To that user the agent and the quorum seem absent.
func denied(views ...member.View) error {
	for _, v := range views {
		if v.Idle {
			continue
		}
		_, err := v.Dir.Maintenance()
		if cause, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(cause, fs.ErrPermission) {
			return cause
		}
	}
	return nil
}

// free deletes the lock of a member that no agent will release it for.
func free(ctx context.Context, v member.View, name string) (record.ID, error) {
	q, needed, err := decide.QuorumToFree(v.Facts, name)
	if err != nil {
		return 0, cmp.Or(denied(v), err)
	} else if !needed {
		return 0, nil
	}
	voters := v.Etcd.Voters(q.ClusterID, v.Probes)
	held, err := voters.Holder(ctx)
	if err != nil {
		return 0, fmt.Errorf("cannot read the lock %s: %w", decide.LockKey, err)
	}
	id, err := decide.LockToFree(v.Facts, q, held, name)
	if id == 0 || err != nil {
		return 0, err
	}
	return id, voters.Unlock(ctx, id)
}

// nodeOf leaves out the clusters of which this machine is no member. If no agent runs, this process stands in until done is called.
func (r Requester) nodeOf(ctx context.Context, views []member.View, members []*member.Member) (n maintenance.Node, done func(), err error) {
	n.Log = r.Log
	for i, v := range views {
		if v.Idle {
			continue
		}
		status := func(ctx context.Context) (decide.Status, error) {
			asked, cancel := context.WithTimeout(ctx, decide.AskTimeout)
			defer cancel()
			message, err := v.Agents.Fetch(asked, v.AgentAt(v.Host.Dial()))
			if err != nil {
				// The agent opens its port only once it knows its member and has certificates.
				v = members[i].Observe(ctx)
				err = errors.New("waiting for the agent, whose plan is: " + v.Plan.Reason)
			}
			return message.Status, err
		}
		n.Members = append(n.Members, maintenance.Member{Member: members[i], Status: status, Nudge: func(ctx context.Context) { v.WakeAgent(ctx) }})
	}
	if len(n.Members) == 0 {
		return n, func() {}, nil
	}
	if running, err := node.IsRunning(r.Root); running || err != nil {
		return n, func() {}, err
	}
	return n, r.standIn(ctx), nil
}
