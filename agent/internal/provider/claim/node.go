package claim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostsfile"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// TryTimeout bounds one try at anything.
const TryTimeout = 20 * time.Second

// Node is this instance's hold on one member. It implements provider.Claim.
type Node struct {
	platform Platform
	root     hostfs.Root
	member   string
	log      *slog.Logger
	client   *http.Client
	meter    meter
	// prepared receives when Maintain has something to maintain.
	prepared chan struct{}
	// inEffect is the record with which Prepare last succeeded.
	inEffect atomic.Pointer[Held]

	// locked guards the fields below, the records and the hosts file. Unlike a mutex, it lets synctest's clock run while a try holds it.
	locked chan struct{}
	// A failed try is not repeated before notBefore; until then its error stands.
	pace      *backoff.ExponentialBackOff
	notBefore time.Time
	lastErr   error
	// warning is Maintain's.
	warning string
	// hostsFailing keeps one fault from being logged on every try.
	started, hostsFailing bool
	// cfg and id are those of the last Prepare that succeeded.
	cfg *config.Config
	id  provider.Identity
}

// New does no I/O. A member that is not empty is the only one that will be claimed.
func New(p Platform, root hostfs.Root, member string, log *slog.Logger) *Node {
	n := &Node{
		platform: p, root: root, member: member, log: log, client: p.Network.APIClient(),
		prepared: make(chan struct{}, 1), locked: make(chan struct{}, 1), pace: NewPace(250*time.Millisecond, 8*time.Second),
	}
	n.meter = meter{n.client.Transport, p.Budget.Open(root, "request")}
	n.client.Transport = n.meter
	return n
}

func (n *Node) lock() (unlock func()) {
	n.locked <- struct{}{}
	return func() { <-n.locked }
}

// Cached implements provider.Claim.
func (n *Node) Cached(cfg *config.Config) (provider.Prepared, error) {
	q := n.platform.request(cfg)
	if q.isEmpty() {
		return provider.Prepared{Config: cfg}, nil
	}
	if why := n.waiting(); why != nil {
		return provider.Prepared{}, why
	}
	h, _ := n.read()
	if h.unread != nil && (len(q.tagged()) > 0 || len(q.InterfaceTags) > 0) {
		return provider.Prepared{}, fmt.Errorf("%w; 'etcdboot run' asks %s for this instance's member again", h.unread, n.platform.Words.Cloud)
	}
	p, err := q.fill(n.root, cfg, h)
	if p.Config != nil {
		// A cluster that lacks its volume says so itself.
		return p, nil
	}
	return p, err
}

// Prepare holds a member, with its link up and its name in the hosts file.
func (n *Node) Prepare(ctx context.Context, cfg *config.Config, id provider.Identity) (provider.Prepared, error) {
	defer n.lock()()
	if n.platform.request(cfg).isEmpty() {
		n.cfg = nil
		return provider.Prepared{Config: cfg}, nil
	}
	if !n.started {
		// A file that cannot be removed cannot have been written in this boot either.
		_, n.started = n.doubt(), true
	}
	h, _ := n.read()
	if n.platform.understands(id) && (record.MachineID{Instance: h.Instance}).Differs(record.MachineID{Instance: id.InstanceID}) {
		h = Held{} // It was baked into the image.
	}
	p, err := n.resume(h, cfg)
	switch {
	case err == nil:
	case time.Now().Before(n.notBefore):
		err = n.lastErr
	case !n.meter.allows(true):
		err = cmp.Or(n.lastErr, fmt.Errorf("this agent has used its share of %s's requests, and asks again shortly", n.platform.Words.Cloud))
	case p.Config != nil && n.cfg == nil:
		// What is here starts before the cloud is asked for the rest.
	default:
		if h, err = n.acquire(ctx, cfg, id, h); err == nil {
			p, err = n.resume(h, cfg)
		} else if h.unread != nil && !strings.Contains(err.Error(), h.unread.Error()) {
			err = fmt.Errorf("%w; only %s can say which member this is: %w", h.unread, n.platform.Words.Cloud, err)
		}
		if n.lastErr = err; err != nil {
			n.notBefore = time.Now().Add(n.pace.NextBackOff())
		}
	}
	if p.Config == nil {
		n.tellWait(err)
		return p, err
	}
	n.tellWait(nil)
	if h.Format != 0 {
		n.inEffect.Store(&h)
	}
	if p.Warning = n.warning; err == nil {
		n.pace.Reset()
		// The disks are here, so no attach is in doubt. One that stays on record expires by itself.
		_ = hostfs.Remove(n.root.Path(IntentPath))
	}
	if n.cfg == nil && len(n.prepared) == 0 {
		n.prepared <- struct{}{}
	}
	n.cfg, n.id = cfg, id
	return p.Runnable(), err
}

