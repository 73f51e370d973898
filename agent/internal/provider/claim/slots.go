package claim

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostsfile"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

const kopsTagPrefix = "k8s.io/etcd/"

// plainName keeps a tag's text from becoming anything but a name in a path, flag or URL.
var plainName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`) })

// A slot is one member's place in this zone: what a single instance must hold.
type slot struct {
	// Key is the tags' name for the member, which is the same in every cluster.
	Key string
	// parts are in the order of attachment: volumes by cluster name, then the interface.
	parts []Part
	// fault says why the slot cannot be claimed, whoever holds it.
	fault error
}

// Part is a cluster's volume or, with no cluster, the network interface.
type Part struct {
	Resource
	Cluster string
	Label
}

// Label is what a volume's member tag says.
type Label struct {
	Key, Member string
	// Discovered are all the members, if they come from the tag.
	Discovered []config.Member
}

// Label reads "a", or the kops form "a/a,b,c".
func (q Request) Label(c config.Cluster, v Resource) (Label, error) {
	tag := memberTag(c, v)
	value := v.Tags[tag]
	key, others, _ := strings.Cut(value, "/")
	if !plainName().MatchString(key) {
		return Label{}, fmt.Errorf("volume %s has %s=%q; expected a member's name: set it with '%s'", v.ID, tag, value, q.Words.Tag)
	}
	if c.Discovery == nil {
		if _, listed := c.Member(key); !listed && len(c.Members) > 0 {
			return Label{}, fmt.Errorf("volume %s is tagged for %q, which cluster %s does not list: correct the tag %s or members", v.ID, key, c.Name, tag)
		}
		return Label{Key: key, Member: key}, nil
	}
	l := Label{Key: key, Member: c.Discovery.NamePrefix + key}
	keys := slices.Compact(slices.Sorted(strings.SplitSeq(others, ",")))
	valid := slices.Contains(keys, key)
	for _, other := range keys {
		name := c.Discovery.NamePrefix + other
		member := config.Member{Name: name, Address: name + "." + c.Discovery.Domain}
		valid = valid && plainName().MatchString(other) && hostsfile.ValidName(member.Address)
		l.Discovered = append(l.Discovered, member)
	}
	if !valid {
		return Label{}, fmt.Errorf("volume %s has %s=%q; discovery expects this member and then all of them, as in \"a/a,b,c\"", v.ID, tag, value)
	}
	return l, nil
}

// memberTag is the configured key, or else the kops key that selects the volume.
func memberTag(c config.Cluster, v Resource) string {
	tag := cmp.Or(c.Volume.MemberTag, provider.MemberTag)
	if _, ok := v.Tags[tag]; !ok {
		for _, key := range slices.Sorted(maps.Keys(c.Volume.Tags)) {
			if strings.HasPrefix(key, kopsTagPrefix) {
				return key
			}
		}
	}
	return tag
}

// slots groups a zone's resources by member. Ignored says which belong to none, and why.
func (q Request) slots(inv Inventory) (slots []slot, ignored []string) {
	byKey := map[string][]Part{}
	for _, c := range q.Tagged() {
		for _, v := range inv.Volumes[c.Name] {
			if v.Zone != q.Zone {
				continue
			}
			if l, err := q.Label(c, v); err != nil {
				ignored = append(ignored, err.Error())
			} else {
				byKey[l.Key] = append(byKey[l.Key], Part{v, c.Name, l})
			}
		}
	}
	for _, nic := range inv.Interfaces {
		if nic.Zone != q.Zone {
			continue
		}
		if key := q.InterfaceKey(nic); key == "" {
			ignored = append(ignored, fmt.Sprintf("interface %s has no member's address; give it the tag %s", nic.ID, provider.MemberTag))
		} else {
			byKey[key] = append(byKey[key], Part{Resource: nic, Label: Label{Key: key, Member: key}})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		s := slot{Key: key, parts: byKey[key]}
		s.fault = q.check(s, inv)
		slots = append(slots, s)
	}
	return slots, ignored
}

// InterfaceKey names an interface's member by its tag, or else by its address.
func (q Request) InterfaceKey(nic Resource) string {
	if key := nic.Tags[provider.MemberTag]; plainName().MatchString(key) {
		return key
	}
	for _, c := range q.Clusters {
		if c.Tagged() {
			if key, _, _ := strings.Cut(nic.Tags[memberTag(c, nic)], "/"); plainName().MatchString(key) {
				return key
			}
		}
		for _, m := range c.Members {
			if m.Address == nic.Address.String() {
				return m.Name
			}
		}
	}
	return ""
}

func (q Request) check(s slot, inv Inventory) error {
	for _, p := range s.parts {
		if p.Shared {
			return fmt.Errorf("volume %s has Multi-Attach on, so attaching it excludes nobody; run '%s'", p.ID, fmt.Sprintf(q.Words.Unshare, p.ID))
		}
	}
	for _, c := range q.Tagged() {
		if ids := s.ids(c.Name); len(ids) > 1 || len(ids) == 0 && q.belongs(c, inv, s.Key) {
			return fmt.Errorf("expected one volume for cluster %s in %s and found %v; correct the volumes' tags", c.Name, q.Zone, ids)
		}
	}
	if ids := s.ids(""); len(q.InterfaceTags) > 0 && len(ids) != 1 {
		return fmt.Errorf("expected one network interface in %s and found %v; correct the interfaces' tags", q.Zone, ids)
	} else if len(ids) == len(s.parts) && len(q.Tagged()) > 0 {
		return fmt.Errorf("interface %s has no volume beside it; correct its tags", ids[0])
	}
	return nil
}

// belongs is false only when the cluster's members are known, and key is not among them.
func (q Request) belongs(c config.Cluster, inv Inventory, key string) bool {
	members := c.Members
	if c.Discovery != nil {
		key, members = c.Discovery.NamePrefix+key, nil
		for _, v := range inv.Volumes[c.Name] {
			if l, err := q.Label(c, v); err == nil {
				members = append(members, l.Discovered...)
			}
		}
	}
	return len(members) == 0 || slices.ContainsFunc(members, func(m config.Member) bool { return m.Name == key })
}

func (s slot) ids(cluster string) (ids []string) {
	for _, p := range s.parts {
		if p.Cluster == cluster {
			ids = append(ids, p.ID)
		}
	}
	return ids
}

func (s slot) named(name string) bool {
	return slices.ContainsFunc(s.parts, func(p Part) bool { return p.Key == name || p.Member == name })
}

func (s slot) heldBy(instance string) bool {
	return slices.ContainsFunc(s.parts, func(p Part) bool { return p.Holder == instance })
}

// obstacle says what keeps an instance from attaching the rest of the slot.
func (q Request) obstacle(s slot) error {
	if s.fault != nil {
		return fmt.Errorf("member %s: %w", s.Key, s.fault)
	}
	for _, p := range s.parts {
		if p.Holder != "" && p.Holder != q.Instance {
			return fmt.Errorf("member %s: %s is held by %s (%s) and is never detached by force; if that instance is finished, run '%s'",
				s.Key, p.ID, p.Holder, p.State, fmt.Sprintf(q.Words.Terminate, p.Holder))
		}
		if p.Holder == "" && p.State != Available {
			return fmt.Errorf("member %s: %s is %s; expected %s", s.Key, p.ID, p.State, Available)
		}
	}
	return nil
}
