package program

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	proofTimeout = time.Minute
	// trialRoom is the WAL file that etcd preallocates before it serves, and a little more.
	trialRoom = 72 << 20
)

// Prove runs the spec's binary, flags and certificates as a throwaway cluster of one,
// in a scratch directory and on free loopback ports, and uses it as a peer and a client would.
// Only a real start finds everything: etcd checks some flags long after it has parsed them.
func (b *Binaries) Prove(ctx context.Context, spec etcd.Spec) error {
	version, err := b.Resolve(ctx, spec.Program)
	if err != nil {
		return err
	}
	if want := spec.Program.Version; want.IsZero() {
		spec.Program.Version = version
	} else if want.Series() != version.Series() {
		return fmt.Errorf("%s is etcd %s, expected %s; correct etcd.version or etcd.binary", Name(spec.Program), version, want)
	}
	scratch, err := newScratchDir(b.Root.Path(hostfs.StateDir, spec.Cluster))
	if errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("%w: %w", etcd.ErrNoTrialRoom, err)
	} else if err != nil {
		return fmt.Errorf("make a directory for a trial run of etcd: %w", err)
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	spec = UnderRoot(b.Root, spec)
	spec.DataDir, spec.MetricsURL, spec.ListenMetricsURLs, spec.ListenHTTPURLs, spec.ForceNewCluster = scratch, "", nil, nil, false
	for _, url := range []*string{&spec.PeerURL, &spec.ClientURL} {
		socket, port, err := reservePort()
		if err != nil {
			return fmt.Errorf("find a port for a trial run of etcd: %w", err)
		}
		defer func() { _ = unix.Close(socket) }()
		*url = fmt.Sprintf("https://127.0.0.1:%d", port)
	}
	spec.ListenPeerURLs, spec.ListenClientURLs = []string{spec.PeerURL}, []string{spec.ClientURL}
	flags, err := trialFlags(spec)
	if err != nil {
		return err
	}
	var disk unix.Statfs_t
	cramped := unix.Statfs(scratch, &disk) == nil && disk.Blocks > 0 && int64(disk.Bavail)*disk.Bsize < trialRoom
	if err := b.runTrial(ctx, spec, flags); err != nil && cramped {
		// Without the free size, which would make one fault read like many.
		return fmt.Errorf("%w, which needs %s free in %s: %w", etcd.ErrNoTrialRoom, text.Bytes(trialRoom), filepath.Join(hostfs.StateDir, spec.Cluster), err)
	} else if err != nil {
		return fmt.Errorf("a trial run of %s (%s) failed: %w; check etcd.flags and the certificates", Name(spec.Program), version, err)
	}
	return nil
}

// newScratchDir also clears away what a killed agent left.
func newScratchDir(parent string) (string, error) {
	const prefix = ".trial-"
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(parent)
	if err != nil {
		return "", err
	}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), prefix) && time.Since(info.ModTime()) > 2*proofTimeout {
			_ = os.RemoveAll(filepath.Join(parent, entry.Name()))
		}
	}
	dir, err := os.MkdirTemp(parent, prefix)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		// The name differs on every try, and would make one fault read like many.
		failed.Path = parent
	}
	return dir, err
}

// reservePort binds a loopback port without listening. etcd can then listen there, and the kernel gives it to nobody else.
func reservePort() (socket, port int, err error) {
	if socket, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return 0, 0, err
	}
	err = errors.Join(unix.Bind(socket, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	bound, nameErr := unix.Getsockname(socket)
	if err != nil || nameErr != nil {
		return 0, 0, errors.Join(err, nameErr, unix.Close(socket))
	}
	return socket, bound.(*unix.SockaddrInet4).Port, nil
}

func trialFlags(spec etcd.Spec) ([]etcd.Flag, error) {
	flags, err := spec.Flags()
	if err != nil {
		return nil, err
	}
	// Without these it founds a cluster, and keeps out of the member's log file.
	flags = slices.DeleteFunc(flags, func(f etcd.Flag) bool {
		return f.Name == "initial-cluster-state" || f.Name == "log-outputs" || f.Name == "enable-log-rotation"
	})
	// The peer calls from loopback, which its certificate need not name. Of two such flags the last counts.
	anyAddress, err := etcd.TranslateFlags(map[string]string{"peer-skip-client-san-verification": "true"}, spec.Program.Version)
	if err != nil {
		return nil, err
	}
	for name, value := range anyAddress {
		flags = append(flags, etcd.Flag{Name: name, Value: value})
	}
	// A cluster of one need not wait to elect itself. A bad pace is left for etcd to explain.
	if spec.Program.PaceIsValid() {
		flags = slices.DeleteFunc(flags, func(f etcd.Flag) bool { return f.Name == etcd.HeartbeatFlag || f.Name == etcd.ElectionFlag })
		flags = append(flags, etcd.Flag{Name: etcd.HeartbeatFlag, Value: "5"}, etcd.Flag{Name: etcd.ElectionFlag, Value: "25"})
	}
	return flags, nil
}

// runTrial listens as systemd would, for the READY=1 that etcd sends once it serves.
func (b *Binaries) runTrial(ctx context.Context, spec etcd.Spec, flags []etcd.Flag) error {
	address := "@etcdboot-trial-" + rand.Text()
	socket, err := net.ListenPacket("unixgram", address)
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close() }()
	ready := make(chan struct{})
	go func() {
		message := make([]byte, 256)
		for {
			n, _, err := socket.ReadFrom(message)
			if err != nil {
				return
			}
			if strings.Contains(string(message[:n]), "READY=1") {
				close(ready)
				return
			}
		}
	}()

	cmd := Command(b.Root, spec.Program, etcd.Args(flags)...)
	cmd.Env = append(append(cmd.Env, spec.Environment()...), "NOTIFY_SOCKET="+address)
	child, err := Start(cmd)
	if err != nil {
		return err
	}
	defer child.kill()
	select {
	case <-ready:
		ctx, cancel := context.WithTimeout(ctx, proofTimeout)
		defer cancel()
		return exercise(ctx, spec)
	case <-child.Done():
		return errors.New(child.Outcome())
	case <-time.After(proofTimeout):
		return fmt.Errorf("not ready after %s: %s", proofTimeout, Complaint(child.Output.String()))
	case <-ctx.Done():
		return ctx.Err()
	}
}
