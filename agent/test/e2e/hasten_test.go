package e2e

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// The message is one of etcd's own, so each release is held against it.
func TestAnAgentBeginsAnElectionOnlyWhileNobodyLeads(t *testing.T) {
	t.Parallel()
	// Left to itself, etcd would hold no election for 50 s, and any member could win it.
	const noElections = "clusters: [{name: main, etcd: {flags: {election-timeout: 50000, initial-election-tick-advance: false}}}]"
	for _, release := range []string{"3.5.36", "3.6.17", "3.7.4"} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			c := lab.Up(t, lab.Options{Members: 3, Etcd: release, Loopback: true, Config: noElections})
			founded := c.WaitHealthy()
			expectFirstLeader := func() {
				t.Helper()
				lowest := slices.Min(slices.Collect(maps.Values(founded.IDs)))
				for _, n := range c.Nodes {
					if s := n.Status(); s.Leader != lowest || s.RaftTerm != etcd.FoundingTerm+1 {
						t.Fatalf("%s follows %x in term %d; want %x in the first", n.Name, s.Leader, s.RaftTerm, lowest)
					}
				}
			}
			expectFirstLeader()

			late := c.Others(c.Leader())[0]
			own, err := tls.LoadX509KeyPair(late.Path(pkiDir+"peer.crt"), late.Path(pkiDir+"peer.key"))
			if err != nil {
				t.Fatal(err)
			}
			version, err := etcd.ParseVersion(release)
			if err != nil {
				t.Fatal(err)
			}
			agent := client.NewClient(nil, func(ctx context.Context, address string) (net.Conn, error) { return c.Dial(ctx, "tcp", address) })
			c.Try("tell a follower to stand", func(ctx context.Context) error {
				return agent.Campaign(ctx, late.PeerURL(), &tls.Config{RootCAs: c.TLS.RootCAs, Certificates: []tls.Certificate{own}},
					record.Launch{ClusterID: record.ID(founded.ClusterID), MemberID: record.ID(founded.IDs[late.Name])}, etcd.FoundingTerm, version)
			})
			// raft takes this write after the message.
			c.WriteKeys(1, late)
			expectFirstLeader()

			c.PowerCut()
			const electionTimeout = 50 * time.Second
			began := time.Now()
			c.Start()
			if c.WaitHealthy(); late.Status().RaftTerm != etcd.FoundingTerm+2 || time.Since(began) >= electionTimeout {
				t.Errorf("after a restart of all the term is %d, and %s have passed", late.Status().RaftTerm, time.Since(began))
			}
		})
	}
}
