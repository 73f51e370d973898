package backup

import (
	"errors"
	"fmt"
	"testing"
	"time"
)

// A segment of format 1, which every later release must read: revision 7 puts k=v under lease 9, and revision 8 deletes k.
const (
	firstFormatName = "main/changes/c1/0000000000000000007/0000000000000000007-0000000000000000008-20270104T120000.000002Z-83-0b69dbdf.zst.age"
	firstFormat     = `{"format":1,"clusterID":193,"follows":5}` + "\n" +
		"\x1a\x04\x08\x09\x10\x3c" + "\x0a\x0e\x0a\x01k\x10\x07\x18\x07\x20\x01\x2a\x01v\x30\x09" + "\x22\x02\x07\x01" +
		"\x12\x03\x0a\x01k" + "\x22\x02\x08\x02"
)

func TestTheFirstFormatOfASegment(t *testing.T) {
	named, ok := parseSegment(firstFormatName)
	if until := time.Date(2027, 1, 4, 12, 0, 0, 2000, time.UTC); !ok || named.First != 7 || named.Last != 8 || !named.Until.Equal(until) || named.plainSize != 83 || named.crc != 0x0b69dbdf || !named.encrypted {
		t.Fatalf("the name says %+v", named)
	}
	header, body, err := readHeader([]byte(firstFormat))
	if err != nil || header != (segmentHeader{1, 193, 5}) {
		t.Fatalf("the header is %+v, %v", header, err)
	}
	var got string
	must(t, readChanges(body, 7, 8, func(c change) error {
		got += fmt.Sprintf("%d at %d: %d leases, deleted %t, %d bytes; ", c.revision, c.received.UnixMicro(), len(c.leases), c.rows[0].deleted, len(c.rows[0].keyValue))
		return nil
	}))
	if want := "7 at 1: 1 leases, deleted false, 14 bytes; 8 at 2: 0 leases, deleted true, 3 bytes; "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	for size := range len(body) {
		if err := readChanges(body[:size], 7, 8, func(change) error { return nil }); !errors.Is(err, ErrDamaged) {
			t.Errorf("cut at byte %d: %v", size, err)
		}
	}
	if _, _, err := readHeader([]byte(`{"format":2}` + "\n")); err == nil || errors.Is(err, ErrDamaged) {
		t.Errorf("a later format: %v", err)
	}
}
