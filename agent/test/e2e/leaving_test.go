package e2e

import (
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestAFoundedClusterGoesToPlainEtcdByTheBookAndEtcdbootIsUninstalled(t *testing.T) {
	c, before := upWithKeys(t, lab.Options{Members: 3, Systemd: true})
	s := unitSite{c, t}
	leave, uninstall := scriptsIn(t, "operate/leaving.md", "Back to plain etcd", 3), scriptsIn(t, "operate/leaving.md", "Uninstalling", 2)
	for _, n := range c.Nodes {
		n.Install(need.Etcd(t, "3.7.4"), lab.EtcdBinary)
		n.Install(need.Program(t, "etcdctl"), "/usr/bin/etcdctl")
		n.Shell("systemctl enable etcdboot")
		waitIdle(c, n)
	}
	for _, n := range c.Nodes {
		n.Shell(leave[0])
	}
	s.underLoad(before, func(n *lab.Node) {
		n.Shell(leave[1])
		n.Shell(leave[2])
		s.expectRunning(n, "etcd-main", agentsEtcd)
	})
	for _, n := range c.Nodes {
		n.Shell(uninstall[0])
		n.Shell(uninstall[1])
		// The drop-in is the lab's own.
		expectOutput(t, n, "find /etc /usr /var -name '*etcdboot*' -prune -print | grep -v etcdboot.service.d | sort", "/etc/etcdboot\n/var/lib/etcd/main/etcdboot")
	}
	c.PowerCut()
	for _, n := range c.Nodes {
		n.PowerOn()
	}
	expectHealed(t, c, before)

	a := c.Nodes[0]
	a.Shell("systemctl stop etcd-main; mv /var/lib/etcd/main/member /root; systemctl start --no-block etcd-main")
	c.Eventually("etcd exits without its data", func() error { return a.TryShell(`[ "$(systemctl show --value -p NRestarts etcd-main)" -gt 0 ]`) })
	expectOutput(t, a, "find /var/lib/etcd/main -name '*.wal'", "")
}
