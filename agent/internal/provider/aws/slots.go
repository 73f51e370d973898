package aws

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

const (
	tagMember     = provider.MemberTag
	kopsTagPrefix = "k8s.io/etcd/"
)

// plainName keeps a tag's text from becoming anything but a name in a path, flag or URL.
var plainName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`) })

// A slot is one member's place in this zone: what a single instance must hold.
type slot struct {
	// key is the tags' name for the member, which is the same in every cluster.
	key string
	// parts are in the order of attachment: volumes by cluster name, then the interface.
	parts []part
	// fault says why the slot cannot be claimed, whoever holds it.
	fault error
}

// A part is a cluster's volume or, with no cluster, the network interface.
type part struct {
	resource
	cluster string
	label
}

// A label is what a volume's member tag says.
type label struct {
	key, member string
	// discovered are all the members, if they come from the tag.
	discovered []config.Member
}

// readLabel reads "a", or the kops form "a/a,b,c".
func readLabel(c config.Cluster, v resource) (label, error) {
	tag := memberTag(c, v)
	value := v.tags[tag]
	key, others, _ := strings.Cut(value, "/")
	if !plainName().MatchString(key) {
		return label{}, fmt.Errorf("volume %s has %s=%q; expected a member's name: set it with 'aws ec2 create-tags'", v.id, tag, value)
	}
	if c.Discovery == nil {
		if _, listed := c.Member(key); !listed && len(c.Members) > 0 {
			return label{}, fmt.Errorf("volume %s is tagged for %q, which cluster %s does not list: correct the tag %s or members", v.id, key, c.Name, tag)
		}
		return label{key: key, member: key}, nil
	}
	l := label{key: key, member: c.Discovery.NamePrefix + key}
	keys := slices.Compact(slices.Sorted(strings.SplitSeq(others, ",")))
	valid := slices.Contains(keys, key)
	for _, other := range keys {
		name := c.Discovery.NamePrefix + other
		member := config.Member{Name: name, Address: name + "." + c.Discovery.Domain}
		valid = valid && plainName().MatchString(other) && hostsfile.ValidName(member.Address)
		l.discovered = append(l.discovered, member)
	}
	if !valid {
		return label{}, fmt.Errorf("volume %s has %s=%q; discovery expects this member and then all of them, as in \"a/a,b,c\"", v.id, tag, value)
	}
	return l, nil
}

// memberTag is the configured key, or else the kops key that selects the volume.
func memberTag(c config.Cluster, v resource) string {
	tag := cmp.Or(c.Volume.MemberTag, tagMember)
	if _, ok := v.tags[tag]; !ok {
		for _, key := range slices.Sorted(maps.Keys(c.Volume.Tags)) {
			if strings.HasPrefix(key, kopsTagPrefix) {
				return key
			}
		}
	}
	return tag
}

// findSlots groups a zone's resources by member. Ignored says which belong to none, and why.
func findSlots(cfg *config.Config, inv inventory, zone string) (slots []slot, ignored []error) {
	byKey := map[string][]part{}
	clusters := taggedClusters(cfg)
	for _, c := range clusters {
		for _, v := range inv.volumes[c.Name] {
			if v.zone != zone {
				continue
			}
			if l, err := readLabel(c, v); err != nil {
				ignored = append(ignored, err)
			} else {
				byKey[l.key] = append(byKey[l.key], part{v, c.Name, l})
			}
		}
	}
	for _, eni := range inv.interfaces {
		if eni.zone != zone {
			continue
		}
		if key := interfaceKey(cfg, eni); key == "" {
			ignored = append(ignored, fmt.Errorf("interface %s has no member's address; give it the tag %s", eni.id, tagMember))
		} else {
			byKey[key] = append(byKey[key], part{resource: eni, label: label{key: key, member: key}})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		s := slot{key: key, parts: byKey[key]}
		s.fault = s.check(cfg, inv, zone)
		slots = append(slots, s)
	}
	return slots, ignored
}

// interfaceKey names an interface's member by its tag, or else by its address.
func interfaceKey(cfg *config.Config, eni resource) string {
	if key := eni.tags[tagMember]; plainName().MatchString(key) {
		return key
	}
	for _, c := range cfg.Clusters {
		if isTagged(c) {
			if key, _, _ := strings.Cut(eni.tags[memberTag(c, eni)], "/"); plainName().MatchString(key) {
				return key
			}
		}
		for _, m := range c.Members {
			if m.Address == eni.address.String() {
				return m.Name
			}
		}
	}
	return ""
}

func (s slot) check(cfg *config.Config, inv inventory, zone string) error {
	for _, p := range s.parts {
		if p.multiAttach {
			return fmt.Errorf("volume %s has Multi-Attach on, so attaching it excludes nobody; run 'aws ec2 modify-volume --volume-id %[1]s --no-multi-attach-enabled'", p.id)
		}
	}
	for _, c := range taggedClusters(cfg) {
		if ids := s.ids(c.Name); len(ids) > 1 || len(ids) == 0 && belongs(c, inv, s.key) {
			return fmt.Errorf("expected one volume for cluster %s in %s and found %v; correct the volumes' tags", c.Name, zone, ids)
		}
	}
	if ids := s.ids(""); len(cfg.AWS.InterfaceTags) > 0 && len(ids) != 1 {
		return fmt.Errorf("expected one network interface in %s and found %v; correct the interfaces' tags", zone, ids)
	} else if len(ids) == len(s.parts) && len(taggedClusters(cfg)) > 0 {
		return fmt.Errorf("interface %s has no volume beside it; correct its tags", ids[0])
	}
	return nil
}

// belongs is false only when the cluster's members are known, and key is not among them.
func belongs(c config.Cluster, inv inventory, key string) bool {
	members := c.Members
	if c.Discovery != nil {
		key, members = c.Discovery.NamePrefix+key, nil
		for _, v := range inv.volumes[c.Name] {
			if l, err := readLabel(c, v); err == nil {
				members = append(members, l.discovered...)
			}
		}
	}
	return len(members) == 0 || slices.ContainsFunc(members, func(m config.Member) bool { return m.Name == key })
}

func (s slot) ids(cluster string) (ids []string) {
	for _, p := range s.parts {
		if p.cluster == cluster {
			ids = append(ids, p.id)
		}
	}
	return ids
}

func (s slot) named(name string) bool {
	return slices.ContainsFunc(s.parts, func(p part) bool { return p.key == name || p.member == name })
}

func (s slot) heldBy(instance string) bool {
	return slices.ContainsFunc(s.parts, func(p part) bool { return p.holder == instance })
}

// obstacle says what keeps an instance from attaching the rest of the slot.
func (s slot) obstacle(instance string) error {
	if s.fault != nil {
		return fmt.Errorf("member %s: %w", s.key, s.fault)
	}
	for _, p := range s.parts {
		if p.holder != "" && p.holder != instance {
			return fmt.Errorf("member %s: %s is held by %s (%s) and is never detached by force; if that instance is finished, run 'aws ec2 terminate-instances --instance-ids %[3]s'",
				s.key, p.id, p.holder, p.state)
		}
		if p.holder == "" && p.state != stateAvailable {
			return fmt.Errorf("member %s: %s is %s; expected %s", s.key, p.id, p.state, stateAvailable)
		}
	}
	return nil
}
