// Package private runs an etcd that only its caller can reach. It has no port: it listens on Unix sockets in a directory.
package private

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/internal/program"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// etcd 3.4 wants a socket's name to look like host:port. The names are relative, because a socket's path may have only 107 bytes.
const clientSocket, peerSocket = "client:0", "peer:0"

// Slot is the only member that the data may list.
var Slot = record.Slot{Name: "private", PeerURL: "unix://" + peerSocket}

// ErrUnserved means that etcd ran, and exited by itself or refused to read the data.
var ErrUnserved = errors.New("etcd does not serve it")

// Resolve fills in the version of a binary, or of the built-in etcd.
func Resolve(ctx context.Context, root hostfs.Root, p etcd.Program) (_ etcd.Program, err error) {
	p.Version, err = (&program.Binaries{Root: root}).Resolve(ctx, p)
	return p, err
}

// Run starts an etcd on a data directory, at a path that this process opens, and calls use once it has answered a linearizable read.
// Only its owner may enter the directory. etcd gets none of the operator's flags, and ends when Run returns or this process does.
func Run(ctx context.Context, root hostfs.Root, p etcd.Program, dataDir string, use func(context.Context, pb.KVClient) error) error {
	dir, err := os.Open(dataDir)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	if err := dir.Chmod(0o700); err != nil {
		return err
	}
	cmd := program.Command(root, p, etcd.Args(flags())...)
	cmd.Dir = dataDir
	child, err := program.Start(cmd)
	if err != nil {
		return fmt.Errorf("start %s: %w", program.Name(p), err)
	}
	// It would inherit the agent's protection, where it should be the first to go. Neither matters enough to stop for.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", child.PID()), []byte("1000"), 0)
	_ = syscall.Setpriority(syscall.PRIO_PGRP, child.PID(), 10)

	running, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		<-child.Done()
		cancel()
	}()
	if err = serve(running, fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), clientSocket), use); err != nil {
		// A call fails a moment before the exit that caused it is seen.
		select {
		case <-child.Done():
			if err = fmt.Errorf("%w: %s", ErrUnserved, child.Outcome()); child.Killed() {
				err = errors.New("its etcd was killed; see 'dmesg' for a lack of memory")
			}
		case <-ctx.Done():
		case <-time.After(time.Second / 2):
		}
	}
	child.Signal(syscall.SIGKILL)
	<-child.Done()
	return err
}

func flags() []etcd.Flag {
	return []etcd.Flag{
		{Name: "name", Value: Slot.Name},
		{Name: "data-dir", Value: "."},
		// Without a WAL it exits, and does not pass for an empty cluster.
		{Name: "initial-cluster-state", Value: "existing"},
		{Name: "initial-cluster", Value: Slot.Name + "=" + Slot.PeerURL},
		{Name: "initial-advertise-peer-urls", Value: Slot.PeerURL},
		{Name: "listen-peer-urls", Value: Slot.PeerURL},
		{Name: "advertise-client-urls", Value: "unix://" + clientSocket},
		{Name: "listen-client-urls", Value: "unix://" + clientSocket},
		{Name: "enable-grpc-gateway", Value: "false"},
		// Replayed changes are not compacted, so they can exceed any quota.
		{Name: "quota-backend-bytes", Value: "-1"},
		// Its syncs would hold up those of a member on the same disk.
		{Name: "unsafe-no-fsync", Value: "true"},
		{Name: etcd.HeartbeatFlag, Value: "10"},
		{Name: etcd.ElectionFlag, Value: "100"},
	}
}

func serve(ctx context.Context, socket string, use func(context.Context, pb.KVClient) error) error {
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	conn, err := grpc.NewClient("passthrough:///private", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(dial), grpc.WithNoProxy(), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	for kv := pb.NewKVClient(conn); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		_, err := kv.Range(ctx, &pb.RangeRequest{Key: []byte{0}})
		if err == nil {
			return use(ctx, kv)
		} else if status.Code(err) != codes.Unavailable && ctx.Err() == nil {
			return fmt.Errorf("%w: %s", ErrUnserved, status.Convert(err).Message())
		}
		conn.ResetConnectBackoff()
	}
	return ctx.Err()
}
