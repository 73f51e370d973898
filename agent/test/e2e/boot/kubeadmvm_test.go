//go:build vm

package boot

import (
	"fmt"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestVMRunsKubeadmInitUpgradeAndJoin(t *testing.T) {
	need.Root(t)
	image := kubeadmImage(t)
	t.Run("external", func(t *testing.T) { besideKubeadm(t, image) })
	t.Run("managed", func(t *testing.T) { afterAdoption(t, image) })
}

func besideKubeadm(t *testing.T, image string) {
	network := cable(t)
	first := initControlPlane(t, image, network[0])
	founder := voters(t, first, "cp-1")

	t.Log("kubeadm upgrades etcd, and the agent goes on backing it up")
	first.upgrade("")
	first.upgradeKubelet()
	first.awaitEtcd(newRelease.etcd)
	expectVoters(t, first, founder)
	first.await("", "etcdboot", "snapshot", "save")

	second := joinControlPlane(first, image, network[1])
	expectPair(t, first, second, founder)
}

func afterAdoption(t *testing.T, image string) {
	network := cable(t)
	first := initControlPlane(t, image, network[0])
	founder := voters(t, first, "cp-1")
	first.adopt()

	t.Log("kubeadm upgrades all but etcd")
	manifest, process := first.sh("cat "+etcdManifest), first.sh("pgrep --exact etcd")
	first.upgrade("--etcd-upgrade=false")
	if first.sh("cat "+etcdManifest) != manifest || first.sh("pgrep --exact etcd") != process {
		t.Error("kubeadm's upgrade changed or restarted etcd")
	}
	first.upgradeKubelet()

	t.Log("the agent upgrades etcd to what the new kubeadm gives a joining node")
	for _, version := range []string{patchedEtcd, newRelease.etcd} {
		first.write("/etc/etcdboot/config.d/version.yaml", fmt.Sprintf("clusters: [{name: main, etcd: {version: %s}}]\n", version))
		first.step("systemctl reload etcdboot")
		first.awaitEtcd(version)
	}

	t.Log("kubeadm adds a member to the agent's cluster, and the agent adopts that too")
	second := joinControlPlane(first, image, network[1])
	members := voters(t, first, "cp-1", "cp-2")
	first.write("/etc/etcdboot/config.d/members.yaml", fmt.Sprintf(
		"clusters: [{name: main, members: [{name: cp-1, address: %s}, {name: cp-2, address: %s}]}]\n", first.address, second.address))
	first.step("systemctl reload etcdboot")
	second.adopt()
	expectVoters(t, second, members)
	expectPair(t, first, second, founder)
}

// expectPair checks both members, their agents and their API servers.
func expectPair(t *testing.T, first, second controlPlane, founder map[string]string) {
	t.Helper()
	if members := voters(t, second, "cp-1", "cp-2"); members["cp-1"] != founder["cp-1"] {
		t.Errorf("the founder was %v, and the members are %v", founder, members)
	}
	for _, c := range []controlPlane{first, second} {
		expectKeys(t, c)
		c.sh("test -d " + mountPoint + "/data/member/wal; mountpoint " + mountPoint)
		c.await("", "etcdboot", "status")
		c.await("v"+newRelease.kubernetes, c.kubectl("get", "--raw=/version")...)
		c.await("from-before", c.kubectl("get", "configmaps")...)
		c.await(roleMark, "cat", "/var/lib/etcdboot/kubernetes-node.json")
	}
}
