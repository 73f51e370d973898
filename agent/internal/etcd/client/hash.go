package client

import (
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// hashTimeout is how long a member has to hash its database, and has once more for each GiB.
const hashTimeout = 30 * time.Second

// Hash asks the member that gave a probe for the digest that compares with another's; or, given none, for its latest.
// The member applies no write meanwhile.
func (c *Client) Hash(ctx context.Context, earlier decide.Probe, like decide.Digest) (h decide.Hash) {
	// Once it has answered a linearizable read, it must have every revision that another had before.
	asking, cancel := context.WithTimeout(ctx, changeTimeout)
	p, err := c.Probe(asking, earlier.Address)
	cancel()
	if err == nil && p.MemberID != earlier.MemberID {
		err = errors.New("another member answers in its place")
	}
	if h.Reached = err == nil; h.Reached {
		h.Alarm = p.Corrupt()
		h.Digest, err = c.digest(ctx, p, like)
	}
	if err != nil {
		h.Failure = plain(err).Error()
		return h
	}
	h.Short = p.Members != nil && h.Digest.Revision < like.Revision
	return h
}

func (c *Client) digest(ctx context.Context, p decide.Probe, like decide.Digest) (decide.Digest, error) {
	ctx, cancel := context.WithTimeout(ctx, hashTimeout*time.Duration(1+p.Size>>30))
	defer cancel()
	conn, err := c.Dial(p.Address)
	if err != nil {
		return decide.Digest{}, err
	}
	defer func() { _ = conn.Close() }()
	at := func(revision int64) (decide.Digest, error) {
		r, err := pb.NewMaintenanceClient(conn).HashKV(ctx, &pb.HashKVRequest{Revision: revision})
		if revision == 0 {
			revision = r.GetHeader().GetRevision()
		}
		if err != nil {
			return decide.Digest{}, err
		}
		return decide.Digest{Revision: revision, Compacted: r.CompactRevision, Sum: r.Hash}, nil
	}
	// For the revision of a compaction etcd has an old hash in store, or none; for its latest it reads the database.
	if like.Revision == like.Compacted {
		return at(0)
	}
	digest, err := at(like.Revision)
	if is(err, rpctypes.ErrFutureRev, rpctypes.ErrCompacted) {
		return at(0)
	}
	return digest, err
}
