package backup

import (
	"archive/tar"
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
)

const (
	// maxEntries counts those of archives inside archives too.
	maxEntries = 20_000
	// maxZipIndex bounds a zip's list of entries, which is held in memory.
	maxZipIndex = 4 << 20
	// zipEncrypted is a bit of an entry's flags.
	zipEncrypted = 1
)

var errManyEntries = errors.New("it has too many entries to search; extract the snapshot, and name that file")

func (u *unpacker) readTar(r io.Reader, at place) error {
	u.archived = true
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := u.readEntry(archive, header.Name, at); err != nil {
			return err
		}
	}
}

// readZip needs a file, because a zip's index is at its end.
func (u *unpacker) readZip(r io.Reader, f *os.File, at place) (err error) {
	if u.archived = true; f == nil {
		if f, err = unnamedFile(u.dir); err != nil {
			return u.excuse(err)
		}
		defer func() { _ = f.Close() }()
		if err := u.write(f, r); err != nil {
			return err
		}
	}
	info, err := f.Stat()
	if err != nil {
		return u.excuse(err)
	}
	source := &zipSource{u: u, f: f}
	archive, err := zip.NewReader(source, info.Size())
	if err != nil {
		return err
	}
	source.indexed = true
	for _, entry := range archive.File {
		content, err := entry.Open()
		if entry.Flags&zipEncrypted != 0 || errors.Is(err, zip.ErrAlgorithm) {
			return u.excuse(inEntry(entry.Name, errors.New("it has a password, or a compression other than deflate; unzip it first")))
		} else if err != nil {
			return inEntry(entry.Name, err)
		}
		if err := errors.Join(u.readEntry(content, entry.Name, at), content.Close()); err != nil {
			return err
		}
	}
	return nil
}

// zipSource bounds what is read until the index is complete.
type zipSource struct {
	u       *unpacker
	f       *os.File
	read    int64
	indexed bool
}

func (s *zipSource) ReadAt(p []byte, offset int64) (int, error) {
	if s.read += int64(len(p)); !s.indexed && s.read > maxZipIndex {
		return 0, s.u.excuse(errManyEntries)
	}
	n, err := s.f.ReadAt(p, offset)
	return n, s.u.excuse(err)
}

// readEntry goes by content alone. So links, directories and the files that macOS adds are passed over like any other.
func (u *unpacker) readEntry(content io.Reader, name string, at place) error {
	if u.entries++; u.entries > maxEntries {
		return u.excuse(errManyEntries)
	}
	at.entry = path.Join(at.entry, name)
	return inEntry(name, u.read(content, nil, at))
}

func inEntry(entry string, err error) error {
	if err == nil || entry == "" {
		return err
	}
	return fmt.Errorf("%s in it: %w", quoteEntry(entry), err)
}

func quoteEntry(entry string) string { return fmt.Sprintf("%.200q", entry) }
