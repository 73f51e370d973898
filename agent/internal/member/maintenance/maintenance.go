// Package maintenance asks a node's agent whether the node may go down, for a command or for an updater. The agent decides.
package maintenance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const pollEvery = 50 * time.Millisecond

// Member is one of the node's, with the way to its agent.
type Member struct {
	*member.Member
	// Status is what the agent says now, and Nudge has it look again.
	Status func(context.Context) (decide.Status, error)
	Nudge  func(context.Context)
}

func (m Member) cluster() string { return m.Deps().Cluster.Name }

// Node is all members that go down together.
type Node struct {
	Members []Member
	// Log is told what is waited for.
	Log   *slog.Logger
	Asker decide.Asker
}

// Answer is an agent's last word on one cluster.
type Answer struct {
	Cluster string
	decide.Maintenance
}

func (a Answer) String() string {
	if a.Next == "" {
		return fmt.Sprintf("cluster %s: %s", a.Cluster, a.Reason)
	}
	return fmt.Sprintf("cluster %s: %s; %s", a.Cluster, a.Reason, a.Next)
}

// asking is one member's part in Begin.
type asking struct {
	Member
	before   decide.MaintenanceRequest
	token    record.Token
	withdraw func() error
	answer   decide.Maintenance
}

// Begin returns once the node may go down, and with stop once etcd has. If it fails, it leaves things as it found them.
func (n Node) Begin(ctx context.Context, stop bool) (answers []Answer, err error) {
	var all []*asking
	for _, m := range slices.SortedFunc(slices.Values(n.Members), func(a, b Member) int { return cmp.Compare(a.cluster(), b.cluster()) }) {
		before, err := m.Deps().Dir.Maintenance()
		if err = cmp.Or(err, decide.MayAskForMaintenance(m.cluster(), m.Deps().Config().External, before, stop, n.Asker)); err != nil {
			return nil, err
		}
		all = append(all, &asking{Member: m, before: before})
	}
	defer func() {
		for _, a := range all {
			err = errors.Join(err, a.ask(context.WithoutCancel(ctx), false))
		}
	}()
	if err := n.await(ctx, all, decide.ClustersToAsk, decide.Maintenance.MayGoDown); err != nil {
		return nil, err
	}
	if err := n.keep(ctx, all, stop); err != nil {
		for _, a := range all {
			err = errors.Join(err, a.Deps().Dir.EndMaintenance(a.before))
		}
		return nil, err
	}
	for _, a := range all {
		answers = append(answers, Answer{a.cluster(), a.answer})
	}
	return answers, nil
}

// keep makes the maintenance outlast this process.
func (n Node) keep(ctx context.Context, all []*asking, stop bool) error {
	for _, a := range all {
		if a.answer.Outage {
			n.Log.Warn("there will be an outage: cluster " + a.cluster() + " has fewer than three voters, so it takes no reads or writes while this member is down")
		}
		err := a.Deps().Dir.BeginMaintenance(n.Asker)
		if err == nil && stop {
			err = a.Deps().Dir.StopForMaintenance()
			a.Nudge(ctx)
		}
		if err != nil {
			return err
		}
	}
	if !stop {
		return nil
	}
	each := func([]decide.Maintenance) []bool { return slices.Repeat([]bool{true}, len(all)) }
	return n.await(ctx, all, each, func(m decide.Maintenance) bool { return m.State == decide.MaintenanceStopped })
}

func (n Node) await(ctx context.Context, all []*asking, toAsk func([]decide.Maintenance) []bool, done func(decide.Maintenance) bool) error {
	answers := make([]decide.Maintenance, len(all))
	return n.poll(ctx, func() (lacks, err error) {
		for i, a := range all {
			answers[i] = a.answer
		}
		for i, ask := range toAsk(answers) {
			a := all[i]
			if err := a.ask(ctx, ask); err != nil {
				return nil, err
			}
			// One that is not asked yet waits for another, whose reason is the one to tell.
			if a.hear(ctx); !done(a.answer) && (lacks == nil || a.answer.State == decide.MaintenanceBlocked) {
				lacks = errors.New(Answer{a.cluster(), a.answer}.String())
			}
		}
		return lacks, nil
	})
}

func (a *asking) ask(ctx context.Context, asks bool) (err error) {
	switch {
	case asks == (a.token != ""):
		return nil
	case asks:
		token := member.FreshToken()
		if a.withdraw, err = a.Deps().Dir.AskForMaintenance(ctx, token); err == nil {
			a.token = token
		}
	default:
		a.token, err = "", a.withdraw()
	}
	a.Nudge(ctx)
	return err
}

func (a *asking) hear(ctx context.Context) {
	status, err := a.Status(ctx)
	if a.answer = decide.MaintenanceAnswer(status, a.token, time.Now()); err != nil {
		a.answer = decide.Maintenance{Reason: err.Error()}
	}
}

// End gives the maintenance up, and returns once the members have released their locks.
func (n Node) End(ctx context.Context) error {
	return n.poll(ctx, func() (lacks, err error) {
		for _, m := range n.Members {
			left, failure := n.end(ctx, m)
			lacks, err = cmp.Or(lacks, left), cmp.Or(err, failure)
		}
		return lacks, err
	})
}

func (n Node) end(ctx context.Context, m Member) (left, err error) {
	// Read each time, since the volume may have come meanwhile.
	request, err := m.Deps().Dir.Maintenance()
	if err != nil {
		return nil, err
	}
	status, left := m.Status(ctx)
	ending := decide.EndMaintenance(request, n.Asker, cmp.Or(status.Member, "MEMBER"))
	if ending.Stays != request {
		if err := m.Deps().Dir.EndMaintenance(ending.Stays); err != nil {
			return nil, err
		}
		m.Nudge(ctx)
		// The agent has yet to see that.
		status = decide.Status{}
	}
	if left = cmp.Or(left, decide.MaintenanceLeft(status)); !ending.Releases || left == nil {
		return nil, ending.Refusal
	}
	return fmt.Errorf("cluster %s: %w", m.cluster(), left), nil
}

// poll repeats try until nothing lacks or it fails, and logs what lacks whenever that changes.
func (n Node) poll(ctx context.Context, try func() (lacks, err error)) error {
	said := ""
	for pause := pollEvery; ; pause = min(pause+pause/8, 10*pollEvery) {
		lacks, err := try()
		switch {
		case ctx.Err() != nil && said != "":
			// A try that was cut short shows nothing true.
			return errors.New("gave up waiting: " + said)
		case err != nil || lacks == nil:
			return err
		case lacks.Error() != said:
			said, pause = lacks.Error(), pollEvery
			n.Log.Info(said)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}
