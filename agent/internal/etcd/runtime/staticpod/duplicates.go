package staticpod

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// maxManifestSize is the most that the kubelet reads.
const maxManifestSize = 10 << 20

// manifestFile is what was read from a file beside the manifest, and when.
type manifestFile struct {
	size, modified int64
	duplicate      bool
}

// duplicateError names the other files from which the kubelet would run this member, or is nil.
// The kubelet reads every file whose name has no leading dot, so etcd.yaml.backup is live.
func (r *podRuntime) duplicateError() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	dir := path.Dir(r.cluster.Etcd.Manifest)
	entries, err := os.ReadDir(r.root.Path(dir))
	unread := unreadError(dir, err)
	var duplicates []string
	current := map[string]manifestFile{}
	for _, entry := range entries {
		hostPath := path.Join(dir, entry.Name())
		if strings.HasPrefix(entry.Name(), ".") || hostPath == path.Clean(r.cluster.Etcd.Manifest) {
			continue
		}
		info, err := os.Stat(r.root.Path(hostPath))
		if unread = cmp.Or(unread, unreadError(hostPath, err)); err != nil || !info.Mode().IsRegular() || info.Size() > maxManifestSize {
			continue
		}
		file, known := r.neighbours[hostPath]
		if !known || file.size != info.Size() || file.modified != info.ModTime().UnixNano() {
			pod, err := readPod(r.root.Path(hostPath))
			if err := unreadError(hostPath, err); err != nil {
				unread = cmp.Or(unread, err)
				continue
			}
			file = manifestFile{info.Size(), info.ModTime().UnixNano(), err == nil && r.isSameMember(pod)}
		}
		current[hostPath] = file
		if file.duplicate {
			duplicates = append(duplicates, hostPath)
		}
	}
	r.neighbours = current
	if len(duplicates) == 0 {
		return unread
	}
	return fmt.Errorf("the kubelet also runs this member's etcd from %q, expected only %s; move that out of %s, or start its name with a dot",
		duplicates, r.cluster.Etcd.Manifest, dir)
}

// unreadError is nil for what is absent or is no manifest, since the kubelet runs neither.
func unreadError(hostPath string, err error) error {
	if _, unread := errors.AsType[*fs.PathError](err); !unread || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return fmt.Errorf("cannot tell whether the kubelet also runs this member's etcd from %q: %w; make that readable, or move it away", hostPath, hostfs.Cause(err))
}

func (r *podRuntime) isSameMember(pod corev1.Pod) bool {
	if pod.Name == podName(r.cluster) && pod.Namespace == namespace {
		return true
	}
	dataDir := flagValue(pod, "data-dir")
	return dataDir != "" && path.Clean(dataDir) == path.Clean(r.cluster.DataDir)
}

func readPod(file string) (pod corev1.Pod, err error) {
	data, err := os.ReadFile(file)
	if err == nil {
		err = yaml.Unmarshal(data, &pod)
	}
	return pod, err
}

// flagValue returns the value of a --name=value in any of a pod's containers, or "".
func flagValue(pod corev1.Pod, name string) string {
	for _, container := range pod.Spec.Containers {
		for _, arg := range slices.Concat(container.Command, container.Args) {
			if value, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
				return value
			}
		}
	}
	return ""
}
