package aws

import (
	"context"
	"errors"
	"regexp"
	"sync/atomic"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	endpoints "github.com/aws/smithy-go/endpoints"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/etcdboot/etcdboot/agent/internal/provider/remote"
)

const regionHeader = "X-Amz-Bucket-Region"

var (
	regionName     = regexp.MustCompile(`^[A-Za-z0-9-]{1,63}$`)
	expectedRegion = regexp.MustCompile(`expecting '?([A-Za-z0-9-]+)`)
)

// bucketRegion is where S3 has said that a bucket is. The SDK follows no such hint by itself.
type bucketRegion struct {
	bucket string
	learnt atomic.Pointer[string]
}

// client returns one that tries again in the right region, and starts there the next time.
func (r *bucketRegion) client(ctx context.Context, cfg sdk.Config, options ...func(*s3.Options)) *s3.Client {
	ask := func() string {
		out, err := s3.NewFromConfig(cfg, options...).HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &r.bucket})
		if err != nil {
			return regionInHeader(err)
		}
		return sdk.ToString(out.BucketRegion)
	}
	return s3.NewFromConfig(cfg, append(options, func(o *s3.Options) {
		o.EndpointResolverV2 = regionResolver{o.EndpointResolverV2, r}
		o.Retryer = retry.NewStandard(func(s *retry.StandardOptions) {
			s.MaxAttempts, s.MaxBackoff = remote.Attempts, remote.MaxBackoff
			s.Retryables = append(s.Retryables, retry.IsErrorRetryableFunc(func(err error) sdk.Ternary { return r.learn(err, ask) }))
		})
	})...)
}

// learn says whether an error is cured by another region.
func (r *bucketRegion) learn(err error, ask func() string) sdk.Ternary {
	code, message := apiError(err)
	if !isWrongRegion(code) {
		return sdk.UnknownTernary
	}
	region := regionInHeader(err)
	if match := expectedRegion.FindStringSubmatch(message); region == "" && match != nil {
		region = match[1]
	} else if region == "" {
		region = ask()
	}
	if !regionName.MatchString(region) {
		return sdk.UnknownTernary
	}
	r.learnt.Store(&region)
	return sdk.TrueTernary
}

// isWrongRegion knows the answer of another region, of the right one to a wrong signature, and about an opt-in region.
func isWrongRegion(code string) bool {
	return code == "PermanentRedirect" || code == "AuthorizationHeaderMalformed" || code == "IllegalLocationConstraintException"
}

func regionInHeader(err error) string {
	if answer, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && answer.Response != nil && answer.Response.Response != nil {
		return answer.Response.Header.Get(regionHeader)
	}
	return ""
}

// regionResolver is asked before each attempt, for the host and for the region to sign with.
type regionResolver struct {
	s3.EndpointResolverV2
	region *bucketRegion
}

func (r regionResolver) ResolveEndpoint(ctx context.Context, p s3.EndpointParameters) (endpoints.Endpoint, error) {
	if learnt := r.region.learnt.Load(); learnt != nil {
		p.Region = learnt
	}
	return r.EndpointResolverV2.ResolveEndpoint(ctx, p)
}
