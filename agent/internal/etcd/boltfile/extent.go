package boltfile

import (
	"encoding/binary"
	"os"
)

// HasMagic reports whether a meta page begins at this offset of a file's first bytes, sound or not.
func HasMagic(head []byte, offset int) bool {
	at := offset + headerSize
	return len(head) >= at+4 && native.Uint32(head[at:]) == magic
}

// Extent is how much of a file is the database. bbolt grows a file ahead of that.
type Extent struct {
	Size, PageSize int64
	// Copied says that its meta pages are as bbolt writes them into a snapshot: the same but for the transaction.
	Copied bool
}

// Measure reads the meta pages alone.
func Measure(f *os.File) (Extent, error) {
	file, err := whole(f)
	if err != nil {
		return Extent{}, err
	}
	latest, err := readMeta(file)
	if err != nil {
		return Extent{}, err
	}
	pageSize := uint64(latest.PageSize)
	if latest.Pages < 2 || latest.Pages > file.size/pageSize {
		return Extent{}, Damaged("the file ends at byte %d, before its last page", file.size)
	}
	data, err := file.part(pageSize+headerSize, metaSize).Bytes()
	if err != nil {
		return Extent{}, err
	}
	var second meta
	_, _ = binary.Decode(data, native, &second)
	second.Transaction, second.Checksum = second.Transaction+1, latest.Checksum
	return Extent{Size: int64(latest.Pages * pageSize), PageSize: int64(pageSize), Copied: second == latest}, nil
}
