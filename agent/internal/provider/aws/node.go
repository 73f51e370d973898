package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostsfile"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

var errUnclaimed = errors.New("this instance has not claimed a member for this configuration; 'etcdboot run' attaches one")

// Node is this instance's hold on one member. Its methods may be called concurrently.
type Node struct {
	root    hostfs.Root
	member  string
	log     *slog.Logger
	session *session
	nudge   chan struct{}

	// mu guards the fields below, the record and the hosts file.
	mu sync.Mutex
	// accepted holds the attach calls that succeeded, by resource ID.
	accepted map[string]acceptance
	// A failed try is not repeated before notBefore; until then its error stands.
	pace      backoff
	notBefore time.Time
	lastErr   error
	// hostsFailing keeps one fault from being logged on every try.
	hostsFailing bool
	// cfg and id are those of the last Prepare that succeeded.
	cfg *config.Config
	id  provider.Identity
}

type acceptance struct {
	position string
	at       time.Time
}

// NewNode does no I/O. A member that is not empty is the only one it will claim.
func NewNode(root hostfs.Root, member string, log *slog.Logger) *Node {
	return &Node{
		root: root, member: member, log: log, session: &session{}, nudge: make(chan struct{}, 1),
		accepted: map[string]acceptance{}, pace: backoff{first: 250 * time.Millisecond, limit: 8 * time.Second},
	}
}

// Uses reports whether a configuration gives a Node anything to do.
func Uses(cfg *config.Config) bool {
	return len(taggedClusters(cfg)) > 0 || len(cfg.AWS.InterfaceTags) > 0 || cfg.AWS.Route53ZoneID != ""
}

// Cached is Prepare from the last claim alone. It changes nothing and asks nobody.
func (n *Node) Cached(cfg *config.Config) (Prepared, error) {
	r, _ := readRecord(n.root)
	p, err := r.apply(n.root, cfg)
	if p.Config != nil {
		// A cluster that lacks its volume says so itself.
		return p, nil
	}
	return p, err
}

// Prepare makes one try at holding a member, with its link up and its name in
// the hosts file. An error is the reason to wait; the clusters that need not are returned with it.
// While the last claim's devices
// are present it makes no call to AWS, and otherwise it paces its own calls.
func (n *Node) Prepare(ctx context.Context, cfg *config.Config, id provider.Identity) (Prepared, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !Uses(cfg) {
		n.cfg = nil
		return Prepared{Config: cfg}, nil
	}
	r, _ := readRecord(n.root)
	if id.InstanceID != "" && r.Instance != id.InstanceID {
		r = record{} // It was baked into the image.
	}
	p, err := n.resume(r, cfg)
	switch {
	case err == nil:
	case time.Now().Before(n.notBefore):
		err = n.lastErr
	case p.Config != nil && n.cfg == nil:
		// What is here starts before EC2 is asked for the rest.
	default:
		if r, err = n.acquire(ctx, cfg, id, r); err == nil {
			p, err = n.resume(r, cfg)
		}
		if err != nil {
			n.lastErr, n.notBefore = err, time.Now().Add(n.pace.next())
		}
	}
	if p.Config == nil {
		return p, err
	}
	p.Config.Clusters = slices.DeleteFunc(p.Config.Clusters, isTagged)
	if err == nil {
		n.pace.reset()
	}
	first := n.cfg == nil
	n.cfg, n.id = cfg, id
	if first {
		n.Refresh()
	}
	return p, err
}

// resume puts a record into effect on this machine.
func (n *Node) resume(r record, cfg *config.Config) (Prepared, error) {
	p, lack := r.apply(n.root, cfg)
	if p.Config != nil && len(cfg.AWS.InterfaceTags) > 0 {
		if err := r.Interface.setUp(); err != nil {
			return Prepared{}, err
		}
	}
	if p.Config == nil || !cfg.AWS.HostsFile {
		return p, lack
	}
	for _, name := range ownNames(p) {
		if !r.Hosts[name].IsValid() {
			return Prepared{}, fmt.Errorf("EC2 does not yet show this instance's address for %s", name)
		}
	}
	changed, err := hostsfile.Update(n.root, r.Hosts)
	// The names may resolve all the same, so this must not stop a member.
	if err != nil && !n.hostsFailing {
		n.log.Warn("cannot keep the members' names in "+hostsfile.Path+"; make it writable, or turn off aws.hostsFile", "error", err)
	} else if err == nil && changed {
		n.log.Info("updated "+hostsfile.Path, "hosts", r.Hosts)
	}
	n.hostsFailing = err != nil
	return p, lack
}

// acquire claims a member through EC2, and records it.
func (n *Node) acquire(ctx context.Context, cfg *config.Config, id provider.Identity, old record) (record, error) {
	if id.InstanceID == "" || id.Zone == "" {
		return old, errors.New("claiming a member needs this instance's ID and zone, and instance metadata has not given them; check that platform is aws or auto")
	}
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	sdkConfig, err := n.session.in(ctx, cmp.Or(cfg.AWS.Region, id.Region))
	if err != nil {
		return old, err
	}
	api := ec2.NewFromConfig(sdkConfig)
	inv, err := takeInventory(ctx, api, cfg, id.InstanceID)
	if err != nil {
		return old, err
	}
	parts, err := n.claim(ctx, api, cfg, id, inv)
	if err != nil {
		return old, err
	}
	r := record{Format: recordFormat, Instance: id.InstanceID, Volumes: map[string]claimedVolume{}}
	for _, c := range taggedClusters(cfg) {
		r.Volumes[c.Name] = claimedVolume{}
	}
	for _, p := range parts {
		if p.cluster != "" {
			r.Volumes[p.cluster] = claimedVolume{ID: p.id, Device: p.position, Tags: p.tags}
		} else if r.Interface, err = n.session.describeLink(ctx, p); err != nil {
			return old, err
		}
	}
	if r.Hosts, err = locateMembers(ctx, api, cfg, inv, old.Hosts); err != nil {
		return old, err
	}
	return r, r.write(n.root)
}

// ownNames are the DNS names of the members that this instance claimed.
func ownNames(p Prepared) []string {
	var names []string
	for _, c := range p.Config.Clusters {
		if m, ok := c.Member(p.Members[c.Name]); ok && hostsfile.ValidName(m.Address) && !slices.Contains(names, m.Address) {
			names = append(names, m.Address)
		}
	}
	return names
}
