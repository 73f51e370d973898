package e2e

import (
	"net/netip"
	"os"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostsfile"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

func TestALeaderInAPodSendsItsSnapshotToAReplacementAtANewAddress(t *testing.T) {
	t.Parallel()
	// Only a snapshot needs the leader to dial: all else travels on the connections that the newcomer opens.
	k, before := upUnderKubelets(t, lab.Options{Members: 3, Hostnames: true,
		Config: "clusters: [{name: main, etcd: {runtime: static-pod, version: 3.7.4, flags: {snapshot-count: 5, snapshot-catchup-entries: 1}}}]"})
	c := k.c
	lost := c.Others(c.Leader())[0]
	lost.Reimage()
	lost.SetAddress(c.NewAddress())
	k.reboot(lost)

	records := map[string]netip.Addr{}
	for _, n := range c.Nodes {
		records[n.Name+".lab.test"] = netip.MustParseAddr(n.Address)
	}
	for _, n := range c.Nodes {
		must(t, os.Truncate(n.Path(hostsfile.Path), 0))
		_, err := hostsfile.Update(hostfs.Root(n.Path("/")), records)
		must(t, err)
	}
	starts := k.starts()
	lost.Start()
	k.settle(func() {})
	expectHealed(t, c, before, lost)
	if started := k.starts() - starts; started != 1 {
		t.Errorf("%d pods were started, want only the replacement's", started)
	}
}
