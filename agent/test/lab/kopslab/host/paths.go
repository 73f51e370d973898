// Package host is the system of a kopslab machine: process 1, a kubelet and a container runtime.
package host

import (
	"net/url"
	"path"
	"time"
)

// Paths on a machine.
const (
	// SharedDir is the lab's.
	SharedDir = "/shared"
	// Helper is the program that holds this package.
	Helper = SharedDir + "/kopslab"
	// ManifestDir holds the static pods.
	ManifestDir = "/etc/kubernetes/manifests"
	// SettingsFile holds Settings as JSON.
	SettingsFile = "/var/lib/kubelet/lab.json"
	// KubeletPIDFile names the kubelet, which stops its pods on SIGTERM and then removes the file.
	KubeletPIDFile = runDir + "/kubelet.pid"
	// LogDir holds POD.log for each pod, and kubelet.log.
	LogDir = "/var/log/pods"

	runDir = "/run/kubelet"
)

// Settings are the kubelet's.
type Settings struct {
	// Env is given to every container. It leads the AWS SDK to the fake.
	Env []string
	// Grace is for a pod that names none.
	Grace time.Duration
}

// ImageDir is the root of an image.
func ImageDir(image string) string { return path.Join(SharedDir, "images", url.QueryEscape(image)) }

// ShimPIDFile names the process that stops a pod's container on SIGTERM, and kills it on SIGQUIT.
func ShimPIDFile(pod string) string { return path.Join(runDir, pod, "shim.pid") }

// PIDFile names the first process of a pod's container, while that runs.
func PIDFile(pod string) string { return path.Join(runDir, pod, "pid") }

func containerFile(pod string) string { return path.Join(runDir, pod, "container.json") }

func podDir(pod string) string { return path.Join("/var/lib/kubelet/pods", pod) }
