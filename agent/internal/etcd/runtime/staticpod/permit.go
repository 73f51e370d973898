package staticpod

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// A permit is an empty directory that the pod mounts, and that the agent makes once it has checked the disk.
// The manifest outlasts a reboot and the permit does not, so in each boot the kubelet waits for the agent.
const (
	// permitDir is beside hostfs.RunDir, which systemd would remove with the agent if a drop-in made it a RuntimeDirectory.
	permitDir    = "/run/etcdboot-permits"
	permitVolume = "etcdboot-permit"
)

// addPermit names the permit after the pod, so that it never lets an earlier manifest start.
func addPermit(pod *corev1.Pod, cluster string) error {
	data, err := json.Marshal(pod)
	permit := path.Join(permitDir, cluster, fmt.Sprintf("%.8x", sha256.Sum256(data)))
	pod.Spec.Volumes = append(pod.Spec.Volumes, directoryVolume(permitVolume, permit))
	// The kubelet checks only the volumes that a container mounts.
	container := &pod.Spec.Containers[0]
	container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: permitVolume, MountPath: "/.etcdboot-permit", ReadOnly: true})
	return err
}

// permitOf returns the host path that a pod waits for, or "".
func permitOf(pod corev1.Pod) string {
	for _, volume := range pod.Spec.Volumes {
		if volume.Name == permitVolume && volume.HostPath != nil {
			return volume.HostPath.Path
		}
	}
	return ""
}

// grant makes this permit the cluster's only one.
func (r *podRuntime) grant(permit string) error {
	if err := hostfs.MkdirAll(r.root.Path(permit), 0o755); err != nil {
		return fmt.Errorf("let the kubelet start etcd: %w; check that /run can be written", err)
	}
	return r.revoke(permit)
}

// revoke removes the cluster's permits but one.
func (r *podRuntime) revoke(except string) error {
	dir := path.Join(permitDir, r.cluster.Name)
	entries, err := os.ReadDir(r.root.Path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if permit := path.Join(dir, entry.Name()); permit != except {
			err = errors.Join(err, hostfs.Remove(r.root.Path(permit)))
		}
	}
	return err
}
