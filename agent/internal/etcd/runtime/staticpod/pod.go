package staticpod

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

const (
	header = "# Written by etcdboot, which replaces any edit. Set etcd.flags in /etc/etcdboot/config.d/*.yaml instead.\n"

	// kubeadm finds etcd by these names, and by the labels component and tier.
	namespace            = "kube-system"
	containerName        = "etcd"
	dataVolume           = "etcd-data"
	certsVolume          = "etcd-certs"
	clientURLsAnnotation = "kubeadm.kubernetes.io/etcd.advertise-client-urls"

	nodeCriticalPriority int32 = 2000001000
)

// podName is also the component label. Only one cluster may be "etcd", or kubeadm would join new nodes to any of them.
func podName(c config.Cluster) string {
	if c.Name == "main" || path.Base(c.Etcd.Manifest) == "etcd.yaml" {
		return "etcd"
	}
	return "etcd-" + c.Name
}

func imageOf(p etcd.Program) string { return etcd.ImageFor(p.Image, p.Version) }

func renderPod(c config.Cluster, spec etcd.Spec) (corev1.Pod, error) {
	flags, err := spec.Flags()
	if err != nil {
		return corev1.Pod{}, err
	}
	container := corev1.Container{
		Name:            containerName,
		Image:           imageOf(spec.Program),
		ImagePullPolicy: corev1.PullIfNotPresent,
		Command:         []string{"etcd"},
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("100Mi"),
		}},
	}
	for _, f := range flags {
		// The kubelet would expand $(NAME).
		container.Command = append(container.Command, strings.ReplaceAll(f.Arg(), "$", "$$"))
	}
	for _, assignment := range spec.Environment() {
		name, value, _ := strings.Cut(assignment, "=")
		container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: value})
	}
	if err := addProbes(&container, spec); err != nil {
		return corev1.Pod{}, err
	}
	volumes, err := addMounts(&container, spec)
	if err != nil {
		return corev1.Pod{}, err
	}
	name := podName(c)
	pod := corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Namespace: namespace,
			Labels:      map[string]string{"component": name, "tier": "control-plane"},
			Annotations: map[string]string{clientURLsAnnotation: spec.ClientURL},
		},
		Spec: corev1.PodSpec{
			Containers:        []corev1.Container{container},
			Volumes:           volumes,
			HostNetwork:       true,
			PriorityClassName: "system-node-critical",
			Priority:          new(nodeCriticalPriority),
			// A leader whose peers are gone would try to hand over for longer, in vain.
			TerminationGracePeriodSeconds: new(int64(stopGrace.Seconds())),
			SecurityContext: &corev1.PodSecurityContext{
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		},
	}
	addHosts(&pod)
	err = addPermit(&pod, c.Name)
	return pod, err
}

// directoryVolume is one that the kubelet waits for, and never creates.
func directoryVolume(name, hostPath string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: hostPath, Type: new(corev1.HostPathDirectory)},
	}}
}

// addMounts mounts what etcd needs at its host paths. No volume is DirectoryOrCreate,
// which would turn an absent disk into an empty data directory on the root disk.
func addMounts(container *corev1.Container, spec etcd.Spec) (volumes []corev1.Volume, err error) {
	add := func(name, hostPath, mountPath string, readOnly bool) {
		volumes = append(volumes, directoryVolume(name, hostPath))
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: mountPath, ReadOnly: readOnly})
	}
	add(dataVolume, spec.DataDir, spec.DataDir, false)
	// etcd does not use this one. It makes the kubelet wait for the member's log, even where
	// the data directory is the mount point and so exists without the volume.
	add("etcd-wal-guard", path.Join(spec.DataDir, "member", "wal"), "/.etcdboot-wal-guard", true)

	// Directories, not files: a mounted file would stay the old one after a renewal renames a new one over it.
	mounted := []string{path.Clean(spec.DataDir)}
	for _, file := range spec.Files() {
		dir := path.Dir(file)
		if !path.IsAbs(dir) || dir == "/" {
			return nil, fmt.Errorf("%q cannot be mounted into etcd's pod; move it into a directory such as /etc/kubernetes/pki/etcd", file)
		}
		if slices.Contains(mounted, dir) {
			continue
		}
		name := certsVolume
		if len(mounted) > 1 {
			name += "-" + strconv.Itoa(len(mounted))
		}
		add(name, dir, dir, true)
		mounted = append(mounted, dir)
	}
	return volumes, nil
}

// addProbes adds no probe that can kill a learner or a member without quorum:
// only readiness depends on the cluster, and nothing acts on readiness.
func addProbes(container *corev1.Container, spec etcd.Spec) error {
	if spec.MetricsURL == "" {
		return nil
	}
	host, number := etcd.SplitURL(spec.MetricsURL)
	if number == 0 {
		return errors.New("etcd's metrics URL " + spec.MetricsURL + " has no port to probe")
	}
	port := intstr.FromInt32(int32(number))
	get := func(path string) corev1.ProbeHandler {
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Host: host, Port: port, Path: path, Scheme: corev1.URISchemeHTTP}}
	}
	alive, ready := get("/livez"), get("/readyz")
	if !hasLivez(spec.Program.Version) {
		alive, ready = corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Host: host, Port: port}}, get("/health")
	}
	// An hour to start is for a large database on a volume that is still loading from its snapshot.
	container.StartupProbe = &corev1.Probe{ProbeHandler: alive, TimeoutSeconds: 15, PeriodSeconds: 5, FailureThreshold: 720}
	container.LivenessProbe = &corev1.Probe{ProbeHandler: alive, TimeoutSeconds: 15, PeriodSeconds: 10, FailureThreshold: 8}
	container.ReadinessProbe = &corev1.Probe{ProbeHandler: ready, TimeoutSeconds: 15, PeriodSeconds: 1, FailureThreshold: 3}
	return nil
}

func hasLivez(v etcd.Version) bool {
	return v.Compare(etcd.Version{Major: 3, Minor: 5, Patch: 11}) >= 0 || v.Minor == 4 && v.Patch >= 29
}
