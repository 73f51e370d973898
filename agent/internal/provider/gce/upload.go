package gce

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/provider/remote"
)

const contentType = "application/octet-stream"

// upload is one object on its way. Cloud Storage keeps it only if its CRC-32C is right.
type upload struct {
	*bucket
	// start is the URL that begins it, less the kind of upload.
	start string
	parts remote.Parts
	crc   hash.Hash32
}

func (b *bucket) Put(ctx context.Context, key string, r io.Reader) error {
	u := upload{bucket: b, crc: crc32.New(crc32.MakeTable(crc32.Castagnoli))}
	u.start = b.endpoint + "/upload" + b.objects() + "?name=" + url.QueryEscape(b.key(key)) + "&uploadType="
	u.parts.From = io.TeeReader(r, u.crc)
	first, last, err := u.parts.Next()
	if err == nil && last {
		err = u.whole(ctx, first)
	} else if err == nil {
		err = u.inParts(ctx, first)
	}
	return b.explain("write", key, err)
}

func (u *upload) checksum() string { return base64.StdEncoding.EncodeToString(u.crc.Sum(nil)) }

// whole takes one request.
func (u *upload) whole(ctx context.Context, data []byte) error {
	boundary := rand.Text()
	head := fmt.Appendf(nil, "--%[1]s\r\nContent-Type: application/json\r\n\r\n{\"crc32c\":%[2]q}\r\n--%[1]s\r\nContent-Type: %[3]s\r\n\r\n", boundary, u.checksum(), contentType)
	answer, err := u.api.Do(ctx, remote.Request{
		Method: http.MethodPost, URL: u.start + "multipart", Header: http.Header{"Content-Type": {"multipart/related; boundary=" + boundary}},
		Body: [][]byte{head, data, []byte("\r\n--" + boundary + "--\r\n")},
	})
	if err != nil {
		return err
	}
	return u.checkStored(answer)
}

func (u *upload) checkStored(answer remote.Answer) error {
	var stored struct{ CRC32C string }
	if json.Unmarshal(answer.Body, &stored) != nil || stored.CRC32C == "" {
		return errNotStorage
	} else if stored.CRC32C != u.checksum() {
		return errors.New("the stored object's checksum is not that of what was sent")
	}
	return nil
}

// inParts makes a resumable upload. The object appears with the last part.
func (u *upload) inParts(ctx context.Context, part []byte) (err error) {
	answer, err := u.api.Do(ctx, remote.Request{Method: http.MethodPost, URL: u.start + "resumable", Header: http.Header{"X-Upload-Content-Type": {contentType}}})
	if err != nil {
		return err
	}
	location, err := url.Parse(answer.Header.Get("Location"))
	if err != nil || !location.Query().Has("upload_id") {
		return errNotStorage
	}
	// Only the query is taken, so that parts go to the configured endpoint too.
	session := u.endpoint + "/upload" + u.objects() + "?" + location.RawQuery
	defer func() {
		if err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
			defer cancel()
			_, _ = u.api.Do(ctx, remote.Request{Method: http.MethodDelete, URL: session}) // It would expire by itself.
		}
	}()
	var offset int64
	for last := false; ; {
		if err = u.send(ctx, session, offset, part, last); err != nil || last {
			return err
		}
		offset += int64(len(part))
		if part, last, err = u.parts.Next(); err != nil {
			return err
		}
	}
}

// send goes on until the service has all of a part: it may keep only the start, and says so.
func (u *upload) send(ctx context.Context, session string, offset int64, part []byte, last bool) error {
	end := offset + int64(len(part))
	for {
		// The service's word for "go on" is 308, which a proxy would take for a redirect.
		header := http.Header{"X-Guploader-No-308": {"yes"}, "Content-Type": {contentType}}
		span, total := fmt.Sprintf("%d-%d", offset, end-1), "*"
		if len(part) == 0 {
			span = "*"
		}
		if last {
			total = fmt.Sprint(end)
			header.Set("X-Goog-Hash", "crc32c="+u.checksum())
		}
		header.Set("Content-Range", "bytes "+span+"/"+total)
		answer, err := u.api.Do(ctx, remote.Request{Method: http.MethodPut, URL: session, Header: header, Body: [][]byte{part}})
		if err != nil {
			return err
		}
		if answer.Header.Get("X-Http-Status-Code-Override") != "308" {
			if !last {
				return errNotStorage
			}
			return u.checkStored(answer)
		}
		kept := int64(-1)
		_, _ = fmt.Sscanf(answer.Header.Get("Range"), "bytes=0-%d", &kept) // Without the header it has nothing.
		if kept++; kept <= offset || kept > end {
			return fmt.Errorf("the service has kept %d bytes, expected %d", kept, end)
		}
		if offset, part = kept, part[kept-offset:]; offset == end && !last {
			return nil
		}
	}
}
