package lab

import (
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// podScript gives a container an /etc of its own. The bind mount holds the file that was there at its start, as runc's does.
const podScript = `
hosts=$1; shift
mount -t tmpfs tmpfs /etc
echo 'nameserver 127.0.0.1' >/etc/resolv.conf
touch /etc/hosts
mount --bind "$hosts" /etc/hosts
exec "$@"
`

// SpawnPod is Spawn for the container of a host-network pod. As under the kubelet (makeMounts in kubelet_pods.go),
// it resolves names from a copy of the node's /etc/hosts, unless it mounts a volume at that very path.
func (n *Node) SpawnPod(pod corev1.Pod, program string, arguments ...string) *Process {
	c := n.cluster
	c.t.Helper()
	if n.network == nil {
		c.t.Fatal("a loopback cluster has no mounts of its own to give a pod")
	}
	const etcHosts = "/etc/hosts"
	hosts, mounts := "", pod.Spec.Containers[0].VolumeMounts
	if i := slices.IndexFunc(mounts, func(m corev1.VolumeMount) bool { return m.MountPath == etcHosts }); i >= 0 {
		volume := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mounts[i].Name })
		hosts = n.ownRoot() + pod.Spec.Volumes[volume].HostPath.Path
	} else {
		dir, err := os.MkdirTemp(n.dir, "pod-")
		c.must(err)
		hosts = dir + "/etc-hosts"
		c.must(os.WriteFile(hosts, []byte(n.ReadFile(etcHosts)), 0o644))
	}
	return n.Spawn("unshare", slices.Concat([]string{"--mount", "sh", "-ec", podScript, "pod", hosts, program}, arguments)...)
}
