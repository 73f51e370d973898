package backup

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// ErrOvertaken means that the stream cannot go on without a gap.
var ErrOvertaken = errors.New("the change stream has fallen too far behind, and goes on from a fresh snapshot")

// watcher turns a watch on all keys into whole revisions. It reads the gRPC stream itself:
// etcd's client buffers without limit, where this must push back on etcd when the store is slow.
type watcher struct {
	*shipper
	// revision is the one that pending holds the fields of, and sum their digest.
	revision int64
	pending  []byte
	sum      digest
	// done is the last whole revision, and after the last that the store had at the start.
	done, after int64
	// counted is the revision since which the rate of changes is measured.
	counted int64
	since   time.Time
	scratch []byte
}

// watch begins with the last revision that the store has, whose digest ties the new segment to it.
func (s *shipper) watch(ctx context.Context, after int64) error {
	w := &watcher{shipper: s, after: after, revision: after, done: after - 1, counted: after, since: time.Now()}
	for {
		pause, err := w.receive(ctx)
		if err != nil {
			return fmt.Errorf("watch etcd: %w", err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// receive is one watch, which ends when a pause pays. Each has a stream of its own,
// because etcd keeps what it has not sent of a cancelled watch until its stream ends.
func (w *watcher) receive(ctx context.Context) (pause time.Duration, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := pb.NewWatchClient(w.conn).Watch(clientv3.WithRequireLeader(ctx))
	if err == nil {
		all := &pb.WatchCreateRequest{Key: []byte{0}, RangeEnd: []byte{0}, StartRevision: w.revision, Fragment: true}
		err = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: all}})
	}
	for err == nil && pause == 0 {
		var r *pb.WatchResponse
		if r, err = stream.Recv(); err != nil {
			break
		}
		if err = w.take(ctx, r); len(r.Events) == 0 || r.Fragment || w.done < r.GetHeader().GetRevision() {
			continue
		}
		var measured bool
		if pause, measured = decide.WatchPause(w.done-w.counted, time.Since(w.since)); measured {
			w.counted, w.since = w.done, time.Now()
		}
	}
	return pause, err
}

func (w *watcher) take(ctx context.Context, r *pb.WatchResponse) (err error) {
	switch {
	case r.CompactRevision > 0:
		return fmt.Errorf("%w: etcd has compacted up to revision %d", ErrOvertaken, r.CompactRevision)
	case r.Canceled:
		return errors.New(r.CancelReason)
	case r.GetHeader().GetClusterId() != w.clusterID:
		return fmt.Errorf("it answers as cluster %x", r.GetHeader().GetClusterId())
	}
	current, now := r.GetHeader().GetRevision(), w.now()
	for _, event := range r.Events {
		if revision := event.GetKv().GetModRevision(); revision != w.revision {
			if err := w.finish(ctx, current, now); err != nil {
				return err
			} else if revision != w.revision {
				return fmt.Errorf("%w: etcd sent revision %d after %d", ErrOvertaken, revision, w.done)
			}
		}
		if err := w.add(ctx, event); err != nil {
			return err
		}
	}
	// Only a fragment ends in the middle of a revision.
	if len(r.Events) > 0 && !r.Fragment {
		err = w.finish(ctx, current, now)
	}
	if err == nil && decide.TooFarBehind(w.revision, current) {
		err = fmt.Errorf("%w: it is %d revisions behind", ErrOvertaken, current-w.done)
	}
	return err
}

func (w *watcher) add(ctx context.Context, event *mvccpb.Event) error {
	kv, field := event.Kv, putField
	if event.Type == mvccpb.Event_DELETE {
		// A tombstone's row holds only the key.
		kv, field = &mvccpb.KeyValue{Key: kv.Key}, deleteField
	} else if kv.Lease != 0 && w.revision > w.after {
		if err := w.addLease(ctx, kv.Lease); err != nil {
			return err
		}
	}
	err := w.addMessage(field, kv)
	w.sum = w.sum.with(w.scratch)
	return err
}

// addLease asks for the TTL, since a grant makes no event. Once for each segment is enough:
// a lease that was granted before the snapshot is in the snapshot, and any other is first used after it.
func (w *watcher) addLease(ctx context.Context, id int64) error {
	if w.knowsLease(id) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	lease, err := pb.NewLeaseClient(w.conn).LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: id})
	if err != nil {
		return fmt.Errorf("ask for the TTL of lease %x: %w", id, err)
	}
	return w.addMessage(leaseField, &leasepb.Lease{ID: id, TTL: lease.GrantedTTL})
}

func (w *watcher) addMessage(field protowire.Number, m proto.Message) (err error) {
	w.scratch, err = proto.MarshalOptions{}.MarshalAppend(w.scratch[:0], m)
	w.pending = appendField(w.pending, field, w.scratch)
	return err
}

// finish hands the pending revision on, and waits for the next.
func (w *watcher) finish(ctx context.Context, current int64, now time.Time) (err error) {
	switch {
	case w.revision == w.after:
		// A compaction at this very revision has taken rows from it.
		if compacted, err := w.compacted(ctx, w.after-1); err != nil {
			return err
		} else if !compacted {
			w.follow(w.sum)
		}
	case len(w.pending) == 0:
		return nil
	default:
		err = w.append(ctx, appendEnd(w.pending, w.revision, now), w.revision, w.sum, now, w.revision >= current)
	}
	if w.pending = w.pending[:0]; cap(w.pending) > segmentSize {
		w.pending = nil
	}
	w.done, w.revision, w.sum = w.revision, w.revision+1, 0
	return err
}
