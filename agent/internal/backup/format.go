package backup

import (
	"archive/tar"
	"bytes"
	"strings"

	"filippo.io/age/armor"
	"github.com/gabriel-vasile/mimetype"

	"github.com/etcdboot/etcdboot/agent/internal/etcd/boltfile"
)

// fileFormat is what a file holds, as a media type where it has one.
type fileFormat string

const (
	formatEmpty    fileFormat = "empty"
	formatDatabase fileFormat = "bbolt"
	formatAge      fileFormat = "age"
	formatArmor    fileFormat = "armored age"
	formatGzip     fileFormat = "application/gzip"
	formatZstd     fileFormat = "application/zstd"
	formatZip      fileFormat = "application/zip"
	formatTar      fileFormat = "application/x-tar"
)

const (
	leastPageSize, mostPageSize = 4 << 10, 64 << 10
	// headSize reaches a database's second meta page.
	headSize = mostPageSize + 512
)

// formatOf tells a file by its first bytes.
func formatOf(head []byte) fileFormat {
	// The name of its first entry can make a tar look like anything else.
	_, notTar := tar.NewReader(bytes.NewReader(head)).Next()
	switch {
	case len(head) == 0:
		return formatEmpty
	case boltfile.HasMagic(head, 0):
		return formatDatabase
	case notTar == nil:
		return formatTar
	case bytes.HasPrefix(head, []byte("age-encryption.org/")):
		return formatAge
	case bytes.HasPrefix(bytes.TrimSpace(bytes.TrimPrefix(head, byteOrderMark)), []byte(armor.Header)):
		return formatArmor
	}
	detected := mimetype.Detect(head)
	for m := detected; m != nil; m = m.Parent() {
		if f := fileFormat(m.String()); f == formatGzip || f == formatZstd || f == formatZip || f == formatTar {
			return f
		}
	}
	// A database whose first page is lost is still one.
	for pageSize := leastPageSize; pageSize <= mostPageSize; pageSize *= 2 {
		if boltfile.HasMagic(head, pageSize) {
			return formatDatabase
		}
	}
	mediaType, _, _ := strings.Cut(detected.String(), ";")
	return fileFormat(mediaType)
}

func (f fileFormat) String() string {
	if f == "application/octet-stream" {
		return "of no known format"
	}
	return string(f)
}
