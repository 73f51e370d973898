package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
)

// Resuming picks a download up where a broken connection left off. Retries reach only as far as the headers.
func Resuming(body io.ReadCloser, resume func(offset int64) (io.ReadCloser, error)) io.ReadCloser {
	return &download{ReadCloser: body, resume: resume}
}

type download struct {
	io.ReadCloser
	resume func(offset int64) (io.ReadCloser, error)
	offset int64
	breaks int
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	d.offset += int64(n)
	if err == nil || err == io.EOF {
		return n, err
	}
	if d.breaks++; d.breaks >= Attempts {
		return n, fmt.Errorf("the download broke %d times: %w", d.breaks, err)
	}
	rest, err := d.resume(d.offset)
	if err != nil {
		return n, err
	}
	_ = d.Close()
	d.ReadCloser = rest
	return n, nil
}

// From is the Range header that asks for the rest of an object.
func From(offset int64) string { return fmt.Sprintf("bytes=%d-", offset) }

// Rest returns the body of an answer to From, if its Content-Range says that it is what was asked for.
func Rest(offset int64, contentRange string, body io.ReadCloser) (io.ReadCloser, error) {
	if !strings.HasPrefix(contentRange, fmt.Sprintf("bytes %d-", offset)) {
		return nil, errors.Join(errors.New("the server ignored the range"), body.Close())
	}
	return body, nil
}

// Resume asks for the rest of an object. The request must name the version that is being read.
func (c Client) Resume(ctx context.Context, r Request, offset int64) (io.ReadCloser, error) {
	header := http.Header{"Range": {From(offset)}}
	maps.Copy(header, r.Header)
	r.Header = header
	rest, err := c.Open(ctx, r)
	if err != nil {
		return nil, err
	}
	return Rest(offset, rest.Header.Get("Content-Range"), rest.Body)
}
