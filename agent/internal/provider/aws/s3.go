package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	sdkconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

const (
	attempts = 5
	// An upload holds at most uploaders + 2 parts in memory, and S3's 10,000 parts allow 48 GiB.
	partSize, uploaders = 5 << 20, 2
)

// Buckets are stores in S3, or in anything that speaks its API.
var Buckets = provider.StoreScheme{Form: "s3://bucket/prefix", Open: openBucket, Keys: func(b *config.Backup) []config.Field {
	return []config.Field{
		config.URL("endpoint", "The URL of an S3-compatible service.", &b.Endpoint),
		config.Word("region", "The bucket's region.", &b.Region),
		config.Bool("pathStyle", "Put the bucket in the path, not the host name.", &b.PathStyle),
	}
}}

type bucket struct {
	session      *session
	config       config.Backup
	name, prefix string
}

func openBucket(root hostfs.Root, on config.Platform, at *url.URL, c config.Backup) store.Store {
	s := &session{offEC2: !mayAskEC2(on, onEC2(root)), options: []func(*sdkconfig.LoadOptions) error{
		sdkconfig.WithRegion(c.Region),
		sdkconfig.WithHTTPClient(awshttp.NewBuildableClient().
			WithDialerOptions(func(d *net.Dialer) { d.Timeout = 5 * time.Second }).
			WithTransportOptions(func(t *http.Transport) { t.ResponseHeaderTimeout = time.Minute })),
	}}
	if !s.offEC2 && cmp.Or(c.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL")) == "" {
		s.options = append(s.options, sdkconfig.WithEC2IMDSRegion())
	}
	return &bucket{session: s, config: c, name: at.Host, prefix: strings.Trim(at.Path, "/")}
}

// ownCredentials are those that the SDK finds without the metadata service.
type ownCredentials struct{ sdk.CredentialsProvider }

func (c ownCredentials) Retrieve(ctx context.Context) (sdk.Credentials, error) {
	credentials, err := c.CredentialsProvider.Retrieve(ctx)
	if err != nil {
		err = fmt.Errorf("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for the agent, or for an EC2 instance's role set 'platform: aws': %w", err)
	}
	return credentials, err
}

// client is made for each call; the session keeps the credentials and connections.
func (b *bucket) client(ctx context.Context) (*s3.Client, error) {
	cfg, err := b.session.load(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; check the AWS SDK's settings, or set backup.region", b.config.Store, err)
	}
	if b.session.offEC2 {
		cfg.Credentials = ownCredentials{cfg.Credentials}
	}
	cfg.Region = cmp.Or(cfg.Region, "us-east-1")
	return s3.NewFromConfig(cfg, func(o *s3.Options) {
		if b.config.Endpoint != "" {
			o.BaseEndpoint = &b.config.Endpoint
		}
		o.UsePathStyle = b.config.PathStyle
		// Not every compatible server knows the newer checksums; all check Content-MD5.
		o.RequestChecksumCalculation = sdk.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = sdk.ResponseChecksumValidationWhenRequired
		o.APIOptions = append(o.APIOptions, smithyhttp.AddContentChecksumMiddleware)
		o.Retryer = retry.NewStandard(func(r *retry.StandardOptions) { r.MaxAttempts, r.MaxBackoff = attempts, time.Second })
	}), nil
}

func (b *bucket) key(key string) *string { return sdk.String(path.Join(b.prefix, key)) }

// explain adds the next step to the errors that have one.
func (b *bucket) explain(verb, key string, err error) error {
	if err == nil {
		return nil
	}
	var hint string
	switch code, _ := apiError(err); code {
	case "NoSuchKey":
		if verb == "read" {
			return fmt.Errorf("%s is %w", key, store.ErrNotFound)
		}
	case "NoSuchBucket":
		hint = "; create the bucket, or correct backup.store"
	case "PermanentRedirect", "AuthorizationHeaderMalformed":
		hint = "; set backup.region to the bucket's region"
	case "AccessDenied", "Forbidden":
		hint = "; allow s3:ListBucket, s3:GetObject, s3:PutObject, s3:DeleteObject and s3:AbortMultipartUpload"
	}
	return fmt.Errorf("%s s3://%s/%s: %w%s", verb, b.name, *b.key(key), err, hint)
}

