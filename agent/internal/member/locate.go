package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/network"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// resolveTimeout keeps a dead DNS server from holding up an intact member.
const resolveTimeout = time.Second

// RuleIdentity explains plans that end before the decision table, because it is not known whose they are.
const RuleIdentity decide.Rule = "identity"

// place is where this member is on the network.
type place struct {
	// Address is the member's configured address.
	Address string
	// own are the IPs behind Address that are this machine's.
	own []netip.Addr
	// shared is true if other members live on this machine too.
	shared bool
	// clientsOnLoopback is true if Address is only known to be the peers'. kubeadm's etcd always serves on loopback.
	clientsOnLoopback bool
}

// locate works out which member this is and what its disk holds, or the plan that says why it cannot.
func (m *Member) locate(ctx context.Context, v *View) *decide.Plan {
	machine, machineErr := m.settle(ctx)
	c := m.Cluster
	v.tools, v.Facts.External = m.tools, c.Membership == config.MembershipExternal
	local := m.localMembers(ctx)
	evidence := settings.Evidence{Flag: m.Name, Tag: m.Identity.Member(), Hostname: m.hostname()}
	for _, member := range c.Members {
		if len(local[member.Name].own) > 0 {
			evidence.Local = append(evidence.Local, member.Name)
		}
	}
	name, nameErr := settings.MemberName(evidence, c)

	// A machine that may have another job gets nothing mounted, and only a known member gets a disk formatted.
	expected := m.Identity.Role() == provider.RoleEtcd || m.Unsure != nil
	if c.Volume != nil && errors.Is(nameErr, settings.ErrNotMember) && machine == nil && !expected {
		return unnamed(v, nameErr, false)
	}
	v.disk = m.readDisk(ctx, v, machine, machineErr, nameErr == nil && m.Unsure == nil)
	rec := v.disk.Record
	shared, kept := len(evidence.Local) > 1, m.keepsSeat(ctx, v.disk, local)
	m.warn("seat", kept)
	if v.disk.namesMember() {
		if evidence.Volume = rec.Member; kept != "" {
			evidence.Local = nil
		}
		name, nameErr = settings.MemberName(evidence, c)
	}
	v.Facts.Self.Name = name
	switch {
	case m.Unsure != nil && !v.disk.hasRun():
		return &decide.Plan{Action: decide.Wait, Rule: RuleIdentity, Reason: "this machine's role is unknown: " + m.Unsure.Error(),
			Next: "make the metadata readable from this machine, or set 'platform: none' in the configuration to do without it; the agent keeps trying"}
	case nameErr != nil && v.disk.State == decide.Unavailable && expected:
		return new(decide.NoDisk(v.disk.Damage))
	case nameErr != nil:
		return unnamed(v, nameErr, expected || v.disk.hasRun())
	}

	member, configured := c.Member(name)
	here := local[name]
	if configured = configured && kept == ""; !configured {
		// Absence from the configuration removes nobody.
		member.Address = cmp.Or(rec.Address, "127.0.0.1")
		if c.Membership == config.MembershipExternal {
			member.Address = m.externalAddress(ctx, m.lastRecord(v.disk))
		}
		here = m.lookUp(ctx, member.Address)
	}
	v.place = place{Address: member.Address, own: here.own, shared: shared}
	v.clientsOnLoopback = !configured && c.Membership == config.MembershipExternal
	f := &v.Facts
	f.AddressIsLocal, f.FixedAddress = here.answer, isFixed(member.Address)
	f.Self.PeerURL, f.Self.Seats = c.PeerURL(member.Address), seats(c)
	if v.disk.State != decide.Unavailable && v.disk.State != decide.Foreign && (rec.Member != name || rec.Address != member.Address) {
		v.disk.Record.Member, v.disk.Record.Address, v.disk.Unrecorded = name, member.Address, true
	}
	v.adoptDisk()
	m.lookout.tell(&f.Self)
	return nil
}

// keepsSeat says why an intact member does not follow 'members', or "".
func (m *Member) keepsSeat(ctx context.Context, disk diskView, local map[string]locality) string {
	rec := disk.Record
	listed, _ := m.Cluster.Member(rec.Member)
	if disk.State != decide.Intact || rec.Address == "" || rec.Address == listed.Address || m.Cluster.Membership == config.MembershipExternal {
		return ""
	}
	s := decide.Seating{
		Member: rec.Member, Address: rec.Address, StillHere: m.lookUp(ctx, rec.Address).answer,
		Listed: listed.Address, ListedHere: local[rec.Member].answer,
	}
	if i := slices.IndexFunc(m.Cluster.Members, func(other config.Member) bool { return other.Address == rec.Address }); i >= 0 {
		s.Occupant = m.Cluster.Members[i].Name
	}
	return decide.KeepsSeat(s)
}

func unnamed(v *View, err error, expected bool) *decide.Plan {
	plan := &decide.Plan{Action: decide.Wait, Rule: RuleIdentity, Reason: err.Error(), Next: "if this machine should be a member, correct its entry in 'members', its tag or --member; 'etcdboot plan --member NAME' shows what a name would do"}
	if errors.Is(err, settings.ErrNotMember) {
		v.Idle = !expected
	} else {
		plan.Action = decide.Refuse
	}
	return plan
}

func (m *Member) hostname() string {
	if m.Identity.Hostname != "" {
		return m.Identity.Hostname
	}
	if !m.root.IsHost() {
		if data, err := os.ReadFile(m.root.Path("/etc/hostname")); err == nil {
			return strings.TrimSpace(string(data))
		}
	}
	name, _ := os.Hostname()
	return name
}

// locality says whether an address is this machine's.
type locality struct {
	answer decide.Answer
	own    []netip.Addr
}

func (m *Member) lookUp(ctx context.Context, address string) locality {
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	own, err := network.Local(ctx, m.root, address)
	switch {
	case err != nil:
		m.log.Debug(fmt.Sprint("cannot tell whether ", address, " is local"), "error", err)
		return locality{answer: decide.Unknown}
	case len(own) == 0:
		return locality{answer: decide.No}
	}
	return locality{decide.Yes, own}
}

func (m *Member) localMembers(ctx context.Context) map[string]locality {
	results := make([]locality, len(m.Cluster.Members))
	var wg sync.WaitGroup
	for i, member := range m.Cluster.Members {
		wg.Go(func() { results[i] = m.lookUp(ctx, member.Address) })
	}
	wg.Wait()
	byName := map[string]locality{}
	for i, member := range m.Cluster.Members {
		byName[member.Name] = results[i]
	}
	return byName
}

func seats(c config.Cluster) []record.Seat {
	all := make([]record.Seat, len(c.Members))
	for i, member := range c.Members {
		all[i] = record.Seat{Name: member.Name, PeerURL: c.PeerURL(member.Address)}
	}
	slices.SortFunc(all, func(a, b record.Seat) int { return cmp.Compare(a.Name, b.Name) })
	return all
}
