package aws

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// maxSecret is far above any key or certificate bundle.
const maxSecret = 1 << 20

// The places that a CA can be read from.
var (
	Parameters = provider.SecretScheme{Form: "ssm:///parameter", Open: fetcher}
	Objects    = provider.SecretScheme{Form: "s3://bucket/key", Open: fetcher}
)

func fetcher(root hostfs.Root, cfg *config.Config) provider.Fetch {
	s := &session{offEC2: !mayAskEC2(cfg.Platform, onEC2(root))}
	return func(ctx context.Context, url string) ([]byte, error) {
		data, err := s.fetch(ctx, sectionOf(cfg).Region, url)
		if err != nil && s.offEC2 {
			err = fmt.Errorf("%w; an instance's role and region are used only with 'platform: aws', or where EC2 is detected", err)
		}
		return data, err
	}
}

func (s *session) fetch(ctx context.Context, region, url string) (data []byte, err error) {
	scheme, name, _ := strings.Cut(url, "://")
	bucket, key, _ := strings.Cut(name, "/")
	if (scheme != "ssm" || name == "") && (scheme != "s3" || bucket == "" || key == "") {
		return nil, fmt.Errorf("cannot fetch %q: expected ssm://PARAMETER or s3://BUCKET/KEY", url)
	}
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	cfg, err := s.in(ctx, region)
	if err == nil && scheme == "ssm" {
		data, err = fetchParameter(ctx, cfg, name)
	} else if err == nil {
		data, err = fetchObject(ctx, cfg, bucket, key)
	}
	if err != nil {
		return nil, fmt.Errorf("fetch %s: %w", url, err)
	}
	return data, nil
}

func fetchParameter(ctx context.Context, cfg sdk.Config, name string) ([]byte, error) {
	// A name in a hierarchy always begins with a slash, which ssm://a/b leaves out.
	if strings.Contains(name, "/") && !strings.HasPrefix(name, "/") && !strings.HasPrefix(name, "arn:") {
		name = "/" + name
	}
	out, err := ssm.NewFromConfig(cfg).GetParameter(ctx, &ssm.GetParameterInput{Name: &name, WithDecryption: sdk.Bool(true)})
	if code, _ := apiError(err); code == "ParameterNotFound" {
		return nil, fmt.Errorf("%s has no parameter %s; create it with 'aws ssm put-parameter --type SecureString'", cfg.Region, name)
	} else if err != nil {
		return nil, failed("ssm:GetParameter", err)
	}
	if out.Parameter == nil || out.Parameter.Value == nil {
		return nil, errors.New("ssm:GetParameter answered without a value")
	}
	return []byte(*out.Parameter.Value), nil
}

func fetchObject(ctx context.Context, cfg sdk.Config, bucket, key string) ([]byte, error) {
	out, err := (&bucketRegion{bucket: bucket}).client(ctx, cfg).GetObject(ctx, &s3.GetObjectInput{Bucket: &bucket, Key: &key})
	if err != nil {
		return nil, failed("s3:GetObject", err)
	}
	data, err := io.ReadAll(io.LimitReader(out.Body, maxSecret+1))
	if len(data) > maxSecret {
		err = errors.New("the object is over 1 MiB; expected a PEM file")
	}
	return data, errors.Join(err, out.Body.Close())
}
