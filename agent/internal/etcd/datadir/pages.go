package datadir

import (
	"bytes"
	"encoding/binary"
	"hash/fnv"
	"os"
)

// bbolt's file format, which is the same in every release. bbolt itself cannot be asked about a file that may be
// damaged: its check faults in a goroutine of its own, its cursors loop, and a failed read looks like a bad page.
const (
	boltMagic                      = 0xED0CDAED
	headerSize, elementSize        = 16, 16
	metaSize, bucketSize           = 64, 16
	branchPage, leafPage, isBucket = 1, 2, 1
	leastPageSize, mostPageSize    = 1 << 10, 1 << 24
)

var native = binary.NativeEndian

// pages reads one bbolt file.
type pages struct {
	file                 *os.File
	size, pageSize, high uint64
	seen                 map[uint64]bool
	visit                func(bucket string, key, value []byte) error
}

// walkPages checks a bbolt file's structure as etcd does when it opens one, and visits every entry.
func walkPages(path string, visit func(bucket string, key, value []byte) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	p := pages{file: f, size: uint64(info.Size()), seen: map[uint64]bool{}, visit: visit}
	root, err := p.readMeta()
	if err != nil {
		return err
	}
	return p.walk(root, new(tree))
}

func (p *pages) read(offset, length uint64) ([]byte, error) {
	if offset+length > p.size {
		return nil, damaged("the file ends at byte %d, before its last page", p.size)
	}
	data := make([]byte, length)
	_, err := p.file.ReadAt(data, int64(offset))
	return data, err
}

// readMeta takes the later of the two meta pages that pass their check. The second lies one page in.
func (p *pages) readMeta() (root uint64, err error) {
	var latest uint64
	for offset := uint64(0); offset <= mostPageSize && offset+headerSize+metaSize <= p.size; offset = max(2*offset, leastPageSize) {
		meta, err := p.read(offset+headerSize, metaSize)
		if err != nil {
			return 0, err
		}
		sum := fnv.New64a()
		_, _ = sum.Write(meta[:56])
		pageSize, transaction := uint64(native.Uint32(meta[8:])), native.Uint64(meta[48:])
		valid := native.Uint32(meta) == boltMagic && native.Uint64(meta[56:]) == sum.Sum64() && (offset == 0 || offset == pageSize)
		if valid && (p.pageSize == 0 || transaction > latest) {
			p.pageSize, root, p.high, latest = pageSize, native.Uint64(meta[16:]), native.Uint64(meta[40:]), transaction
		}
	}
	if p.pageSize < leastPageSize {
		return 0, damaged("neither of its meta pages passes its check")
	}
	return root, nil
}

// tree is a bucket that is being walked. Its next key lies after last, and not before floor.
type tree struct {
	name        string
	last, floor []byte
}

func (p *pages) walk(id uint64, t *tree) error {
	if id < 2 || id >= p.high {
		return damaged("a page refers to page %d, and there are %d", id, p.high)
	}
	page, err := p.read(id*p.pageSize, p.pageSize)
	if err != nil {
		return err
	}
	end := id + 1 + uint64(native.Uint32(page[12:]))
	if native.Uint64(page) != id || end > p.high {
		return damaged("page %d has a bad header", id)
	}
	for i := id; i < end; i++ {
		if p.seen[i] {
			return damaged("page %d is used twice", i)
		}
		p.seen[i] = true
	}
	if end > id+1 {
		if page, err = p.read(id*p.pageSize, (end-id)*p.pageSize); err != nil {
			return err
		}
	}
	return p.elements(id, page, t)
}

// elements walks a page, or a small bucket that lies inside page id.
func (p *pages) elements(id uint64, page []byte, t *tree) error {
	if len(page) < headerSize {
		return damaged("page %d holds a bucket that is cut short", id)
	}
	kind, count := native.Uint16(page[8:]), uint64(native.Uint16(page[10:]))
	if kind != branchPage && kind != leafPage || headerSize+count*elementSize > uint64(len(page)) {
		return damaged("page %d has a bad header", id)
	}
	for i := range count {
		e := page[headerSize+i*elementSize:]
		field := func(n int) uint64 { return uint64(native.Uint32(e[4*n:])) }
		at, keySize, valueSize := field(0), field(1), uint64(0)
		if kind == leafPage {
			at, keySize, valueSize = field(1), field(2), field(3)
		}
		if at+keySize+valueSize > uint64(len(e)) {
			return damaged("an entry of page %d lies outside it", id)
		}
		key, value := e[at:][:keySize], e[at+keySize:][:valueSize]
		if t.last != nil && bytes.Compare(key, t.last) <= 0 || bytes.Compare(key, t.floor) < 0 {
			return damaged("the keys of page %d are out of order", id)
		}
		var err error
		switch {
		case kind == branchPage:
			t.floor = key
			err = p.walk(native.Uint64(e[8:]), t)
		case field(0)&isBucket != 0:
			t.last, err = key, p.bucket(id, string(key), value)
		default:
			t.last, err = key, p.visit(t.name, key, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pages) bucket(id uint64, name string, value []byte) error {
	if len(value) < bucketSize {
		return damaged("page %d holds a bucket that is cut short", id)
	}
	if root := native.Uint64(value); root != 0 {
		return p.walk(root, &tree{name: name})
	}
	return p.elements(id, value[bucketSize:], &tree{name: name})
}
