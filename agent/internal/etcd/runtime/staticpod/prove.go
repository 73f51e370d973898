package staticpod

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/internal/program"
)

const imageRunTimeout = 2 * time.Minute

// Resolve trusts the tag. An image with no version in its tag is taken to be the configured version.
func (r *podRuntime) Resolve(_ context.Context, p etcd.Program) (etcd.Version, error) {
	if v, ok := etcd.ImageVersion(p.Image); ok {
		return v, nil
	}
	if !p.Version.IsZero() {
		return p.Version, nil
	}
	return etcd.ImageRelease(p.Image, r.cluster.Etcd.Version)
}

// Prove does as much as the host allows, and logs what it could not do.
func (r *podRuntime) Prove(ctx context.Context, spec etcd.Spec) error {
	if _, err := r.Render(spec); err != nil {
		return err
	}
	image := imageOf(spec.Program)
	if v, ok := etcd.ImageVersion(image); ok && v.Series() != spec.Program.Version.Series() {
		return fmt.Errorf("the image %s is etcd %s, expected %s; correct etcd.version or etcd.image", image, v, spec.Program.Version)
	}
	if err := r.proveOnBuiltIn(ctx, spec); err != nil {
		return err
	}
	host := findContainerRuntime(r.root)
	if host == nil {
		r.log.Warn("the image was not pulled or run, because the host has no CRI socket; only flags and certificates were checked", "image", image)
		return nil
	}
	defer host.close()
	present, err := host.hasImage(ctx, image)
	if status.Code(err) == codes.Unimplemented {
		r.log.Warn("the image was not pulled or run, because the container runtime does not serve the CRI", "image", image, "socket", host.socket)
		return nil
	} else if err != nil {
		return fmt.Errorf("ask %s for the image %s: %w; check that the container runtime is running", host.socket, image, err)
	}
	if !present {
		r.log.Info("pulling the image", "image", image)
		if err := host.pull(ctx, image); err != nil {
			return fmt.Errorf("pull %s: %w; correct etcd.image or etcd.version, or if the registry needs the kubelet's credentials, run 'crictl pull %[1]s' with them", image, err)
		}
	}
	return r.proveImageRuns(ctx, host.socket, image, spec)
}

// proveOnBuiltIn tries the flags' values and the certificates on the built-in etcd, in its own spelling.
func (r *podRuntime) proveOnBuiltIn(ctx context.Context, spec etcd.Spec) error {
	builtIn := etcd.BuiltInVersion()
	if spec.Program.Version.Minor > builtIn.Minor {
		return nil // it may have flags that the built-in etcd has not heard of
	}
	flags := maps.Clone(spec.Program.Flags)
	maps.DeleteFunc(flags, func(name, _ string) bool { return etcd.RemovedFlag(name, builtIn) || name == "v2-deprecation" })
	spec.Program = etcd.Program{Version: builtIn, BuiltIn: true, Flags: flags}
	return r.binaries.Prove(ctx, spec)
}

// execFailure is how runc and crun say that the image's program cannot be started.
var execFailure = regexp.MustCompile(`exec format error|executable file .*not found|exec: "etcd"|exec .*etcd: no such file`)

// proveImageRuns has the image's own etcd parse its flags and print its version. It uses containerd's ctr,
// since the kubelet kills any container that it finds through the CRI and did not start itself.
func (r *podRuntime) proveImageRuns(ctx context.Context, socket, image string, spec etcd.Spec) error {
	ctr, err := exec.LookPath("ctr")
	if err != nil || !r.root.IsHost() || !strings.Contains(socket, "containerd") {
		r.log.Info("the image is present, but was not run: that needs containerd, and ctr on the host", "image", image)
		return nil
	}
	flags, err := spec.Flags()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, imageRunTimeout)
	defer cancel()
	// Without CPU shares it needs no cgroup controller.
	args := []string{"--address", socket, "--namespace", "k8s.io", "run", "--rm", "--cpu-shares=0", image, "etcdboot-trial-" + rand.Text(), "etcd"}
	raw, runErr := exec.CommandContext(ctx, ctr, slices.Concat(args, etcd.Args(flags), []string{"--version"})...).CombinedOutput()
	output := string(raw)
	if runErr != nil && strings.Contains(output, "ctr: ") && !execFailure.MatchString(output) {
		// ctr may need other options than the kubelet's runtime does. That says nothing about the image.
		r.log.Warn("the image is present, but ctr could not run it", "image", image, "error", program.Complaint(output))
		return nil
	}
	if runErr != nil {
		return fmt.Errorf("a trial run of %s failed: %s (%w); correct etcd.image or etcd.flags", image, program.Complaint(output), errors.Join(runErr, ctx.Err()))
	}
	v, err := program.ParseVersionOutput(output)
	if err != nil {
		return fmt.Errorf("a trial run of %s failed: %w; correct etcd.image", image, err)
	}
	if v.Series() != spec.Program.Version.Series() {
		return fmt.Errorf("the image %s holds etcd %s, expected %s; correct etcd.version or etcd.image", image, v, spec.Program.Version)
	}
	return nil
}
