package backup

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/klauspost/compress/zstd"
)

const (
	// maxLayers is one more than a .db.zst.age in a .tar.gz.age has.
	maxLayers = 6
	// maxFileWindow is what the zstd command reads unasked, and writes with --long or --ultra.
	maxFileWindow = 128 << 20
	// maxNamed is how many of an archive's databases an error names.
	maxNamed = 10
)

var errManyDatabases = errors.New("too many databases")

// unpacker takes the layers off one file, and writes the first database that it finds to plain.
type unpacker struct {
	Files
	ctx   context.Context
	plain *os.File
	// dir holds plain.
	dir string

	// found names the entries that are databases, and innermost is what was last found under all layers.
	found     []string
	innermost fileFormat
	entries   int
	archived  bool
	decrypted bool
	// blameless is a failure that says nothing against the file. It is kept here because decoders reword what they pass on.
	blameless error
}

// place is where in a file something lies.
type place struct {
	// entry is empty outside any archive. It is only ever shown, and never opened.
	entry  string
	layers int
}

// run returns the name of the archive's entry that was the database, if there is an archive.
func (u *unpacker) run(f *os.File) (entry string, err error) {
	err = u.read(readerFunc(func(p []byte) (int, error) {
		n, err := f.Read(p)
		return n, u.excuse(err)
	}), f, place{})
	switch {
	case u.ctx.Err() != nil:
		return "", u.ctx.Err()
	case len(u.found) > 1:
		return "", fmt.Errorf("it holds several databases, among them %s; extract the one that you mean, and name that file", strings.Join(u.quoteFound(), ", "))
	case u.blameless != nil && errors.Is(err, u.blameless):
		return "", err
	case u.blameless != nil:
		return "", u.blameless
	case err != nil:
		return "", fmt.Errorf("%w: %w", ErrDamaged, err)
	case len(u.found) == 1:
		return u.found[0], nil
	case u.archived:
		return "", fmt.Errorf("%w: it is an archive with no etcd database in it; expected what 'etcdctl snapshot save' writes, or a member/snap/db", ErrNotSnapshot)
	}
	return "", fmt.Errorf("%w: its content is %s; expected what 'etcdctl snapshot save' writes or a member/snap/db, as it is or in gzip, zstd, age, zip or tar", ErrNotSnapshot, u.innermost)
}

func (u *unpacker) quoteFound() (quoted []string) {
	for _, entry := range u.found {
		quoted = append(quoted, quoteEntry(entry))
	}
	return quoted
}

// excuse notes that err, if it is one, is not the file's fault.
func (u *unpacker) excuse(err error) error {
	if err != nil && !errors.Is(err, io.EOF) {
		u.blameless = cmp.Or(u.blameless, err)
	}
	return err
}

// read takes one layer off r. onDisk is the same bytes, if they lie in a file.
func (u *unpacker) read(r io.Reader, onDisk *os.File, at place) error {
	in := bufio.NewReaderSize(cancellable(u.ctx, r), headSize)
	head, err := in.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	format := formatOf(head)
	var open func(io.Reader, place) error
	switch format {
	case formatDatabase:
		return u.keep(in, at)
	case formatGzip:
		open = u.readGzip
	case formatZstd:
		open = u.readZstd
	case formatAge:
		open = u.readAge
	case formatArmor:
		open = u.readArmor
	case formatTar:
		open = u.readTar
	case formatZip:
		open = func(in io.Reader, at place) error { return u.readZip(in, onDisk, at) }
	default:
		u.innermost = format
		return nil
	}
	if at.layers++; at.layers > maxLayers {
		return u.excuse(fmt.Errorf("it is packed more than %d layers deep; unpack it first", maxLayers))
	}
	before := len(u.found)
	if err := open(in, at); err != nil || len(u.found) == before {
		return err
	}
	// A tar ends before the layer around it does, whose checksum is all that protects a bare database.
	_, err = io.Copy(io.Discard, in)
	return err
}

func (u *unpacker) keep(database io.Reader, at place) error {
	switch u.found = append(u.found, at.entry); len(u.found) {
	case 1:
		return u.write(u.plain, database)
	case maxNamed:
		return errManyDatabases
	}
	return nil
}

// write copies r to a file in dir, for as long as there is room.
func (u *unpacker) write(f *os.File, r io.Reader) error {
	w, err := limitUnpacking(u.Guard, f, u.dir)
	if err != nil {
		return u.excuse(err)
	}
	out := &sink{Writer: w}
	_, err = io.Copy(out, r)
	return cmp.Or(u.excuse(out.err), err)
}

func (u *unpacker) readGzip(r io.Reader, at place) error {
	decoder, err := gzip.NewReader(r)
	if err != nil {
		return err
	}
	return u.read(readerFunc(func(p []byte) (int, error) {
		n, err := decoder.Read(p)
		// What follows a whole stream is ignored, as gzip does. BSD's tar pads what it writes to a pipe.
		if errors.Is(err, gzip.ErrHeader) {
			err = io.EOF
		}
		return n, err
	}), nil, at)
}

func (u *unpacker) readZstd(r io.Reader, at place) error {
	decoder, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(maxFileWindow), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decoder.Close()
	return u.read(readerFunc(func(p []byte) (int, error) {
		n, err := decoder.Read(p)
		if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			err = u.excuse(errors.New("it asks for a zstd window of more than 128 MiB; unpack it first with 'zstd -d --long=31'"))
		}
		return n, err
	}), nil, at)
}
