// Package boltfile reads etcd's database file, whose format is the same in every release of bbolt.
//
// bbolt itself cannot be asked about a file that may be damaged: its check faults in a goroutine of its own, its cursors
// loop, and a failed read looks like a bad page. It also maps the file, so that all it looks at becomes resident.
package boltfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
)

const (
	headerSize, elementSize, bucketSize = 16, 16, 16
	branchPage, leafPage, freelistPage  = 0x01, 0x02, 0x10
	isBucket                            = 1
)

var native = binary.NativeEndian

// Damage is what was read and is wrong, where any other error is a failure to read.
type Damage string

func (d Damage) Error() string { return string(d) }

// Damaged formats a Damage.
func Damaged(format string, args ...any) error { return Damage(fmt.Sprintf(format, args...)) }

// Span is a part of the file, which stays on disk until it is asked for.
type Span struct {
	file         *os.File
	offset, size uint64
	// head is as much of its start as has been read.
	head []byte
}

// Bytes reads all of it.
func (s Span) Bytes() ([]byte, error) { return s.Head(s.size) }

// Head reads its first bytes, at most so many.
func (s Span) Head(most uint64) ([]byte, error) {
	size := min(most, s.size)
	if size <= uint64(len(s.head)) {
		return s.head[:size], nil
	}
	data := make([]byte, size)
	_, err := s.file.ReadAt(data, int64(s.offset))
	return data, err
}

func (s Span) part(at, size uint64) Span {
	return Span{s.file, s.offset + at, size, s.head[min(at, uint64(len(s.head))):]}
}

// Visit is given one entry. The buckets themselves are the entries of the bucket "".
type Visit func(bucket string, key []byte, value Span) error

type walker struct {
	meta
	file  Span
	used  []bool
	visit Visit
	only  []string
}

// Walk checks a file's structure as etcd does when it opens one, and visits every entry in order.
// If buckets are named, it reads no others. An empty file has no entries.
func Walk(f *os.File, visit Visit, only ...string) error {
	file, err := whole(f)
	if err != nil || file.size == 0 {
		return err
	}
	m, err := readMeta(file)
	if err != nil {
		return err
	}
	w := walker{m, file, make([]bool, file.size/uint64(m.PageSize)), visit, only}
	return w.page(m.Root, new(tree))
}

func whole(f *os.File) (Span, error) {
	info, err := f.Stat()
	if err != nil {
		return Span{}, err
	}
	return Span{file: f, size: uint64(info.Size())}, nil
}

// tree is a bucket that is being walked. Its next key lies after last, and not before floor.
type tree struct {
	name        string
	last, floor []byte
}

// claim marks a page as used.
func (w *walker) claim(id uint64) error {
	switch {
	case id < 2 || id >= w.Pages:
		return Damaged("a page refers to page %d, and there are %d", id, w.Pages)
	case id >= uint64(len(w.used)):
		return Damaged("the file ends at byte %d, before its last page", w.file.size)
	case w.used[id]:
		return Damaged("page %d is used twice", id)
	}
	w.used[id] = true
	return nil
}

func (w *walker) page(id uint64, t *tree) (err error) {
	if err := w.claim(id); err != nil {
		return err
	}
	page := w.file.part(id*uint64(w.PageSize), uint64(w.PageSize))
	if page.head, err = page.Bytes(); err != nil {
		return err
	}
	overflow := uint64(native.Uint32(page.head[12:]))
	if native.Uint64(page.head) != id || id+overflow >= w.Pages {
		return Damaged("page %d has a bad header", id)
	}
	for i := range overflow {
		if err := w.claim(id + 1 + i); err != nil {
			return err
		}
	}
	page.size *= 1 + overflow
	return w.elements(id, page, t)
}

// elements walks a page, or a small bucket that lies inside page id.
func (w *walker) elements(id uint64, page Span, t *tree) error {
	if page.size < headerSize {
		return Damaged("page %d holds a bucket that is cut short", id)
	}
	header, err := page.Head(headerSize)
	if err != nil {
		return err
	}
	kind, end := native.Uint16(header[8:]), headerSize+uint64(native.Uint16(header[10:]))*elementSize
	if kind != branchPage && kind != leafPage || end > page.size {
		return Damaged("page %d has a bad header", id)
	}
	table, err := page.Head(end)
	for e := uint64(headerSize); e < end && err == nil; e += elementSize {
		field := func(n uint64) uint64 { return uint64(native.Uint32(table[e+4*n:])) }
		at, keySize, valueSize := e+field(0), field(1), uint64(0)
		if kind == leafPage {
			at, keySize, valueSize = e+field(1), field(2), field(3)
		}
		if at+keySize+valueSize > page.size {
			return Damaged("an entry of page %d lies outside it", id)
		}
		var key []byte
		if key, err = page.part(at, keySize).Bytes(); err != nil {
			return err
		}
		switch value := page.part(at+keySize, valueSize); {
		case t.last != nil && bytes.Compare(key, t.last) <= 0 || bytes.Compare(key, t.floor) < 0:
			return Damaged("the keys of page %d are out of order", id)
		case kind == branchPage:
			t.floor = key
			err = w.page(native.Uint64(table[e+8:]), t)
		case field(0)&isBucket != 0:
			t.last, err = key, w.bucket(id, key, value)
		default:
			t.last, err = key, w.visit(t.name, key, value)
		}
	}
	return err
}

func (w *walker) bucket(id uint64, name []byte, value Span) error {
	t := &tree{name: string(name)}
	if w.only != nil && !slices.Contains(w.only, t.name) {
		return nil
	}
	if value.size < bucketSize {
		return Damaged("page %d holds a bucket that is cut short", id)
	}
	header, err := value.Head(bucketSize)
	if err == nil {
		err = w.visit("", name, Span{})
	}
	if err != nil {
		return err
	}
	if root := native.Uint64(header); root != 0 {
		return w.page(root, t)
	}
	return w.elements(id, value.part(bucketSize, value.size-bucketSize), t)
}
