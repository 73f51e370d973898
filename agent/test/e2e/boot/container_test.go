package boot

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

// startContainer runs the OCI image in the background, and shows its log if the test fails.
func startContainer(t *testing.T, m *nspawn.Machine, options []string, args ...string) {
	t.Helper()
	m.Run(slices.Concat(podmanRun, []string{"--detach", "--replace", "--name=agent", "--network=host"}, options, []string{ociImage}, args)...)
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := m.Try("podman", "logs", "--tail=40", "agent")
			t.Logf("the container on %s:\n%s", m.Name, log)
		}
	})
}

func TestInAContainerTheAgentAcceptsTheHostsMountAndRendersBothClusters(t *testing.T) {
	t.Parallel()
	n := nspawn.NewNetwork(t)
	mounted, blank, ca := n.Disk(diskSize), n.Disk(diskSize), newCA(t)
	m := containerHost(t, n, "a", attach(mounted, dataDevice), attach(blank, "/dev/xvdu"), bindProgram(need.Etcd(t, kubeadmEtcd), "etcd"))
	m.Copy(ca, clientDir)
	m.Copy(ca, "/etc/etcdboot/pki")
	m.Write("/etc/etcdboot/config.yaml", configuration("none", m.Address)+fmt.Sprintf(`    etcd: {runtime: static-pod, version: %[1]s}
  - name: events
    members: [{name: a, address: %[2]s}]
    ports: {client: 4002, peer: 2382}
    volume: {device: /dev/xvdu, mountPoint: /mnt/etcd-events}
    etcd: {runtime: static-pod, version: %[1]s}
`, kubeadmEtcd, m.Address), 0o644)
	m.Run("sh", "-ec", `mkfs.ext4 -q "$0"; mkdir -p "$1"; mount "$0" "$1"; touch "$1/from-the-host"`, dataDevice, mountPoint)
	standInKubelet(m)
	m.Run("systemctl", "start", "pod@etcd", "pod@etcd-events")

	startContainer(t, m, []string{"--privileged", "--volume=/:/rootfs:rshared"}, "run", "--root=/rootfs")
	for manifest, dataDir := range map[string]string{"etcd.yaml": mountPoint + "/data", "etcd-events.yaml": "/mnt/etcd-events/data"} {
		if text := m.Await("--data-dir="+dataDir, "cat", "/etc/kubernetes/manifests/"+manifest); strings.Contains(text, "rootfs") {
			t.Errorf("%s holds one of the container's paths:\n%s", manifest, text)
		}
	}
	m.Run("test", "-e", mountPoint+"/from-the-host")
	// The image has no mkfs, so this also shows that the host's was used.
	expectContains(t, m.Run("findmnt", "--noheadings", "--output=FSTYPE", "/mnt/etcd-events"), "ext4")
	m.Await("events", "podman", "exec", "agent", "etcdboot", "status", "--root=/rootfs")
	writeKeys(t, m)

	m.Run("podman", "stop", "--time=60", "agent")
	expectKeys(t, m)
}

// statefulSetExample returns the example's StatefulSet and its configuration.
func statefulSetExample(t *testing.T) (set appsv1.StatefulSet, configuration string) {
	t.Helper()
	documents := strings.Split(read(t, nspawn.Checkout("images/kubernetes/statefulset.yaml")), "\n---\n")
	var configMap corev1.ConfigMap
	must(t, yaml.UnmarshalStrict([]byte(documents[0]), &configMap))
	must(t, yaml.UnmarshalStrict([]byte(documents[len(documents)-1]), &set))
	return set, configMap.Data["config.yaml"]
}

// A node's reboot empties only an emptyDir in memory. On disk, /run would keep a maintenance and its lock going.
func TestTheStatefulSetsRunDirectoryEndsWithTheBoot(t *testing.T) {
	set, _ := statefulSetExample(t)
	pod := set.Spec.Template.Spec
	if !slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool {
		return v.EmptyDir != nil && v.EmptyDir.Medium == corev1.StorageMediumMemory &&
			slices.ContainsFunc(pod.Containers[0].VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == v.Name && m.MountPath == "/run" })
	}) {
		t.Error("/run is no emptyDir in memory")
	}
}

