// Package provider says what a platform can offer the agent, and finds the one to ask.
// Each platform is a package below this one, which only the program's main imports.
package provider

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// Provider is all that a platform must offer. It may also be Configurable, a Claimer, a KopsCloud, a Signaler or a volume.Namer.
type Provider interface {
	// Name is the value of the platform key.
	Name() config.Platform
	// Detect goes by this machine and the configuration alone. It uses no network.
	Detect(root hostfs.Root, source config.Source) Evidence
	// Read asks the platform once. An error means unknown; tags that alone are unreadable are Identity.TagsErr.
	Read(ctx context.Context, root hostfs.Root, source config.Source) (Metadata, error)
}

// Evidence is what speaks for a platform.
type Evidence int

// The kinds of evidence.
const (
	NoEvidence Evidence = iota
	Detected
	Configured
)

// DetectedIf is the evidence of a look at the machine.
func DetectedIf(found bool) Evidence { return map[bool]Evidence{true: Detected}[found] }

// MayAsk says whether a cloud's metadata service may be asked; elsewhere its address is anybody's.
// Under most platforms that is left to detection: cloud-init and Afterburn run in clouds too.
func MayAsk(configured, cloud config.Platform, detected bool) bool {
	return configured == cloud || configured != config.PlatformNone && detected
}

// Metadata is one reading of the platform.
type Metadata struct {
	Identity Identity
	// UserData is as the platform gave it: packed, and perhaps not ours.
	UserData []byte
}

// Configurable is a platform with a top-level key of its own.
type Configurable interface{ Section() config.Section }

// Claimer is a cloud from which a machine takes its member's volumes, address or name.
type Claimer interface {
	// NewClaim does no I/O. A member that is not empty is the only one that will be claimed.
	NewClaim(root hostfs.Root, member string, log *slog.Logger) Claim
}

// Claim is this machine's hold on one member. Its methods may be called concurrently.
type Claim interface {
	// Prepare makes one try at holding a member, and paces its own calls. An error is the reason to wait; the clusters
	// that need not are returned with it. While the last claim's devices are present it does not ask the cloud.
	Prepare(ctx context.Context, cfg *config.Config, id Identity) (Prepared, error)
	// Cached goes by the last claim alone. It changes nothing, asks nobody, and waits for no other method.
	Cached(cfg *config.Config) (Prepared, error)
	// Maintain keeps what Prepare set up current until ctx ends, and looks again soon when refresh receives.
	Maintain(ctx context.Context, refresh <-chan struct{})
}

// Prepared is a configuration with nothing left for a cloud to fill in.
type Prepared struct {
	// Config is a copy in which volumes are selected by serial or device, and members
	// and mount points are filled in. It lacks clusters that the claimed member is not in.
	Config *config.Config
	// Members maps a cluster's name to the member claimed in it.
	Members map[string]string
	// Warning says why the members' addresses may be out of date.
	Warning string
}

// Runnable leaves out the clusters whose volumes are still to be claimed.
func (p Prepared) Runnable() Prepared {
	if p.Config != nil {
		cfg := *p.Config
		cfg.Clusters, p.Config = slices.DeleteFunc(slices.Clone(cfg.Clusters), config.Cluster.Tagged), &cfg
	}
	return p
}

// Signaler is a platform on which something may wait to hear how a boot went.
type Signaler interface {
	// Listener does no I/O. If nobody is to be told, its error says how to change that.
	Listener(root hostfs.Root, cfg *config.Config, id Identity, log *slog.Logger) (Listener, error)
	// Presume fills in whom to tell where a broken configuration does not say.
	Presume(r config.Remnant, id Identity)
}

// Listener is whoever waits for this machine.
type Listener interface {
	// Watch tells the outcome, once in each boot. Before a failure it calls evidence, which should save whatever
	// must outlive the machine. It returns when the outcome is delivered, nobody is waiting for it, or ctx ends.
	Watch(ctx context.Context, progress func() decide.Readiness, evidence func()) error
	// Tell sends an operator's verdict, whatever was or was not sent before.
	Tell(ctx context.Context, success bool) error
}

// Terminator is a platform that can hold back a machine's end until etcd can spare it.
type Terminator interface {
	// HoldTermination returns when ctx ends, or once it has let the machine go.
	// mayGo blocks until the node may go down, and withdraws when its context ends.
	HoldTermination(ctx context.Context, cfg func() *config.Config, id Identity, mayGo func(context.Context) error, log *slog.Logger)
}

// EvidenceTimeout keeps a dead store from holding back the failure signal.
const EvidenceTimeout = 30 * time.Second
