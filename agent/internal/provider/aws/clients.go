// Package aws does what a node needs from the AWS APIs: it claims a member's
// volumes and network interface, keeps the members' names current, fetches
// secrets and signals the outcome of a boot.
package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	sdkconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// tryTimeout bounds one try at anything, the SDK's own retries included.
const tryTimeout = 20 * time.Second

// Tags that AWS puts on an instance.
const (
	tagStackID  = "aws:cloudformation:stack-id"
	tagStack    = "aws:cloudformation:stack-name"
	tagResource = "aws:cloudformation:logical-id"
	tagGroup    = "aws:autoscaling:groupName"
)

// session loads the SDK's configuration on first use, and keeps it for its cached credentials.
type session struct {
	// options let a test be several instances in one process.
	options []func(*sdkconfig.LoadOptions) error

	mu     sync.Mutex
	loaded *sdk.Config
	imds   *imds.Client
}

func (s *session) load(ctx context.Context) (sdk.Config, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.loaded == nil {
		cfg, err := sdkconfig.LoadDefaultConfig(ctx, append([]func(*sdkconfig.LoadOptions) error{
			sdkconfig.WithLogger(logging.Nop{}),
			sdkconfig.WithRetryer(func() sdk.Retryer {
				// Callers pace themselves; the SDK's quota would hide the real error.
				return retry.NewStandard(func(o *retry.StandardOptions) {
					o.MaxBackoff, o.RateLimiter = time.Second, ratelimit.None
				})
			}),
		}, s.options...)...)
		if err != nil {
			return sdk.Config{}, fmt.Errorf("load the AWS SDK's settings: %w", err)
		}
		s.loaded, s.imds = &cfg, imds.NewFromConfig(cfg)
	}
	return *s.loaded, nil
}

// in returns the configuration for a region, by default the environment's or the instance's own.
func (s *session) in(ctx context.Context, region string) (sdk.Config, error) {
	cfg, err := s.load(ctx)
	if err != nil {
		return cfg, err
	}
	if cfg.Region = cmp.Or(region, cfg.Region); cfg.Region == "" {
		if cfg.Region, err = s.metadata(ctx, "placement/region"); err != nil {
			return cfg, fmt.Errorf("the region is unknown; set aws.region: %w", err)
		}
	}
	return cfg, nil
}

var errNoMetadata = errors.New("instance metadata has no such entry")

func (s *session) metadata(ctx context.Context, path string) (string, error) {
	if _, err := s.load(ctx); err != nil {
		return "", err
	}
	out, err := s.imds.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	if response := (*smithyhttp.ResponseError)(nil); errors.As(err, &response) && response.HTTPStatusCode() == http.StatusNotFound {
		return "", fmt.Errorf("%s: %w", path, errNoMetadata)
	} else if err != nil {
		return "", fmt.Errorf("read %s from instance metadata: %w", path, err)
	}
	text, err := io.ReadAll(io.LimitReader(out.Content, 4096))
	return strings.TrimSpace(string(text)), errors.Join(err, out.Content.Close())
}

// targetState is where Auto Scaling is taking this instance, or "" if it says nothing.
func (s *session) targetState(ctx context.Context) (string, error) {
	state, err := s.metadata(ctx, "autoscaling/target-lifecycle-state")
	if errors.Is(err, errNoMetadata) {
		return "", nil
	}
	return state, err
}

func isWarmed(state string) bool { return strings.HasPrefix(state, "Warmed:") }

// apiError returns the code and message of an answer from AWS, or nothing if there was no answer.
func apiError(err error) (code, message string) {
	if api := smithy.APIError(nil); errors.As(err, &api) {
		return api.ErrorCode(), api.ErrorMessage()
	}
	return "", ""
}

// failed describes a failed call without its request ID, so that a repeated failure reads the same.
func failed(action string, err error) error {
	code, message := apiError(err)
	_, throttled := retry.DefaultThrottleErrorCodes[code]
	switch {
	case code == "":
		return fmt.Errorf("%s got no answer; check this instance's route to the API and its instance profile: %w", action, err)
	case throttled:
		return fmt.Errorf("%s is throttled (%s); backing off", action, code)
	case code == "UnauthorizedOperation", strings.HasPrefix(code, "AccessDenied"):
		return fmt.Errorf("%s is denied (%s); allow it in the instance's role, as images/aws/policy.json does", action, code)
	}
	return fmt.Errorf("%s failed with %s: %q", action, code, message)
}

func filter(name string, values ...string) ec2types.Filter {
	return ec2types.Filter{Name: &name, Values: values}
}

// tagFilters narrow a listing. EC2 reads * and ? as wildcards, so results still need hasTags.
func tagFilters(tags map[string]string) []ec2types.Filter {
	var filters []ec2types.Filter
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		if tags[key] != "" {
			filters = append(filters, filter("tag:"+key, tags[key]))
		} else {
			filters = append(filters, filter("tag:"+key, "*"))
		}
	}
	return filters
}

func hasTags(have, want map[string]string) bool {
	for key, value := range want {
		if got, ok := have[key]; !ok || value != "" && got != value {
			return false
		}
	}
	return true
}

func tagMap(tags []ec2types.Tag) map[string]string {
	m := make(map[string]string, len(tags))
	for _, tag := range tags {
		m[sdk.ToString(tag.Key)] = sdk.ToString(tag.Value)
	}
	return m
}

// backoff doubles from first to limit, with jitter so that instances launched together drift apart.
type backoff struct {
	first, limit, last time.Duration
}

func (b *backoff) next() time.Duration {
	b.last = min(max(b.first, 2*b.last), b.limit)
	return b.last/2 + rand.N(b.last/2+1)
}

func (b *backoff) reset() { b.last = 0 }

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
