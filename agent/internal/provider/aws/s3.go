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
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	sdkconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/provider/remote"
)

// An upload holds at most uploaders + 2 parts in memory, and S3's 10,000 parts allow 48 GiB.
const partSize, uploaders = remote.PartSize, 2

var errNotS3 = errors.New("the answer is not S3's; check backup.endpoint and any proxy")

// Buckets are stores in S3, or in anything that speaks its API.
var Buckets = provider.StoreScheme{Form: "s3://bucket/prefix", Open: openBucket, Keys: func(b *config.Backup) []config.Field {
	return []config.Field{
		config.URL("endpoint", "The URL of an S3-compatible service, or another than the cloud's usual one.", &b.Endpoint),
		config.Word("region", "The S3 region to try first.", &b.Region),
		config.Bool("pathStyle", "Put the bucket in the path, not the host name.", &b.PathStyle),
	}
}}

type bucket struct {
	session      *session
	config       config.Backup
	name, prefix string
	region       *bucketRegion
}

func openBucket(root hostfs.Root, on config.Platform, at *url.URL, c config.Backup) (store.Store, error) {
	s := &session{offEC2: !mayAskEC2(on, onEC2(root)), options: []func(*sdkconfig.LoadOptions) error{
		sdkconfig.WithRegion(c.Region),
		sdkconfig.WithHTTPClient(awshttp.NewBuildableClient().
			WithDialerOptions(func(d *net.Dialer) { d.Timeout = remote.DialTimeout }).
			WithTransportOptions(func(t *http.Transport) { t.ResponseHeaderTimeout = remote.AnswerTimeout })),
	}}
	// kops gives the keys of another S3 these names, so that EC2 is still called with the instance's role.
	if id, secret := os.Getenv("S3_ACCESS_KEY_ID"), os.Getenv("S3_SECRET_ACCESS_KEY"); c.Endpoint != "" && id != "" {
		s.options = append(s.options, sdkconfig.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(id, secret, "")))
	}
	if !s.offEC2 && cmp.Or(c.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL")) == "" {
		s.options = append(s.options, sdkconfig.WithEC2IMDSRegion())
	}
	return &bucket{session: s, config: c, name: at.Host, prefix: strings.Trim(at.Path, "/"), region: &bucketRegion{bucket: at.Host}}, nil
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
	return b.region.client(ctx, cfg, func(o *s3.Options) {
		if b.config.Endpoint != "" {
			o.BaseEndpoint = &b.config.Endpoint
		}
		o.UsePathStyle = b.config.PathStyle
		// Not every compatible server knows the newer checksums; all check Content-MD5.
		o.RequestChecksumCalculation = sdk.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = sdk.ResponseChecksumValidationWhenRequired
		o.APIOptions = append(o.APIOptions, smithyhttp.AddContentChecksumMiddleware)
		o.HTTPSignerV4 = portableSigner{o.HTTPSignerV4}
	}), nil
}

func (b *bucket) key(key string) *string { return sdk.String(path.Join(b.prefix, key)) }

// explain adds the next step to the errors that have one.
func (b *bucket) explain(verb, key string, err error) error {
	if err == nil {
		return nil
	}
	var hint string
	switch code, _ := apiError(err); {
	case code == "NoSuchKey" && verb == "read":
		return fmt.Errorf("%s is %w", key, store.ErrNotFound)
	case code == "NoSuchKey" && verb == "delete":
		// Google says so, where Amazon says nothing.
		return nil
	case code == "NoSuchBucket":
		hint = "; create the bucket, or correct backup.store"
	case isWrongRegion(code):
		hint = "; set backup.region to the bucket's region"
	case code == "AccessDenied", code == "Forbidden":
		hint = "; allow s3:ListBucket, s3:GetObject, s3:PutObject, s3:DeleteObject and s3:AbortMultipartUpload"
	}
	return fmt.Errorf("%s s3://%s/%s: %w%s", verb, b.name, *b.key(key), err, hint)
}

func (b *bucket) List(ctx context.Context, dir string) ([]store.Entry, error) {
	api, err := b.client(ctx)
	if err != nil {
		return nil, err
	}
	listing := remote.NewListing(b.prefix, dir)
	entries, err := listing.Gather(func(token string) (string, error) {
		input := &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: &listing.Prefix, Delimiter: sdk.String("/")}
		if token != "" {
			input.ContinuationToken = &token
		}
		page, err := api.ListObjectsV2(ctx, input)
		if err != nil {
			return "", err
		}
		// Some other web server's "200 OK" parses as a listing with nothing in it.
		if page.Name == nil && page.IsTruncated == nil {
			return "", errors.New("the answer is not an S3 listing; check backup.endpoint")
		}
		for _, object := range page.Contents {
			listing.AddObject(sdk.ToString(object.Key), sdk.ToInt64(object.Size), sdk.ToTime(object.LastModified))
		}
		for _, sub := range page.CommonPrefixes {
			listing.AddDir(sdk.ToString(sub.Prefix))
		}
		if !sdk.ToBool(page.IsTruncated) {
			return "", nil
		} else if sdk.ToString(page.NextContinuationToken) == "" {
			return "", errors.New("the listing is cut short, and names no further page")
		}
		return *page.NextContinuationToken, nil
	})
	return entries, b.explain("list", dir, err)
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
	if out.ETag == nil {
		return nil, errors.Join(b.explain("read", key, errNotS3), out.Body.Close())
	}
	return remote.Resuming(out.Body, func(offset int64) (io.ReadCloser, error) {
		rest, err := api.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: b.key(key), IfMatch: out.ETag, Range: sdk.String(remote.From(offset))})
		if err != nil {
			return nil, b.explain("resume", key, err)
		}
		body, err := remote.Rest(offset, sdk.ToString(rest.ContentRange), rest.Body)
		return body, b.explain("resume", key, err)
	}), nil
}

// uploads keeps the transfer manager from a panic on some other web server's "200 OK".
type uploads struct{ *s3.Client }

func (u uploads) CreateMultipartUpload(ctx context.Context, in *s3.CreateMultipartUploadInput, options ...func(*s3.Options)) (*s3.CreateMultipartUploadOutput, error) {
	out, err := u.Client.CreateMultipartUpload(ctx, in, options...)
	if err == nil && out.UploadId == nil {
		return nil, errNotS3
	}
	return out, err
}

func (b *bucket) Put(ctx context.Context, key string, r io.Reader) error {
	api, err := b.client(ctx)
	if err != nil {
		return err
	}
	out, err := transfermanager.New(uploads{api}, func(o *transfermanager.Options) {
		o.PartSizeBytes, o.MultipartUploadThreshold, o.Concurrency = partSize, partSize, uploaders
		o.RequestChecksumCalculation = sdk.RequestChecksumCalculationWhenRequired
		// Parts of an upload that is never aborted are billed for good, so the abort outlives ctx.
		o.FailTimeout = 5 * time.Second
	}).UploadObject(ctx, &transfermanager.UploadObjectInput{Bucket: &b.name, Key: b.key(key), Body: r})
	if err == nil && sdk.ToString(out.ETag) == "" {
		err = errNotS3
	}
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
