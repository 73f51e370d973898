package azure

import (
	"context"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/etcdboot/etcdboot/agent/internal/provider/remote"
)

func (c *container) Put(ctx context.Context, key string, r io.Reader) error {
	return c.explain("write", key, c.upload(ctx, c.blobURL(key), remote.Parts{From: r}))
}

// upload sends a small blob in one request. A large one's blocks are unseen until their list is sent;
// without it Azure drops them by itself, and offers no other way.
func (c *container) upload(ctx context.Context, blob string, parts remote.Parts) error {
	part, last, err := parts.Next()
	if err != nil {
		return err
	} else if last {
		return c.put(ctx, blob, http.Header{"X-Ms-Blob-Type": {"BlockBlob"}}, part)
	}
	// With IDs of their own, two uploads of one blob cannot mix.
	upload, list := rand.Text(), []byte(`<?xml version="1.0" encoding="utf-8"?><BlockList>`)
	for block := 0; len(part) > 0; block++ {
		id := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%.24s%06d", upload, block))
		list = fmt.Appendf(list, "<Latest>%s</Latest>", id)
		if err := c.put(ctx, blob+"?comp=block&blockid="+url.QueryEscape(id), http.Header{}, part); err != nil {
			return err
		} else if last {
			break
		}
		if part, last, err = parts.Next(); err != nil {
			return err
		}
	}
	return c.put(ctx, blob+"?comp=blocklist", http.Header{}, append(list, "</BlockList>"...))
}

func (c *container) put(ctx context.Context, to string, header http.Header, data []byte) error {
	sum := md5.Sum(data)
	header.Set("Content-MD5", base64.StdEncoding.EncodeToString(sum[:]))
	_, err := c.do(ctx, remote.Request{Method: http.MethodPut, URL: to, Header: header, Body: [][]byte{data}})
	return err
}
