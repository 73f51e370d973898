package observe

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// agentHeadStart is how long a peer's agent has to say that its etcd is not worth asking.
	agentHeadStart = 200 * time.Millisecond
	// retryPause lies between tries at an etcd that has only just been started.
	retryPause = 10 * time.Millisecond
)

// askMembers asks every configured or listed member's agent and etcd.
func (r Reading) askMembers(ctx context.Context) []decide.Answered {
	v := r.View
	targets := v.Targets(nil, v.Inquiry.Known)
	if v.Inquiry.Hurried {
		return r.askAll(ctx, targets, decide.StartTimeout)
	}
	answers := r.askAll(ctx, targets, decide.AskTimeout)
	return append(answers, r.askAll(ctx, v.Targets(targets, decide.ListedBy(answers)), decide.AskTimeout)...)
}

func (r Reading) askAll(ctx context.Context, targets []decide.Target, timeout time.Duration) []decide.Answered {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	v, answers := r.View, make([]decide.Answered, len(targets))
	var wg sync.WaitGroup
	for i, t := range targets {
		a, host := &answers[i], etcd.HostOf(t.PeerURL)
		if a.Target = t; t.Self {
			host = v.Host.Dial()
		}
		// A starting etcd keeps a caller waiting until there is quorum, which may take this very member.
		worthAsking, reported := make(chan bool, 1), make(chan string, 1)
		wg.Go(func() {
			if !t.Self || v.DryRun {
				a.Message, a.Silence = r.Agents.Fetch(ctx, r.AgentAt(host))
			}
			report := a.Message.Report
			if report != nil && etcd.HostOf(report.PeerURL) == host {
				reported <- report.PeerURL
			}
			worthAsking <- report == nil || report.Serving || report.Disk == decide.Unavailable || report.Running && v.DryRun
		})
		wg.Go(func() {
			select {
			case worth := <-worthAsking:
				if !worth {
					return
				}
			case <-time.After(agentHeadStart):
			}
			ctx, done := context.WithCancel(ctx)
			defer done()
			if t.Self && v.Inquiry.WatchStall {
				wg.Go(func() { a.Stalled = r.awaitStall(ctx); done() })
			}
			probe, err := r.probe(ctx, t, reported)
			if err != nil {
				r.Log.Debug("no etcd answers", "host", host, "error", err)
				return
			}
			a.Probe = &probe
		})
	}
	wg.Wait()
	return answers
}

func (r Reading) probe(ctx context.Context, t decide.Target, reported <-chan string) (decide.Probe, error) {
	if !t.Self {
		return r.probePeer(ctx, t, reported)
	}
	for {
		// Trying again here costs far less than the looks that would otherwise pass until etcd listens.
		probe, err := r.probeSelf(ctx)
		if err == nil || time.Now().After(r.View.Inquiry.RetryUntil) || !pause(ctx) {
			return probe, err
		}
	}
}

// probeSelf fails with what the likeliest address said.
func (r Reading) probeSelf(ctx context.Context) (_ decide.Probe, first error) {
	for _, address := range r.View.ClientAddresses() {
		probe, err := r.Etcd.Probe(ctx, address)
		if err == nil {
			return probe, nil
		}
		first = cmp.Or(first, err)
	}
	return decide.Probe{}, first
}

func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(retryPause):
		return true
	}
}

// probePeer tries the likeliest port, and if that fails or is slow, the one that the member itself names.
// reported may deliver the peer URL that its agent gives.
func (r Reading) probePeer(ctx context.Context, t decide.Target, reported <-chan string) (decide.Probe, error) {
	type answer struct {
		probe decide.Probe
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	host, peerURL := etcd.HostOf(t.PeerURL), cmp.Or(t.Listed.PeerURL, t.PeerURL)
	_, own := etcd.SplitURL("//" + r.View.ClientAddresses()[0])
	likeliest := cmp.Or(r.View.Inquiry.ClientPorts[host], own)
	answers, failed := make(chan answer, 2), make(chan struct{})
	go func() {
		probe, err := r.Etcd.Probe(ctx, etcd.HostPort(host, likeliest))
		if answers <- (answer{probe, err}); err != nil {
			close(failed)
		}
	}()
	named := func() (decide.Probe, error) {
		select {
		case <-ctx.Done():
			return decide.Probe{}, ctx.Err()
		case <-failed:
		case <-time.After(agentHeadStart):
		}
		if len(reported) > 0 {
			peerURL = <-reported
		}
		config, err := r.PKI.PeerTLS()
		if err != nil {
			return decide.Probe{}, err
		}
		// A peer port that hangs must not hold up a look at a member whose client port has already said no.
		asking, cancel := context.WithTimeout(ctx, decide.StartTimeout)
		defer cancel()
		port, err := r.Etcd.ClientPort(asking, peerURL, config)
		if err != nil || port == likeliest {
			return decide.Probe{}, cmp.Or(err, errors.New("it names no other port"))
		}
		return r.Etcd.Probe(ctx, etcd.HostPort(host, port))
	}
	go func() {
		probe, err := named()
		answers <- answer{probe, err}
	}()
	first := <-answers
	if first.err == nil {
		return first.probe, nil
	}
	second := <-answers
	return second.probe, second.err
}

// awaitStall reports whether the new learner stalls before ctx ends. etcd announces its name through the log,
// and serves once it has applied that entry. If it knows the name and has no such entry, it never will.
func (r Reading) awaitStall(ctx context.Context) bool {
	noEntry := func() bool { return r.Dir.SnapshotWithout(r.View.Spec.ClientURL) }
	named := func() bool {
		members, _ := r.localMembers(ctx)
		return slices.ContainsFunc(members, func(m record.Member) bool { return m.ID == r.View.MemberID() && m.Name != "" })
	}
	for pause(ctx) {
		// The first look spares a TLS handshake. The second counts, since the entry may have come meanwhile.
		if noEntry() && named() && noEntry() {
			return true
		}
	}
	return false
}
