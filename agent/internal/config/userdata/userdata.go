// Package userdata finds etcdboot's documents in an instance's user-data,
// which may be gzipped, multipart, both, or somebody else's.
package userdata

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/textproto"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Marker is the first line of a document that is meant for etcdboot.
const Marker = "#etcdboot"

// Limits on user-data.
const (
	// MaxSize bounds user-data, and all that is unzipped from it, in bytes.
	MaxSize  = 1 << 20
	maxDepth = 8
)

// ErrTooLarge means that user-data is over MaxSize, packed or unpacked.
var ErrTooLarge = errors.New("is larger than 1 MiB when unpacked")

// Documents returns the documents that start with Marker, in order.
// Damaged packing is an error, because it may hide one of them.
func Documents(data []byte) ([][]byte, error) {
	if len(data) > MaxSize {
		return nil, ErrTooLarge
	}
	u := unpacker{room: MaxSize}
	if err := u.unpack(data, "", 0); err != nil {
		return nil, err
	}
	return u.documents, nil
}

// Packed reports whether data is gzip or MIME rather than one plain document.
func Packed(data []byte) bool {
	_, _, isMIME := splitMIME(data)
	return gzipped(data) || isMIME
}

type unpacker struct {
	room      int
	documents [][]byte
}

// unpack is given a boundary when data is the body of a multipart entity.
func (u *unpacker) unpack(data []byte, boundary string, depth int) error {
	switch {
	case depth > maxDepth:
		return fmt.Errorf("is packed more than %d levels deep", maxDepth)
	case boundary != "":
		return u.parts(data, boundary, depth)
	case gzipped(data):
		plain, err := u.gunzip(data)
		if err != nil {
			return err
		}
		return u.unpack(plain, "", depth+1)
	case marked(data):
		u.documents = append(u.documents, data)
	default:
		if header, body, ok := splitMIME(data); ok {
			return u.entity(header, bytes.NewReader(body), depth)
		}
	}
	return nil
}

func gzipped(data []byte) bool { return bytes.HasPrefix(data, []byte{0x1f, 0x8b}) }

func marked(data []byte) bool {
	head, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data[:min(len(data), 256)])
	line := bytes.TrimLeft(head, " \t\r\n")
	if end := bytes.IndexAny(line, "\r\n"); end >= 0 {
		line = line[:end]
	}
	return string(bytes.TrimSpace(line)) == Marker
}

func (u *unpacker) gunzip(data []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(r, int64(u.room)+1))
	}
	if err != nil {
		return nil, fmt.Errorf("is damaged gzip: %w", err)
	}
	if u.room -= len(data); u.room < 0 {
		return nil, ErrTooLarge
	}
	return data, nil
}

func splitMIME(data []byte) (header textproto.MIMEHeader, body []byte, ok bool) {
	r := bufio.NewReader(bytes.NewReader(bytes.TrimLeft(data, "\r\n")))
	// cloud-init and Python's email package may write an mbox "From " line first.
	if start, _ := r.Peek(5); string(start) == "From " {
		_, _ = r.ReadString('\n')
	}
	header, err := textproto.NewReader(r).ReadMIMEHeader()
	if err != nil || header.Get("Content-Type") == "" {
		return nil, nil, false
	}
	body, err = io.ReadAll(r)
	return header, body, err == nil
}

func (u *unpacker) entity(header textproto.MIMEHeader, body io.Reader, depth int) error {
	if strings.EqualFold(header.Get("Content-Transfer-Encoding"), "base64") {
		body = base64.NewDecoder(base64.StdEncoding, body)
	}
	data, err := io.ReadAll(body)
	if err != nil {
		return fmt.Errorf("has a damaged MIME part: %w", err)
	}
	var boundary string
	if kind, params, _ := mime.ParseMediaType(header.Get("Content-Type")); strings.HasPrefix(kind, "multipart/") {
		if boundary = params["boundary"]; boundary == "" {
			return errors.New("is multipart MIME with no boundary")
		}
	}
	return u.unpack(data, boundary, depth+1)
}

func (u *unpacker) parts(data []byte, boundary string, depth int) error {
	delimiter := "--" + boundary
	if !bytes.Contains(data, []byte(delimiter)) {
		return errors.New("is multipart MIME in which the boundary never appears")
	}
	// Hand-written user-data often lacks the closing delimiter, and cloud-init accepts that.
	data = bytes.TrimSuffix(bytes.TrimRight(data, " \t\r\n"), []byte(delimiter))
	if !bytes.HasSuffix(data, []byte("\n")) {
		data = slices.Concat(data, lineEnd(data, delimiter))
	}
	data = slices.Concat(data, []byte(delimiter+"--"))
	r := multipart.NewReader(bytes.NewReader(data), boundary)
	for {
		part, err := r.NextPart()
		// A wrapped EOF is a truncated body; only the bare one is the end.
		if err == io.EOF {
			return nil
		} else if err != nil {
			return errors.New("is damaged multipart MIME")
		}
		if err := u.entity(part.Header, part, depth); err != nil {
			return err
		}
	}
}

// lineEnd is the one that follows the first delimiter, which is the one that the MIME reader expects.
func lineEnd(data []byte, delimiter string) []byte {
	if bytes.Contains(data, []byte(delimiter+"\r\n")) {
		return []byte("\r\n")
	}
	return []byte("\n")
}
