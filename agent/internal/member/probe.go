package member

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// knockPause lies between tries at an etcd that has only just been started.
const knockPause = 10 * time.Millisecond

// clientPort is where the local etcd serves, which is the configured port only once a roll has taken it there.
func (v View) clientPort() uint16 {
	if v.choice.last == nil {
		return v.Cluster.Ports.Client
	}
	_, port := etcd.SplitURL(v.choice.last.ClientURL)
	return port
}

func (v View) clientAddress() string { return hostPort(v.clientHost(), v.clientPort()) }

func (m *Member) probeOwn(ctx context.Context, v *View) (decide.Probe, error) {
	probe, err := m.Etcd.Probe(ctx, v.clientAddress())
	// Knocking costs far less than the turns that would otherwise pass until etcd listens.
	for err != nil && time.Since(m.started) < eagerPause && sleep(ctx, knockPause) == nil {
		probe, err = m.Etcd.Probe(ctx, v.clientAddress())
	}
	return probe, err
}

// probePeer tries the likeliest port, and if that fails or is slow, the one that the member itself names.
// reported may deliver the peer URL that its agent gives.
func (m *Member) probePeer(ctx context.Context, v *View, t *target, reported <-chan string) (decide.Probe, error) {
	type answer struct {
		probe decide.Probe
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	etcds, pki, host := m.Etcd, m.PKI, hostOf(t.peerURL)
	likeliest, peerURL := cmp.Or(m.programs.clientPorts[host], v.clientPort()), cmp.Or(t.listed.PeerURL, t.peerURL)
	answers, failed := make(chan answer, 2), make(chan struct{})
	go func() {
		probe, err := etcds.Probe(ctx, hostPort(host, likeliest))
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
		config, err := pki.PeerTLS()
		if err != nil {
			return decide.Probe{}, err
		}
		// A peer port that hangs must not hold up a look at a member whose client port has already said no.
		asking, cancel := context.WithTimeout(ctx, startPatience)
		defer cancel()
		port, err := etcds.ClientPort(asking, peerURL, config)
		if err != nil || port == likeliest {
			return decide.Probe{}, err
		}
		return etcds.Probe(ctx, hostPort(host, port))
	}
	go func() {
		probe, err := named()
		answers <- answer{probe, err}
	}()
	var failures []error
	for range cap(answers) {
		a := <-answers
		if a.err == nil && a.probe.Address != "" {
			return a.probe, nil
		}
		failures = append(failures, a.err)
	}
	return decide.Probe{}, errors.Join(failures...)
}
