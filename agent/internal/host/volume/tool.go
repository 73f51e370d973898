package volume

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

var errNoTool = errors.New("is not installed")

var systemDirs = []string{"/usr/sbin", "/sbin", "/usr/bin", "/bin"}

// packages says where each tool comes from.
var packages = map[string]string{
	"blkid": "util-linux", "mkfs.ext4": "e2fsprogs", "e2fsck": "e2fsprogs", "resize2fs": "e2fsprogs",
	"mkfs.xfs": "xfsprogs", "xfs_growfs": "xfsprogs",
}

// target is a tool's last argument, as this process and as the host see it.
type target struct{ local, host string }

func (d device) target() target { return target{d.node, d.hostPath} }

// result is how a tool ended.
type result struct {
	name           string
	code           int
	stdout, stderr string
}

// failure describes an exit code that the caller does not accept.
func (r result) failure() error {
	const limit = 500
	said := strings.Join(strings.Fields(r.stdout+" "+r.stderr), " ")
	if len(said) > limit {
		said = "..." + strings.ToValidUTF8(said[len(said)-limit:], "")
	}
	return fmt.Errorf("%s exited with %d: %s", r.name, r.code, said)
}

// runTool runs a filesystem tool. In a container that lacks it, it runs the host's, inside the root.
// The error is for a tool that did not run to its end.
func runTool(ctx context.Context, root hostfs.Root, name string, on target, args ...string) (r result, err error) {
	err = onHost(root, func() (err error) {
		r, err = runHere(ctx, root, name, on, args)
		return err
	})
	return r, err
}

func runHere(ctx context.Context, root hostfs.Root, name string, on target, args []string) (result, error) {
	var cmd *exec.Cmd
	if path, err := exec.LookPath(name); err == nil {
		cmd = exec.CommandContext(ctx, path, append(args, on.local)...)
	} else if path := lookUnder("/", name); path != "" {
		cmd = exec.CommandContext(ctx, path, append(args, on.local)...)
	} else if path := lookUnder(root, name); path != "" {
		cmd = exec.CommandContext(ctx, path, append(args, on.host)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: string(root)}
	} else {
		return result{}, fmt.Errorf("%s %w; install %s", name, errNoTool, packages[name])
	}
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.Dir = "/"
	cmd.Env = []string{"LC_ALL=C", "PATH=" + strings.Join(systemDirs, ":")}
	if err := cmd.Run(); err != nil && (cmd.ProcessState == nil || !cmd.ProcessState.Exited()) {
		return result{}, fmt.Errorf("run %s: %w", name, err)
	}
	return result{name, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}, nil
}

// mustRunTool is runTool for tools whose only good exit code is 0.
func mustRunTool(ctx context.Context, root hostfs.Root, name string, on target, args ...string) error {
	r, err := runTool(ctx, root, name, on, args...)
	if err == nil && r.code != 0 {
		return r.failure()
	}
	return err
}

func lookUnder(root hostfs.Root, name string) string {
	for _, dir := range systemDirs {
		if info, err := os.Stat(root.Path(dir, name)); err == nil && info.Mode().IsRegular() {
			return filepath.Join(dir, name)
		}
	}
	return ""
}
