package boltfile

import (
	"encoding/binary"
	"errors"
	"hash/fnv"
	"os"
)

const (
	magic, metaSize             = 0xED0CDAED, 64
	leastPageSize, mostPageSize = 1 << 10, 1 << 24
)

// meta follows the header of page 0, and of page 1.
type meta struct {
	Magic, Version, PageSize, Flags                        uint32
	Root, Sequence, Freelist, Pages, Transaction, Checksum uint64
}

// sealed returns the stored form, and its checksum.
func (m meta) sealed() ([]byte, uint64) {
	data, _ := binary.Append(nil, native, m)
	data, sum := data[:metaSize-8], fnv.New64a()
	_, _ = sum.Write(data)
	return native.AppendUint64(data, sum.Sum64()), sum.Sum64()
}

// readMeta takes the later of the two meta pages that pass their check. The second lies one page in.
func readMeta(file Span) (latest meta, err error) {
	for offset := uint64(0); offset <= mostPageSize && offset+headerSize+metaSize <= file.size; offset = max(2*offset, leastPageSize) {
		data, err := file.part(offset+headerSize, metaSize).Bytes()
		if err != nil {
			return meta{}, err
		}
		var m meta
		_, _ = binary.Decode(data, native, &m)
		_, sum := m.sealed()
		valid := m.Magic == magic && m.Checksum == sum && (offset == 0 || offset == uint64(m.PageSize))
		if valid && (latest.PageSize == 0 || m.Transaction > latest.Transaction) {
			latest = m
		}
	}
	if latest.PageSize < leastPageSize {
		return meta{}, Damaged("neither of its meta pages passes its check")
	}
	return latest, nil
}

// AddEmptyFreelist lets bbolt open a file for writing without first mapping all of it, in search of free pages.
// They are not lost: a commit with NoFreelistSync drops the list again, and etcd then finds them.
// What follows the last page, such as a snapshot's checksum, is overwritten. It is not safe against a crash, so use a copy.
func AddEmptyFreelist(f *os.File) error {
	file, err := whole(f)
	if err != nil {
		return err
	}
	m, err := readMeta(file)
	if err != nil {
		return err
	}
	m.Freelist, m.Pages = m.Pages, m.Pages+1
	page := make([]byte, m.PageSize)
	native.PutUint64(page, m.Freelist)
	native.PutUint16(page[8:], freelistPage)
	_, err = f.WriteAt(page, int64(m.Freelist)*int64(m.PageSize))
	// In a snapshot either meta page may be the later one.
	data, _ := m.sealed()
	for id := range int64(2) {
		_, metaErr := f.WriteAt(data, id*int64(m.PageSize)+headerSize)
		err = errors.Join(err, metaErr)
	}
	return err
}
