package program

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/hostfs"
)

const proofTimeout = time.Minute

// Prove runs the spec's binary, flags and certificates as a throwaway cluster of one,
// in a scratch directory and on free loopback ports, until it reports that it serves.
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
	if err != nil {
		return fmt.Errorf("make room for a trial run of etcd: %w", err)
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	flags, err := trialFlags(UnderRoot(b.Root, spec), scratch)
	if err != nil {
		return err
	}
	if err := b.runUntilReady(ctx, spec.Program, flags); err != nil {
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
	return os.MkdirTemp(parent, prefix)
}

func trialFlags(spec etcd.Spec, scratch string) ([]etcd.Flag, error) {
	const anyPort = "https://127.0.0.1:0"
	spec.DataDir = scratch
	spec.PeerURL, spec.ListenPeerURLs = anyPort, []string{anyPort}
	spec.ClientURL, spec.ListenClientURLs = anyPort, []string{anyPort}
	spec.MetricsURL, spec.ForceNewCluster = "", false
	flags, err := spec.Flags()
	if err != nil {
		return nil, err
	}
	// Without these it founds a cluster, and keeps out of the member's log file.
	flags = slices.DeleteFunc(flags, func(f etcd.Flag) bool {
		return f.Name == "initial-cluster-state" || f.Name == "log-outputs" || f.Name == "enable-log-rotation"
	})
	// A cluster of one need not wait to elect itself. A bad pace is left for etcd to explain.
	if spec.Program.PaceIsValid() {
		flags = slices.DeleteFunc(flags, func(f etcd.Flag) bool { return f.Name == etcd.HeartbeatFlag || f.Name == etcd.ElectionFlag })
		flags = append(flags, etcd.Flag{Name: etcd.HeartbeatFlag, Value: "5"}, etcd.Flag{Name: etcd.ElectionFlag, Value: "25"})
	}
	return flags, nil
}

// runUntilReady listens as systemd would, for the READY=1 that etcd sends once it serves.
func (b *Binaries) runUntilReady(ctx context.Context, p etcd.Program, flags []etcd.Flag) error {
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

	var output Tail
	cmd := Command(b.Root, p, etcd.Args(flags)...)
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+address)
	cmd.Stdout, cmd.Stderr = &output, &output
	child, err := Start(cmd)
	if err != nil {
		return err
	}
	defer child.kill()
	select {
	case <-ready:
		return nil
	case <-child.Done():
		return fmt.Errorf("%s (%s)", Complaint(output.String()), child.Outcome())
	case <-time.After(proofTimeout):
		return fmt.Errorf("not ready after %s: %s", proofTimeout, Complaint(output.String()))
	case <-ctx.Done():
		return ctx.Err()
	}
}
