package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// stallTimeout is how long etcd may send nothing before a snapshot is given up.
const stallTimeout = time.Minute

// Stream writes a verified plain snapshot of the member behind client to dst.
func Stream(ctx context.Context, client pb.MaintenanceClient, dst string) error {
	return StreamBeside(ctx, client, dst, room.Guard{})
}

// StreamBeside is Stream for a disk on which etcd goes on running.
func StreamBeside(ctx context.Context, client pb.MaintenanceClient, dst string, guard room.Guard) error {
	return writeVerified(dst, func(f *os.File) error {
		if _, _, err := receive(ctx, client, guard.Limit(f, filepath.Dir(dst), decide.Replaced), func(_, _ int64) {}); err != nil {
			return err
		}
		_, err := describe(f, Snapshot{})
		return err
	})
}

// receive copies etcd's snapshot stream to w, and succeeds only if it was whole.
func receive(ctx context.Context, client pb.MaintenanceClient, w io.Writer, progress func(done, total int64)) (size int64, sha256 string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallTimeout, func() { cancel(fmt.Errorf("etcd sent nothing for %s", stallTimeout)) })
	defer stall.Stop()

	stream, err := client.Snapshot(ctx, &pb.SnapshotRequest{})
	if err != nil {
		return 0, "", fmt.Errorf("ask etcd for a snapshot: %w", err)
	}
	check := newTrailerCheck()
	w = io.MultiWriter(check, w)
	for {
		stall.Reset(stallTimeout)
		message, err := stream.Recv()
		stall.Stop() // a slow store is not etcd's silence
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return 0, "", fmt.Errorf("the snapshot stream broke after %d bytes: %w", check.size, errors.Join(context.Cause(ctx), err))
		}
		if _, err := w.Write(message.Blob); err != nil {
			return 0, "", err
		}
		progress(check.size, check.size+int64(message.RemainingBytes))
	}
	if sha256, err = check.sum(); err != nil {
		return 0, "", fmt.Errorf("the snapshot that etcd sent is %w", err)
	}
	return check.size, sha256, nil
}