// startPod gives podman what the kubelet would take from the pod's template. Only /pod/data outlives a pod.
func startPod(t *testing.T, m *nspawn.Machine, pod corev1.PodSpec) {
	t.Helper()
	container := pod.Containers[0]
	user := fmt.Sprintf("%d:%d", *pod.SecurityContext.RunAsUser, *pod.SecurityContext.RunAsGroup)
	options := []string{
		"--hostname=" + m.Name, "--uts=private", "--user=" + user, "--cap-drop=all", "--security-opt=no-new-privileges",
		"--read-only", "--read-only-tmpfs=false", "--no-hosts", "--volume=/etc/hosts:/etc/hosts:ro",
	}
	for _, volume := range pod.Volumes {
		if volume.EmptyDir != nil {
			m.Run("rm", "-rf", "/pod/"+volume.Name)
		}
	}
	for _, mount := range container.VolumeMounts {
		dir, access := "/pod/"+mount.Name, "ro"
		m.Run("install", "-d", "-m", "2775", "-g", fmt.Sprint(*pod.SecurityContext.FSGroup), dir)
		if !mount.ReadOnly {
			access = "rw"
		}
		options = append(options, fmt.Sprintf("--volume=%s:%s:%s", dir, mount.MountPath, access))
	}
	m.Run("chgrp", "-R", fmt.Sprint(*pod.SecurityContext.FSGroup), "/pod/ca")
	startContainer(t, m, options, container.Args...)
}

func TestTheImageRunsAsTheStatefulSetsPods(t *testing.T) {
	t.Parallel()
	set, configuration := statefulSetExample(t)
	pod := set.Spec.Template.Spec
	n, ca := nspawn.NewNetwork(t), newCA(t)
	var machines []*nspawn.Machine
	for i := range *set.Spec.Replicas {
		m := containerHost(t, n, fmt.Sprint(set.Name, "-", i))
		m.Copy(ca, clientDir)
		m.Write("/pod/config/config.yaml", configuration, 0o644)
		m.Write("/pod/ca/ca.crt", read(t, ca+"/ca.crt"), 0o440)
		m.Write("/pod/ca/ca.key", read(t, ca+"/ca.key"), 0o440)
		machines = append(machines, m)
	}
	publishNames := func() {
		var hosts string
		for _, m := range machines {
			hosts += fmt.Sprintf("%s %s.%s.%s.svc.cluster.local\n", m.Address, m.Name, set.Spec.ServiceName, set.Namespace)
		}
		for _, m := range machines {
			m.Write("/etc/hosts", hosts, 0o644)
		}
	}
	awaitReady := func(m *nspawn.Machine) {
		container := pod.Containers[0]
		m.Await("", "curl", "--silent", "--fail", fmt.Sprintf("http://%s:%d%s", m.Address, container.Ports[0].ContainerPort, container.ReadinessProbe.HTTPGet.Path))
	}

	t.Log("pods that start before their names resolve know who they are from their hostnames")
	for _, m := range machines {
		startPod(t, m, pod)
		m.Await(`"`+m.Name+`"`, "podman", "exec", "agent", "etcdboot", "plan", "--json")
	}
	publishNames()
	members := voters(t, machines[0], "etcd-0", "etcd-1", "etcd-2")
	writeKeys(t, machines[0])

	t.Log("a pod stops cleanly on SIGTERM, and is the same member at its next address")
	moved := machines[1]
	awaitReady(moved)
	moved.Run("podman", "stop", fmt.Sprint("--time=", *pod.TerminationGracePeriodSeconds), "agent")
	if code := moved.Run("podman", "inspect", "--format={{.State.ExitCode}}", "agent"); code != "0" {
		t.Errorf("the container exited with %s", code)
	}
	moved.Run("ip", "address", "flush", "dev", "eth0")
	moved.Address = "192.0.2.99"
	moved.Run("ip", "address", "add", moved.Address+"/24", "dev", "eth0")
	publishNames()
	startPod(t, moved, pod)
	awaitReady(moved)
	expectVoters(t, moved, members)
	expectKeys(t, moved)
}
