package e2e

import (
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostsfile"
	"github.com/etcdboot/etcdboot/agent/internal/record"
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

	t.Log("a file that is renamed over /etc/hosts does not reach the pod, and the agent says so until the pod restarts")
	c.Meanwhile = k.sync
	n := c.Others(lost)[0]
	n.WriteFile(hostsfile.Path, n.ReadFile(hostsfile.Path)+c.NewAddress()+" "+lost.Name+".lab.test\n")
	waitWarning(c, n, "an earlier /etc/hosts, which differs for "+lost.Name+".lab.test")
	k.pods[n].etcd.Signal(syscall.SIGTERM)
	k.pods[n].etcd.Wait()
	waitAgent(c, n, "it warns of nothing", func(s decide.Status) bool { return s.Phase == record.Voting && len(s.Warnings) == 0 })
}
