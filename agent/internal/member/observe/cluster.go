package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/member/deps"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// ask makes the readings that go over the network.
func (r Reading) ask(ctx context.Context) (err error) {
	if r.Need.Reading == decide.ReadPeers {
		r.Seen.Answers = r.askMembers(ctx)
		return nil
	}
	v, s, timeout := r.View, r.Seen, decide.AskTimeout
	if r.Need.Reading == decide.ReadLocalMembers || r.Need.Reading == decide.ReadBadges || r.Need.Reading == decide.ReadLeader {
		timeout = decide.StartTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	clusterID := v.ClusterID()
	if named := clusterID; named.UnmarshalText([]byte(r.Need.Of)) == nil {
		clusterID = named
	}
	switch r.Need.Reading {
	case decide.ReadTombstones:
		s.Tombstones = map[record.ID][]string{}
		for _, q := range v.Quorums {
			var failure error
			s.Tombstones[q.ClusterID], failure = r.Etcd.Voters(q.ClusterID, v.Probes).Tombstones(ctx)
			err = cmp.Or(err, failure)
		}
	case decide.ReadLocalMembers:
		s.LocalMembers, err = r.localMembers(ctx)
	case decide.ReadBadges:
		s.Badges = Badges(ctx, r.Set, v, slices.DeleteFunc(slices.Clone(v.Peers), func(p decide.Peer) bool { return v.Messages[p.Name].Protocol == 0 }))
	case decide.ReadClusterVersion:
		q, _ := v.QuorumOf(clusterID)
		all := map[record.ID]etcd.Version{}
		maps.Copy(all, s.ClusterVersions)
		s.ClusterVersions, err = all, errors.New("no voter answers")
		for _, voter := range q.Voters() {
			if voter.Answers && err != nil {
				all[clusterID], err = r.versionAt(ctx, voter.PeerURL)
			}
		}
	case decide.ReadPeerPort:
		_, err = r.versionAt(ctx, r.Need.Of)
	case decide.ReadLeader:
		if i := slices.IndexFunc(v.Probes, func(p decide.Probe) bool {
			return p.ClusterID == clusterID && p.Leader == p.MemberID && p.Members != nil
		}); i >= 0 {
			s.Acknowledged, err = r.Etcd.Acknowledged(ctx, v.Config.Listen.HTTPAddress(v.Probes[i]), v.MemberID())
		}
	case decide.ReadLock:
		var held decide.Pause
		held, err = r.Etcd.Voters(clusterID, v.Probes).Holder(ctx)
		s.Holder, s.HeldFor = held.Member, held.Reason
	case decide.ReadAlarms:
		s.Alarms, err = r.Etcd.Voters(clusterID, v.Probes).Alarms(ctx)
	default:
		err = fmt.Errorf("this etcdboot cannot read %s", r.Need.Reading)
	}
	return err
}

func (r Reading) versionAt(ctx context.Context, peerURL string) (etcd.Version, error) {
	config, err := r.PKI.PeerTLS()
	if err != nil {
		return etcd.Version{}, err
	}
	return r.Etcd.ClusterVersion(ctx, peerURL, config)
}

// localMembers is the local etcd's own list, which it gives even before it serves clients.
func (r Reading) localMembers(ctx context.Context) ([]record.Member, error) {
	config, err := r.PKI.PeerTLS()
	if err != nil {
		return nil, err
	}
	_, port := etcd.SplitURL(r.View.Self.PeerURL)
	return r.Etcd.LocalMembers(ctx, "https://"+etcd.HostPort(r.View.Host.Dial(), port), config)
}

// Badges shakes hands with peers, to see whose certificate is a member's.
func Badges(ctx context.Context, d *deps.Set, v *decide.View, of []decide.Peer) decide.Badges {
	answers := make([]decide.Answer, len(of))
	var wg sync.WaitGroup
	for i, peer := range of {
		wg.Go(func() { answers[i] = d.PKI.Marked(ctx, d.Dial, Ports(d, v, peer)) })
	}
	wg.Wait()
	seen := decide.Badges{}
	for i, peer := range of {
		seen[peer.PeerURL] = answers[i]
	}
	return seen
}

// Ports are where a peer listens. A member keeps its client port until its roll.
func Ports(d *deps.Set, v *decide.View, peer decide.Peer) pki.Target {
	host, port := etcd.SplitURL(peer.PeerURL)
	t := pki.Target{Member: peer.Name, Client: etcd.HostPort(host, d.Cluster.Ports.Client), Peer: etcd.HostPort(host, port), Agent: d.AgentAt(host), AgentName: d.Agents.ServerName()}
	for _, probe := range v.Probes {
		if etcd.HostOf("//"+probe.Address) == host {
			t.Client = probe.Address
		}
	}
	return t
}

// Preload has members' databases read into memory, all at once. A failure only makes etcd slower, so it is ignored.
func Preload(ctx context.Context, d *deps.Set, v *decide.View, members ...record.Member) {
	var wg sync.WaitGroup
	for _, p := range v.Preloads(members...) {
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, p.Timeout)
			defer cancel()
			if p.Host == "" {
				_ = d.Dir.Preload(ctx)
			} else {
				_ = d.Agents.Preload(ctx, d.AgentAt(p.Host))
			}
		})
	}
	wg.Wait()
}

// hashRounds is how often a comparison is begun, if a compaction comes between two hashes.
const hashRounds = 3

// Hashes asks one voter at a time, so that the others go on applying writes.
func Hashes(ctx context.Context, d *deps.Set, v *decide.View, clusterID record.ID) []decide.Hash {
	voters, alone := v.VotersToHash(clusterID), len(v.AnsweringVoters(clusterID)) == 1
	if !alone {
		Preload(ctx, d, v, voters...)
	}
	hashes := make([]decide.Hash, len(voters))
	for round, again := 0, true; again && round < hashRounds; round++ {
		var first decide.Digest
		again = false
		for i, voter := range voters {
			h := decide.Hash{Failure: "its etcd does not answer"}
			if p, answers := v.Probe(voter.ID); answers && alone {
				h = decide.Hash{Reached: true, Alarm: p.Corrupt()}
			} else if answers {
				h = d.Etcd.Hash(ctx, p, first)
			}
			h.Member, first = voter, cmp.Or(first, h.Digest)
			hashes[i], again = h, again || h.Digest != decide.Digest{} && !h.Short && !h.Digest.SameSpan(first)
		}
	}
	return hashes
}