func (b *bucket) List(ctx context.Context, dir string) ([]store.Entry, error) {
	api, err := b.client(ctx)
	if err != nil {
		return nil, err
	}
	prefix := *b.key(dir)
	if prefix != "" {
		prefix += "/"
	}
	var entries []store.Entry
	input := &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: &prefix, Delimiter: sdk.String("/")}
	pages := s3.NewListObjectsV2Paginator(api, input, func(o *s3.ListObjectsV2PaginatorOptions) { o.StopOnDuplicateToken = true })
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, b.explain("list", dir, err)
		}
		// Some other web server's "200 OK" parses as a listing with nothing in it.
		if page.Name == nil && page.IsTruncated == nil {
			return nil, b.explain("list", dir, errors.New("the answer is not an S3 listing; check backup.endpoint"))
		}
		if sdk.ToBool(page.IsTruncated) && !pages.HasMorePages() {
			return nil, b.explain("list", dir, errors.New("the listing is cut short, and names no further page"))
		}
		for _, object := range page.Contents {
			if name := strings.TrimPrefix(sdk.ToString(object.Key), prefix); name != "" {
				entries = append(entries, store.Entry{Name: name, Size: sdk.ToInt64(object.Size), Modified: sdk.ToTime(object.LastModified)})
			}
		}
		for _, sub := range page.CommonPrefixes {
			entries = append(entries, store.Entry{Name: strings.TrimSuffix(strings.TrimPrefix(sdk.ToString(sub.Prefix), prefix), "/"), IsDir: true})
		}
	}
	slices.SortFunc(entries, func(a, b store.Entry) int { return cmp.Compare(a.Name, b.Name) })
	return slices.Compact(entries), nil
}

func (b *bucket) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	api, err := b.client(ctx)
	if err != nil {
		return nil, err
	}
	out, err := api.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: b.key(key)})
	if err != nil {
		return nil, b.explain("read", key, err)
	}
	return &download{ReadCloser: out.Body, resume: func(offset int64) (io.ReadCloser, error) {
		rest, err := api.GetObject(ctx, &s3.GetObjectInput{
			Bucket: &b.name, Key: b.key(key), IfMatch: out.ETag, Range: sdk.String(fmt.Sprintf("bytes=%d-", offset)),
		})
		if err != nil {
			return nil, b.explain("resume", key, err)
		}
		if rest.ContentRange == nil {
			return nil, errors.Join(b.explain("resume", key, errors.New("the server ignored the range")), rest.Body.Close())
		}
		return rest.Body, nil
	}}, nil
}

// download picks up where a broken connection left off; the SDK retries only until the headers arrive.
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
	if d.breaks++; d.breaks >= attempts {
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

func (b *bucket) Put(ctx context.Context, key string, r io.Reader) error {
	api, err := b.client(ctx)
	if err != nil {
		return err
	}
	_, err = transfermanager.New(api, func(o *transfermanager.Options) {
		o.PartSizeBytes, o.MultipartUploadThreshold, o.Concurrency = partSize, partSize, uploaders
		o.RequestChecksumCalculation = sdk.RequestChecksumCalculationWhenRequired
		// Parts of an upload that is never aborted are billed for good, so the abort outlives ctx.
		o.FailTimeout = 5 * time.Second
	}).UploadObject(ctx, &transfermanager.UploadObjectInput{Bucket: &b.name, Key: b.key(key), Body: r})
	return b.explain("write", key, err)
}

func (b *bucket) Delete(ctx context.Context, key string) error {
	api, err := b.client(ctx)
	if err != nil {
		return err
	}
	_, err = api.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: b.key(key)})
	return b.explain("delete", key, err)
}
