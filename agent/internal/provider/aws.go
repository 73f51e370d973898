package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const (
	imdsEndpointVariable = "AWS_EC2_METADATA_SERVICE_ENDPOINT"
	// requestTimeout bounds one request to a metadata service.
	requestTimeout = 3 * time.Second
	apiTimeout     = 10 * time.Second
)

func onEC2(root hostfs.Root) bool {
	if strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		return false
	}
	return os.Getenv(imdsEndpointVariable) != "" ||
		evidence(root, "/sys/class/dmi/id/sys_vendor") == "Amazon EC2" ||
		// Xen instances. One UUID in 4096 starts with ec2 by chance, so that is no evidence.
		strings.HasSuffix(evidence(root, "/sys/class/dmi/id/bios_version"), ".amazon") ||
		strings.Contains(" "+evidence(root, "/proc/cmdline")+" ", " ignition.platform.id=aws ") ||
		strings.Contains(" "+evidence(root, "/proc/cmdline")+" ", " flatcar.oem.id=ec2 ")
}

// directClient bypasses proxies: metadata services know their callers by source address.
func directClient() *http.Client {
	return &http.Client{Timeout: requestTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
}

// tokenWatcher notices a token request that goes unanswered. The SDK's errors do not tell.
type tokenWatcher struct {
	client     *http.Client
	unanswered atomic.Bool
}

func (w *tokenWatcher) Do(request *http.Request) (*http.Response, error) {
	response, err := w.client.Do(request)
	if request.Method == http.MethodPut {
		var netErr net.Error
		w.unanswered.Store(errors.As(err, &netErr) && netErr.Timeout())
	}
	return response, err
}

type instanceMetadata struct{ client *imds.Client }

func readAWS(ctx context.Context, region string) (Metadata, error) {
	watcher := &tokenWatcher{client: directClient()}
	options := imds.Options{HTTPClient: watcher, Retryer: aws.NopRetryer{}, EnableFallback: aws.FalseTernary, Logger: logging.Nop{}}
	if strings.EqualFold(os.Getenv(imdsEndpointVariable+"_MODE"), "IPv6") {
		options.EndpointMode = imds.EndpointModeStateIPv6
	}
	service := instanceMetadata{imds.New(options)}
	m, err := service.read(ctx)
	if err != nil && watcher.unanswered.Load() {
		return m, errors.New("the IMDSv2 token request got no answer; in a container, the usual cause is a hop limit of 1: use the host's network, " +
			"or run 'aws ec2 modify-instance-metadata-options --instance-id ID --http-put-response-hop-limit 2'")
	} else if err != nil {
		return m, fmt.Errorf("%w; check that instance metadata is enabled, or set 'platform: none'", err)
	}
	id := &m.Identity
	if id.Tags, err = service.tags(ctx); isNotFound(err) {
		if id.Tags, err = describeTags(ctx, id.InstanceID, cmp.Or(region, id.Region)); err != nil {
			err = fmt.Errorf("they are not in instance metadata, and the EC2 API said: %w", err)
		}
	}
	if err != nil {
		id.TagsErr = fmt.Errorf("the instance's tags are unreadable: %w; allow ec2:DescribeTags, run 'aws ec2 modify-instance-metadata-options "+
			"--instance-id %s --instance-metadata-tags enabled', or do without tags by passing --member or setting 'platform: none'", err, id.InstanceID)
	}
	return m, nil
}

func (s instanceMetadata) read(ctx context.Context) (m Metadata, err error) {
	id := &m.Identity
	if id.InstanceID, err = s.get(ctx, "instance-id"); err != nil {
		return m, err
	}
	for path, into := range map[string]*string{"local-hostname": &id.Hostname, "placement/region": &id.Region, "placement/availability-zone": &id.Zone} {
		if *into, err = s.get(ctx, path); err != nil && !isNotFound(err) {
			return m, err
		}
	}
	// A DHCP option set with several domains lists them all.
	id.Hostname, _, _ = strings.Cut(id.Hostname, " ")
	out, err := s.client.GetUserData(ctx, &imds.GetUserDataInput{})
	if isNotFound(err) {
		return m, nil
	} else if err != nil {
		return m, err
	}
	m.UserData, err = readBounded(out.Content)
	return m, err
}

func (s instanceMetadata) get(ctx context.Context, path string) (string, error) {
	out, err := s.client.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	if err != nil {
		return "", err
	}
	data, err := readBounded(out.Content)
	return strings.TrimSpace(string(data)), err
}

func (s instanceMetadata) tags(ctx context.Context) (map[string]string, error) {
	keys, err := s.get(ctx, "tags/instance")
	if err != nil {
		return nil, err
	}
	tags := map[string]string{}
	for _, key := range strings.Fields(keys) {
		if tags[key], err = s.get(ctx, "tags/instance/"+key); err != nil {
			return nil, err
		}
	}
	return tags, nil
}

func isNotFound(err error) bool {
	var response *smithyhttp.ResponseError
	return errors.As(err, &response) && response.HTTPStatusCode() == http.StatusNotFound
}

func describeTags(ctx context.Context, instanceID, region string) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	cfg, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithRegion(region), awsconfig.WithRetryMaxAttempts(1), awsconfig.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, err
	}
	// The SDK's paginator would put the client in an interface, and so link all of EC2's operations.
	client, in := ec2.NewFromConfig(cfg), &ec2.DescribeTagsInput{
		Filters: []ec2types.Filter{{Name: aws.String("resource-id"), Values: []string{instanceID}}},
	}
	tags := map[string]string{}
	for more := true; more; {
		page, err := client.DescribeTags(ctx, in)
		if err != nil {
			return nil, err
		}
		in.NextToken, more = page.NextToken, aws.ToString(page.NextToken) != ""
		for _, tag := range page.Tags {
			tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
		}
	}
	return tags, nil
}
