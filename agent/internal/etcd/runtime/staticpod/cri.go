package staticpod

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const (
	containerdSocket = "/run/containerd/containerd.sock"
	criTimeout       = 30 * time.Second
	pullTimeout      = 5 * time.Minute
)

// criSockets are the ones that kubeadm looks for, after that of k3s and RKE2. Docker has a containerd
// that does not serve the CRI, so containerd's comes last.
var criSockets = []string{"/run/k3s/containerd/containerd.sock", "/run/crio/crio.sock", "/run/cri-dockerd.sock", containerdSocket}

// containerRuntime is the host's container runtime, seen through the interface that the kubelet uses.
type containerRuntime struct {
	// socket is a host path.
	socket string
	conn   *grpc.ClientConn
}

// findContainerRuntime returns nil if the host has no CRI socket. The caller closes the result.
func findContainerRuntime(root hostfs.Root) *containerRuntime {
	for _, socket := range criSockets {
		if info, err := os.Stat(root.Path(socket)); err != nil || info.Mode()&fs.ModeSocket == 0 {
			continue
		}
		if conn, err := grpc.NewClient("unix:"+root.Path(socket), grpc.WithTransportCredentials(insecure.NewCredentials())); err == nil {
			return &containerRuntime{socket, conn}
		}
	}
	return nil
}

func (c *containerRuntime) close() { _ = c.conn.Close() }

func (c *containerRuntime) hasImage(ctx context.Context, image string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, criTimeout)
	defer cancel()
	status, err := cri.NewImageServiceClient(c.conn).ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: image}})
	return status.GetImage() != nil, err
}

func (c *containerRuntime) pull(ctx context.Context, image string) error {
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	_, err := cri.NewImageServiceClient(c.conn).PullImage(ctx, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: image}})
	return err
}

// sandboxes returns the IDs of the live sandboxes of a static pod, in which the kubelet could start a container.
func (c *containerRuntime) sandboxes(ctx context.Context, pod string) (ids []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, criTimeout)
	defer cancel()
	list, err := cri.NewRuntimeServiceClient(c.conn).ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{
		State:         &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY},
		LabelSelector: map[string]string{"component": pod, "io.kubernetes.pod.namespace": namespace},
	}})
	for _, sandbox := range list.GetItems() {
		if sandbox.GetAnnotations()["kubernetes.io/config.source"] == "file" {
			ids = append(ids, sandbox.GetId())
		}
	}
	return ids, err
}

// stopSandbox kills a sandbox's containers.
func (c *containerRuntime) stopSandbox(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, criTimeout)
	defer cancel()
	if _, err := cri.NewRuntimeServiceClient(c.conn).StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: id}); err != nil {
		return fmt.Errorf("stop etcd's pod through %s: %w; run 'crictl stopp %s'", c.socket, err, id)
	}
	return nil
}
