package boot

import (
	"fmt"
	"testing"
)

func TestKubeadmJoinsANodeToAManagedCluster(t *testing.T) {
	t.Parallel()
	machines := controlPlanes(t, 2, 1)
	api, joiner := machines[0], machines[1]
	founder := voters(t, api, "cp-1")
	writeKeys(t, api)
	handOver(t, api, "--allow-downtime")

	api.Await("ok", kubectl("get", "--raw=/readyz")...)
	// A joining node would take the founder's initial-cluster for its own.
	api.Run("sed", "-i", "/initial-cluster/d", "/root/kubeadm.yaml")
	api.Await("", "kubeadm", "init", "phase", "upload-config", "kubeadm", "--config=/root/kubeadm.yaml")
	registerNode(api, api.Name)
	api.Run("kubeadm", "init", "phase", "upload-config", "kubelet", "--config=/root/kubeadm.yaml")
	api.Run("kubeadm", "init", "phase", "bootstrap-token", "--config=/root/kubeadm.yaml")
	mirrorPod(t, api, etcdManifest)

	t.Log("kubeadm adds and promotes a member that the agent's 'members' lacks")
	joiner.Await("done", "cloud-init", "status")
	joiner.Write("/root/join.yaml", fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
controlPlane: {localAPIEndpoint: {advertiseAddress: %s}}
discovery: {file: {kubeConfigPath: /etc/kubernetes/super-admin.conf}}
nodeRegistration: {name: %s, criSocket: "unix:///run/none.sock"}
`, joiner.Address, joiner.Name), 0o644)
	expectContains(t, joiner.Run("kubeadm", "join", "phase", "etcd-join", "--config=/root/join.yaml"), "Announced new etcd member")
	members := voters(t, api, "cp-1", "cp-2")
	if members["cp-1"] != founder["cp-1"] {
		t.Errorf("the founder was %v, and the members are %v", founder, members)
	}
	api.Await("cp-2", "etcdboot", "status")

	t.Log("the agent takes that member over too")
	api.Write("/etc/etcdboot/config.d/members.yaml", fmt.Sprintf(
		"clusters: [{name: main, members: [{name: cp-1, address: %s}, {name: cp-2, address: %s}]}]\n", api.Address, joiner.Address), 0o644)
	api.Run("systemctl", "reload", "etcdboot")
	handOver(t, joiner, "--allow-downtime")
	api.Await("", "etcdboot", "status")
	expectVoters(t, joiner, members)
	expectKeys(t, joiner)
}
