package e2e

import (
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// The lab's clients verify certificates, so a member that is healthy at a new address has new ones too.

func TestMemberAtANewAddressKeepsItsID(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	b := c.Node("b")
	b.PowerCut()
	b.SetAddress(c.NewAddress())
	c.SetMembers(c.Nodes...)
	b.Start()
	expectHealed(t, c, before)
}

func TestVolumeMovedToANewMachineKeepsItsID(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Volumes: true})
	b := c.Node("b")
	b.ReplaceRootDisk()
	b.Start()
	expectHealed(t, c, before)
}

func TestEveryMemberAtANewAddressRecoversWithoutLoss(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 3})
	for _, n := range c.Nodes {
		waitIdle(c, n)
	}
	c.PowerCut()
	for _, n := range c.Nodes {
		n.SetAddress(c.NewAddress())
	}
	c.SetMembers(c.Nodes...)
	c.Start()
	c.WaitHealthy()
	c.CheckKeys()
}

func TestNamesThatResolveToNewAddressesKeepTheirMembers(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Hostnames: true})
	for _, moving := range [][]*lab.Node{{c.Node("b")}, c.Nodes} {
		for _, n := range moving {
			n.PowerCut()
			n.SetAddress(c.NewAddress())
		}
		c.SetMembers(c.Nodes...)
		c.Start()
		expectHealed(t, c, before)
	}
}

func TestNewHostnameIsTheSameMember(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	b := c.Node("b")
	b.PowerCut()
	// Even another member's name does not outweigh the disk.
	b.WriteFile("/etc/hostname", "c\n")
	b.Start()
	expectHealed(t, c, before)
}

func TestMemberFlagThatContradictsTheDiskIsRefused(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	b := c.Node("b")
	b.Stop()

	b.Flags = []string{"--member", "c"}
	b.WaitPlan("refuse", "--member")

	b.Flags = nil
	b.Start()
	expectHealed(t, c, before)
}
