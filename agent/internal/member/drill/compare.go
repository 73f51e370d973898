package drill

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/boltfile"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/private"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// A page holds pageSize bytes on average, where each key counts for keyCost more than it has.
	pageSize, keyCost = 512 << 10, 1 << 10
	pageTimeout       = 30 * time.Second
)

// cutKeys picks keys that cut a database into pages, in order. Paging by a limit will not do: for each page etcd counts
// all keys up to the end of the range, with writes locked out. The picks are random, so no order of writes can defeat them.
func cutKeys(ctx context.Context, file string) (cuts [][]byte, err error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	err = boltfile.Walk(f, func(bucket string, _ []byte, value boltfile.Span) error {
		if bucket == "" {
			return nil
		}
		row, err := value.Bytes()
		if err != nil || rand.IntN(pageSize) >= len(row)+keyCost {
			return err
		}
		var kv mvccpb.KeyValue
		// What is wrong with a row is for etcd to find.
		if proto.Unmarshal(row, &kv) == nil && bytes.Compare(kv.Key, edge) > 0 {
			cuts = append(cuts, kv.Key)
		}
		return ctx.Err()
	}, schema.Key.String())
	slices.SortFunc(cuts, bytes.Compare)
	return slices.CompactFunc(cuts, bytes.Equal), err
}

// edge is the first key, and as the end of a range the last.
var edge = []byte{0}

// keys are an etcd's at one revision.
type keys struct {
	pb.KVClient
	revision int64
}

func (k keys) page(ctx context.Context, from, to []byte, limit int) ([]*mvccpb.KeyValue, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	response, err := k.Range(ctx, &pb.RangeRequest{Key: from, RangeEnd: to, Revision: k.revision, Limit: int64(limit)})
	return response.GetKvs(), err
}

// check reads every restored key, and compares with the live cluster for as long as that serves the snapshot's revision.
func (d *drill) check(ctx context.Context, restored keys, s backup.Snapshot, cuts [][]byte) error {
	c := comparison{restored: restored}
	witness, answers := d.view.DrillWitness(record.ID(s.ClusterID))
	if !answers {
		c.givenUp = "no member of the cluster that wrote it answers with a quorum"
	} else if conn, err := d.Etcd.Dial(witness.Address); err != nil {
		c.givenUp = err.Error()
	} else {
		defer func() { _ = conn.Close() }()
		c.live = keys{pb.NewKVClient(conn), s.Revision}
	}
	if err := c.run(ctx, cuts); err != nil {
		return err
	} else if c.difference != "" {
		return decide.DrillFailed("%s differs from the live cluster at %s: %s; see whether 'etcdboot status' finds the members' data alike, %s",
			record.ParsePoint(s.Name), witness.Address, c.difference, decide.SaveAnew)
	}
	if d.report.Keys, d.report.Compared = c.count, c.givenUp == ""; d.report.Compared {
		d.step("read its keys (%d), and compare them with %s", c.count, witness.Address)
	} else {
		d.step("read its keys (%d)", c.count)
		d.note("it was not compared with the live cluster: %s", c.givenUp)
	}
	return nil
}

type comparison struct {
	restored, live keys
	count          int64
	// givenUp says why the live cluster is no longer asked, and difference is the first that was found.
	givenUp, difference string
}

func (c *comparison) run(ctx context.Context, cuts [][]byte) error {
	from := edge
	for _, to := range append(cuts, edge) {
		restored, err := c.restored.page(ctx, from, to, 0)
		if code := status.Code(err); code == codes.DeadlineExceeded || code == codes.Canceled || code == codes.Unavailable {
			return fmt.Errorf("the private etcd did not answer: %w; see whether this machine is overloaded, then run 'etcdboot snapshot drill'", err)
		} else if err != nil {
			return fmt.Errorf("%w: %s", private.ErrUnserved, status.Convert(err).Message())
		}
		if c.count += int64(len(restored)); c.givenUp == "" {
			c.compare(ctx, restored, from, to)
		}
		if from = to; c.difference != "" {
			break
		}
	}
	return ctx.Err()
}

func (c *comparison) compare(ctx context.Context, restored []*mvccpb.KeyValue, from, to []byte) {
	live, err := c.live.page(ctx, from, to, len(restored)+1)
	switch {
	case err == nil:
		c.difference = firstDifference(restored, live)
	case errors.Is(rpctypes.Error(err), rpctypes.ErrFutureRev):
		c.difference = fmt.Sprintf("that has not come to revision %d", c.live.revision)
	case errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted):
		c.givenUp = fmt.Sprintf("that has compacted revision %d", c.live.revision)
	default:
		c.givenUp = "that did not answer: " + status.Convert(err).Message()
	}
}

// firstDifference names a key and never a value, which may be secret.
func firstDifference(restored, live []*mvccpb.KeyValue) string {
	for i := range max(len(restored), len(live)) {
		switch {
		case i == len(restored) || i < len(live) && bytes.Compare(live[i].Key, restored[i].Key) < 0:
			return fmt.Sprintf("it lacks the key %.120q", live[i].Key)
		case i == len(live) || !bytes.Equal(live[i].Key, restored[i].Key):
			return fmt.Sprintf("only it has the key %.120q", restored[i].Key)
		case !bytes.Equal(live[i].Value, restored[i].Value):
			return fmt.Sprintf("the key %.120q has another value", live[i].Key)
		case !proto.Equal(live[i], restored[i]):
			return fmt.Sprintf("the key %.120q has %s, expected %s", live[i].Key, revisionsOf(restored[i]), revisionsOf(live[i]))
		}
	}
	return ""
}

func revisionsOf(kv *mvccpb.KeyValue) string {
	return fmt.Sprintf("revisions %d and %d, version %d and lease %x", kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease)
}
