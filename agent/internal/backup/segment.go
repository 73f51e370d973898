package backup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// A segment is a line of JSON, and then protobuf fields of these numbers. Each revision ends with its endField.
const (
	// putField and deleteField hold the mvccpb.KeyValue of a row of etcd's database.
	putField protowire.Number = iota + 1
	deleteField
	// leaseField holds the leasepb.Lease of a put that follows.
	leaseField
	// endField holds two varints: the revision, and the Unix time in microseconds at which it was received.
	endField
)

// segmentFormat is the version of a segment.
const segmentFormat = 1

type segmentHeader struct {
	Format    int    `json:"format"`
	ClusterID uint64 `json:"clusterID"`
	// Follows is the digest of the revision before the first, or 0 if that is unknown. It tells two histories apart.
	Follows digest `json:"follows,omitempty"`
}

// digest is the CRC-32C of a revision's rows.
type digest uint32

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (d digest) with(row []byte) digest { return digest(crc32.Update(uint32(d), castagnoli, row)) }

func appendField(plain []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(plain, field, protowire.BytesType), value)
}

func appendEnd(plain []byte, revision int64, received time.Time) []byte {
	var value [20]byte
	return appendField(plain, endField, protowire.AppendVarint(protowire.AppendVarint(value[:0], uint64(revision)), uint64(received.UnixMicro())))
}

// change is one revision.
type change struct {
	revision int64
	received time.Time
	rows     []row
	leases   [][]byte
}

type row struct {
	keyValue []byte
	deleted  bool
}

// errLaterSegment is no damage.
var errLaterSegment = errors.New("it has a later format; use the newer etcdboot that wrote it")

func readHeader(plain []byte) (h segmentHeader, body []byte, err error) {
	line, body, _ := bytes.Cut(plain, []byte("\n"))
	if err := json.Unmarshal(line, &h); err != nil || h.Format < 1 {
		return h, nil, fmt.Errorf("%w: its header is unreadable", ErrDamaged)
	} else if h.Format > segmentFormat {
		return h, nil, errLaterSegment
	}
	return h, body, nil
}

// readChanges visits exactly the revisions from first to last, or fails. The rows point into body.
func readChanges(body []byte, first, last int64, visit func(change) error) error {
	c := change{revision: first}
	for len(body) > 0 {
		field, _, tagSize := protowire.ConsumeTag(body)
		value, size := protowire.ConsumeBytes(body[max(tagSize, 0):])
		if tagSize < 0 || size < 0 || field > endField {
			return fmt.Errorf("%w: revision %d is unreadable", ErrDamaged, c.revision)
		}
		switch body = body[tagSize+size:]; field {
		case putField, deleteField:
			c.rows = append(c.rows, row{value, field == deleteField})
		case leaseField:
			c.leases = append(c.leases, value)
		case endField:
			revision, n := protowire.ConsumeVarint(value)
			received, _ := protowire.ConsumeVarint(value[max(n, 0):])
			if c.received = time.UnixMicro(int64(received)).UTC(); int64(revision) != c.revision || c.revision > last || len(c.rows) == 0 {
				return fmt.Errorf("%w: it holds revision %d where %d should be", ErrDamaged, revision, c.revision)
			} else if err := visit(c); err != nil {
				return err
			}
			c = change{revision: c.revision + 1, rows: c.rows[:0], leases: c.leases[:0]}
		}
	}
	if c.revision != last+1 {
		return fmt.Errorf("%w: it ends before revision %d", ErrDamaged, c.revision)
	}
	return nil
}
