// Package aws is the platform aws: it reads EC2's metadata, claims a member's volumes and network interface,
// keeps the members' names current, and signals the outcome of a boot. S3 and SSM serve on any platform.
package aws

import (
	"os"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

const platform config.Platform = "aws"

const sourceRegion = "AWSRegion"

// Provider is the platform aws.
type Provider struct{ provider.Network }

// Name implements provider.Provider.
func (Provider) Name() config.Platform { return platform }

// Detect looks for EC2's hardware, or for an image that was made for it.
func (Provider) Detect(root hostfs.Root, _ config.Source) provider.Evidence {
	return provider.DetectedIf(onEC2(root))
}

func onEC2(root hostfs.Root) bool {
	if strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		return false
	}
	kernel := " " + provider.Text(root, "/proc/cmdline") + " "
	return os.Getenv(imdsEndpointVariable) != "" || provider.Text(root, "/sys/class/dmi/id/sys_vendor") == "Amazon EC2" ||
		// Xen instances. One UUID in 4096 starts with ec2 by chance, so that is no evidence.
		strings.HasSuffix(provider.Text(root, "/sys/class/dmi/id/bios_version"), ".amazon") ||
		strings.Contains(kernel, " ignition.platform.id=aws ") || strings.Contains(kernel, " flatcar.oem.id=ec2 ")
}

// mayAskEC2 says whether EC2's metadata service may be asked for a region or credentials.
func mayAskEC2(configured config.Platform, detected bool) bool {
	return provider.MayAsk(configured, platform, detected)
}

// Section implements provider.Configurable.
func (Provider) Section() config.Section {
	return &section{Signal: listeners{Deadline: 10 * time.Minute}}
}

// section is the key aws. It is stored, so no JSON name may ever change.
type section struct {
	Region        string            `json:"Region"`
	InterfaceTags map[string]string `json:"InterfaceTags"`
	HostsFile     bool              `json:"HostsFile"`
	Route53ZoneID string            `json:"Route53ZoneID"`
	Signal        listeners         `json:"Signal"`
	// TerminationHook is empty if nothing holds the instance back.
	TerminationHook string `json:"TerminationHook,omitempty"`
}

type listeners struct {
	CloudFormation bool          `json:"CloudFormation"`
	Stack          string        `json:"Stack"`
	Resource       string        `json:"Resource"`
	LifecycleHook  string        `json:"LifecycleHook"`
	Deadline       time.Duration `json:"Deadline"`
}

func sectionOf(cfg *config.Config) *section { return config.SectionOf[section](cfg) }

func (s *section) Describe() config.Description {
	return config.Description{StoredAs: "AWS", Source: config.Source{sourceRegion: s.Region}, Key: config.Object("aws", "What the agent does through the AWS APIs.",
		config.Word("region", "Default: the instance's own.", &s.Region),
		config.Tags("interfaceTags", "Tags that select the members' network interfaces.", &s.InterfaceTags),
		config.Bool("hostsFile", "Keep the members' names in /etc/hosts.", &s.HostsFile),
		config.Word("route53ZoneID", "The hosted zone that gets a record for this member.", &s.Route53ZoneID),
		config.Word("terminationHook", "The Auto Scaling lifecycle hook that holds back this instance until etcd can spare it.", &s.TerminationHook),
		config.Object("signal", "Whom to tell that this node is ready, or has failed.",
			config.Bool("cloudFormation", "Signal the CloudFormation stack.", &s.Signal.CloudFormation),
			config.Word("stack", "Default: from the instance's tags.", &s.Signal.Stack),
			config.Word("resource", "Default: from the instance's tags.", &s.Signal.Resource),
			config.Word("lifecycleHook", "The Auto Scaling lifecycle hook to complete.", &s.Signal.LifecycleHook),
			config.Duration("deadline", "When to signal failure. Default 10m.", &s.Signal.Deadline),
		),
	)}
}
