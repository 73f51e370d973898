package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/peers"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// sight is one look at a member's cluster.
type sight struct {
	decide.AdoptionFacts
	voters client.Voters
	// unanswered says why members are silent.
	unanswered error
}

// look asks every member's etcd and agent, unless nothing hangs on their answers.
func (a adoptee) look(ctx context.Context, c *client.Client, evenIfStopped bool) (s sight, err error) {
	v, err := a.view(ctx)
	if err != nil {
		return s, err
	}
	s.Cluster, s.Self.Name, s.Running = a.Cluster, a.Member, v.running
	for _, m := range v.members {
		s.Known = append(s.Known, record.Member{ID: record.ID(m.ID), Name: m.Name, Learner: m.IsLearner})
	}
	if running, err := node.IsRunning(a.root); err != nil {
		return s, err
	} else if running {
		s.Claim = a.askAgent(ctx, a.ClientURL).Turn.Busy
	}
	if !s.TakesLock() || !s.Running && !evenIfStopped {
		return s, nil
	}
	probes, problems, messages := make([]decide.Probe, len(v.members)), make([]error, len(v.members)), make([]decide.Message, len(v.members))
	var group sync.WaitGroup
	for i, m := range v.members {
		url := remoteURL(m)
		if m.Name == a.Member {
			s.Self, url = s.Known[i], a.ClientURL
		}
		group.Go(func() { messages[i] = a.askAgent(ctx, url) })
		group.Go(func() {
			if probes[i], problems[i] = probe(ctx, c, url); problems[i] != nil {
				problems[i] = fmt.Errorf("%s: %w", text.Plain(m.Name), problems[i])
			}
		})
	}
	group.Wait()
	byName := map[string]decide.Message{}
	for i, m := range s.Known {
		byName[m.Name] = messages[i]
	}
	for _, q := range decide.QuorumsOf(probes) {
		if _, listed := q.Member(s.Self.ID); listed {
			s.Quorum, s.Turns = q, decide.TurnsOf(q, s.Self.ID, byName)
			s.voters = c.Voters(q.ClusterID, probes)
			var held decide.Pause
			held, err = s.voters.Holder(ctx)
			s.Holder, s.HeldFor = held.Member, held.Reason
		}
	}
	s.unanswered = errors.Join(problems...)
	return s, err
}

// askAgent returns the message of the agent on a URL's host, which is empty if none answers.
func (a adoptee) askAgent(ctx context.Context, url string) decide.Message {
	agents := peers.NewClient(a.Cluster, a.pki.PeerTLS, a.dial)
	defer agents.Close()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	message, _ := agents.Fetch(ctx, etcd.HostPort(etcd.HostOf(url), a.cluster.Ports.Agent))
	return message
}

// remoteURL skips the loopback URLs that some tools advertise too. A member that has never started has none.
func remoteURL(m *pb.Member) string {
	return cmp.Or(append(slices.DeleteFunc(slices.Clone(m.ClientURLs), func(url string) bool {
		return slices.Contains([]string{"127.0.0.1", "::1", "localhost"}, etcd.HostOf(url))
	}), m.ClientURLs...)...)
}

// inTurn waits while an agent has its turn, and then passes the gate's permission on, if the stop needs a lock.
func (a adoptee) inTurn(ctx context.Context, o Options, take func(client.Voters, decide.Lock) error) error {
	c := client.NewClient(a.pki.ClientTLS, a.dial)
	defer c.Close()
	return admin.Await(ctx, o.Timeout, func(context.Context) error {
		s, err := a.look(ctx, c, false)
		if err != nil {
			return backoff.Permanent(err)
		}
		switch lock, verdict := decide.MayAdopt(s.AdoptionFacts, o.AllowDowntime); {
		case verdict.State == decide.Queued:
			return errors.New(verdict.Reason + "; run this again when it is back")
		case verdict.Stops():
			err = errors.Join(fmt.Errorf("%s; %s", verdict.Reason, verdict.Next), s.unanswered)
		case lock.Reason != "" && take != nil:
			err = take(s.voters, lock)
		}
		return backoff.Permanent(err)
	})
}

// pause enters a phase once every member may stop, and holds the lock of its cluster.
// The journal tells of a lock before it is taken, so that a rerun or a revert ends it after a kill.
func (j *journal) pause(ctx context.Context, o Options, members []adoptee, next phase) error {
	before := j.Phase
	for _, m := range members {
		err := m.inTurn(ctx, o, func(voters client.Voters, lock decide.Lock) error {
			j.Locked = true
			if err := j.enter(o.Root, next); err != nil {
				return err
			}
			if err := voters.MarkAdoption(ctx, m.Member, o.Timeout+time.Minute); err != nil {
				return err
			}
			if err := voters.HandOver(ctx, lock.Member); err != nil {
				o.Log.Warn("leadership stays until etcd stops", "cluster", m.Cluster, "error", err)
			}
			_, err := voters.Pause(ctx, lock)
			return err
		})
		// Nothing has been told to stop, unless by an earlier run.
		if err != nil && j.Phase != before && j.unlock(context.WithoutCancel(ctx), members) == nil {
			return errors.Join(err, j.enter(o.Root, before))
		} else if err != nil {
			return err
		}
	}
	return j.enter(o.Root, next)
}

// unlock ends the locks in the members' names, but for one that their agent has claimed.
// Once a member has stopped, its silence keeps the gate shut.
func (j *journal) unlock(ctx context.Context, members []adoptee) (err error) {
	for _, m := range members {
		c := client.NewClient(m.pki.ClientTLS, m.dial)
		defer c.Close()
		err = errors.Join(err, admin.Await(ctx, 3*requestTimeout, func(ctx context.Context) error {
			s, err := m.look(ctx, c, true)
			if err == nil && s.TakesLock() {
				if err = s.voters.UnmarkAdoption(ctx, m.Member); s.Claim == "" {
					err = errors.Join(err, s.voters.Unlock(ctx, s.Self.ID))
				}
			}
			// Even with no lock of its own, a revert tries once: no agent is left to end that of a roll.
			if !j.Locked {
				return nil
			}
			return err
		}))
	}
	if j.Locked = err != nil; j.Locked {
		return fmt.Errorf("the lock %s may still be held: %w", decide.LockKey, err)
	}
	return nil
}
