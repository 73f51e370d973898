package aws

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"io"
	"slices"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"golang.org/x/sync/errgroup"
)

// An upload holds at most partBuffers × partSize in memory, and S3's 10,000 parts allow 48 GiB.
const (
	partSize    = 5 << 20
	partBuffers = 3
)

func contentMD5(data []byte) *string {
	sum := md5.Sum(data)
	return sdk.String(base64.StdEncoding.EncodeToString(sum[:]))
}

func (b *bucket) Put(ctx context.Context, key string, r io.Reader) error {
	api, err := b.client(ctx)
	if err != nil {
		return err
	}
	first, err := io.ReadAll(io.LimitReader(r, partSize))
	if err != nil {
		return err
	}
	if len(first) < partSize {
		_, err = api.PutObject(ctx, &s3.PutObjectInput{
			Bucket: &b.name, Key: b.key(key), Body: bytes.NewReader(first), ContentMD5: contentMD5(first),
		})
		return b.explain("write", key, err)
	}

	upload, err := api.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: &b.name, Key: b.key(key)})
	if err != nil {
		return b.explain("write", key, err)
	}
	parts, err := b.uploadParts(ctx, api, key, upload.UploadId, first, r)
	if err == nil {
		_, err = api.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
			Bucket: &b.name, Key: b.key(key), UploadId: upload.UploadId, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
		})
	}
	if err != nil {
		// Parts of an upload that is never aborted are billed for good.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_, _ = api.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &b.name, Key: b.key(key), UploadId: upload.UploadId})
	}
	return b.explain("write", key, err)
}

func (b *bucket) uploadParts(ctx context.Context, api *s3.Client, key string, uploadID *string, part []byte, rest io.Reader) ([]types.CompletedPart, error) {
	var mu sync.Mutex
	var parts []types.CompletedPart
	free := make(chan *bytes.Buffer, partBuffers)
	for range partBuffers - 1 {
		free <- &bytes.Buffer{}
	}
	group, ctx := errgroup.WithContext(ctx)
	var readErr error
	for number := int32(1); len(part) > 0 && readErr == nil; number++ {
		data := part
		group.Go(func() error {
			defer func() { free <- bytes.NewBuffer(data[:0]) }()
			out, err := api.UploadPart(ctx, &s3.UploadPartInput{
				Bucket: &b.name, Key: b.key(key), UploadId: uploadID, PartNumber: &number,
				Body: bytes.NewReader(data), ContentMD5: contentMD5(data),
			})
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			parts = append(parts, types.CompletedPart{ETag: out.ETag, PartNumber: &number})
			return nil
		})
		buffer := <-free
		buffer.Grow(partSize + bytes.MinRead)
		// Not io.ReadFull, which reports a short last part and a reader that was cut short alike.
		_, readErr = buffer.ReadFrom(io.LimitReader(rest, partSize))
		part, readErr = buffer.Bytes(), cmp.Or(readErr, ctx.Err())
	}
	if err := cmp.Or(group.Wait(), readErr); err != nil {
		return nil, err
	}
	slices.SortFunc(parts, func(a, b types.CompletedPart) int { return cmp.Compare(*a.PartNumber, *b.PartNumber) })
	return parts, nil
}