// resume puts a record into effect on this machine.
func (n *Node) resume(h Held, cfg *config.Config) (provider.Prepared, error) {
	q := n.platform.request(cfg)
	p, lack := q.fill(n.root, cfg, h)
	if p.Config != nil && len(q.InterfaceTags) > 0 {
		if err := n.platform.SetUp(*h.Interface); err != nil {
			return provider.Prepared{}, err
		}
	}
	if p.Config == nil || !q.HostsFile {
		return p, lack
	}
	for _, name := range ownNames(p) {
		if !h.Hosts[name].IsValid() {
			return provider.Prepared{}, fmt.Errorf("%s does not yet show a private address of this instance for %s; if this lasts, check its networks and %s.network",
				n.platform.Words.Cloud, name, n.platform.Name)
		}
	}
	changed, err := hostsfile.Update(n.root, h.Hosts)
	// The names may resolve all the same, so this must not stop a member.
	if err != nil && !n.hostsFailing {
		n.log.Warn(fmt.Sprintf("cannot keep the members' names in %s; make it writable, or turn off %s.hostsFile", hostsfile.Path, n.platform.Name), "error", err)
	} else if err == nil && changed {
		n.log.Info("updated "+hostsfile.Path, "names", len(h.Hosts))
	}
	n.hostsFailing = err != nil
	return p, lack
}

// understands reports whether an identity has the instance's ID and zone as this cloud's API has them.
func (p Platform) understands(id provider.Identity) bool {
	return id.Platform == p.Name || p.AnyIdentity
}

func (n *Node) connection(cfg *config.Config, id provider.Identity) Connection {
	return Connection{Root: n.root, Config: cfg, Identity: id, Client: n.client}
}

// acquire claims a member through the cloud, and records it.
func (n *Node) acquire(ctx context.Context, cfg *config.Config, id provider.Identity, old Held) (Held, error) {
	if id.InstanceID == "" || id.Zone == "" || !n.platform.understands(id) {
		return old, fmt.Errorf("claiming a member needs this instance's ID and zone, and instance metadata has not given them; check that platform is %s or auto", n.platform.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, TryTimeout)
	defer cancel()
	cloud, err := n.platform.Connect(ctx, n.connection(cfg, id))
	if labelled, ok := cloud.(Labelled); ok && err == nil {
		id, err = labelled.Identity(ctx)
	}
	if err != nil {
		return old, err
	}
	q := n.platform.request(cfg)
	inv, err := q.inventory(ctx, cloud, id.InstanceID)
	if err != nil {
		return old, err
	}
	parts, err := n.hold(ctx, cloud, q, id, inv, old)
	if err != nil {
		return old, err
	}
	h := Held{Format: heldFormat, Instance: id.InstanceID, Volumes: map[string]Volume{}}
	for _, c := range q.tagged() {
		h.Volumes[c.Name] = Volume{}
	}
	for _, p := range parts {
		if p.Cluster != "" {
			h.Volumes[p.Cluster] = Volume{ID: p.ID, Name: p.Name, Zone: p.Zone, Position: p.Position, Tags: p.Tags, Members: old.Volumes[p.Cluster].Members}
		} else if h.Interface, err = cloud.(Linker).Link(ctx, p); err != nil {
			return old, err
		}
	}
	q.follow(n.root, h, inv)
	h.Addresses = old.Addresses
	if h.Addresses, _, err = q.locate(ctx, cloud, h, inv); err != nil {
		return old, err
	}
	if err = n.write(h); err != nil && old.unread != nil {
		// No older record can be read in this one's place, so the member starts without it.
		n.log.Warn("the claim is not recorded, so the next start needs "+n.platform.Words.Cloud+"; check the root disk", "error", err)
		err = nil
	}
	return h, errors.Join(err, n.doubt(), n.confirm(h, inv))
}
