package staticpod

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostsfile"
)

const (
	hostsVolume = "etc-hosts"
	// searchPause lies between two readings of /proc/locks, each of which holds up every file lock on the machine.
	searchPause = 10 * time.Second
)

// addHosts lets etcd see a peer's new address. The kubelet gives a pod that does not mount the file a copy, made once at its start.
func addHosts(pod *corev1.Pod) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: hostsVolume, VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: hostsfile.Path, Type: new(corev1.HostPathFile)},
	}})
	container := &pod.Spec.Containers[0]
	container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: hostsVolume, MountPath: hostsfile.Path, ReadOnly: true})
}

// hostsWatch finds out whether the pod still has the host's file. A mount keeps the old one when another is renamed over it.
type hostsWatch struct {
	mu sync.Mutex
	// descriptor is etcd's for its database, as /proc/PID/fd/N.
	descriptor string
	searched   time.Time
}

// staleNames are those that etcd resolves otherwise than the host. There are none where etcd's process cannot be seen.
func (w *hostsWatch) staleNames(root hostfs.Root, database string) []string {
	process := w.process(root, database)
	if process == "" {
		return nil
	}
	inPod, onHost := filepath.Join(process, "root", hostsfile.Path), root.Path(hostsfile.Path)
	if sameFile(inPod, onHost) {
		return nil
	}
	old, oldErr := os.ReadFile(inPod)
	now, nowErr := os.ReadFile(onHost)
	if oldErr != nil || nowErr != nil {
		return nil
	}
	return hostsfile.Differing(string(old), string(now))
}

// process returns the directory in /proc of the etcd that has the database open, or "".
func (w *hostsWatch) process(root hostfs.Root, database string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !sameFile(w.descriptor, database) {
		if w.descriptor = ""; time.Since(w.searched) < searchPause {
			return ""
		}
		if locked, _ := hostfs.IsLocked(database); locked {
			w.descriptor, w.searched = lockHolder(root.Path("/proc"), database), time.Now()
		}
	}
	if w.descriptor == "" {
		return ""
	}
	return filepath.Dir(filepath.Dir(w.descriptor))
}

// lockHolder returns the descriptor by which a process holds a file's exclusive lock, or "".
func lockHolder(proc, file string) string {
	info, err := os.Stat(file)
	if err != nil {
		return ""
	}
	inode := ":" + strconv.FormatUint(info.Sys().(*syscall.Stat_t).Ino, 10)
	locks, _ := os.ReadFile(filepath.Join(proc, "locks"))
	for line := range strings.Lines(string(locks)) {
		// "1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF". On Btrfs the device is not the one that stat gives.
		if f := strings.Fields(line); len(f) > 5 && f[3] == "WRITE" && strings.HasSuffix(f[5], inode) {
			descriptors, _ := filepath.Glob(filepath.Join(proc, f[4], "fd", "*"))
			if i := slices.IndexFunc(descriptors, func(d string) bool { return sameFile(d, file) }); i >= 0 {
				return descriptors[i]
			}
		}
	}
	return ""
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
