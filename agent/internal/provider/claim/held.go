package claim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/volume"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// ErrUnclaimed means that the last claim does not answer the configuration.
var ErrUnclaimed = errors.New("this instance has not claimed a member for this configuration; 'etcdboot run' attaches one")

const heldFormat = 1

// Held is stored, so that an instance can start with the cloud unreachable.
type Held struct {
	Format   int    `json:"format"`
	Instance string `json:"instance"`
	// Volumes has an entry for every tagged cluster: an empty one if this member is not in it.
	Volumes   map[string]Volume `json:"volumes"`
	Interface *Link             `json:"interface,omitempty"`
	Addresses

	// unread is why the record could not be read. All else is then unknown, and not absent.
	unread error
}

// Addresses are where the members last were.
type Addresses struct {
	// Hosts are by DNS name.
	Hosts map[string]netip.Addr `json:"hosts,omitempty"`
	// Holders are by volume ID.
	Holders map[string]Holder `json:"holders,omitempty"`
}

// Holder is an instance, and the member that it was first seen to be.
type Holder struct {
	Instance string `json:"instance"`
	Member   string `json:"member"`
}

// Volume is one that was claimed.
type Volume struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	Zone string `json:"zone,omitempty"`
	// Position is where the cloud attached it.
	Position string            `json:"device,omitempty"`
	Tags     map[string]string `json:"tags,omitempty"`
	// Members are the cluster's, if its tag does not list them.
	Members []string `json:"members,omitempty"`
}

func (v Volume) resource() Resource { return Resource{ID: v.ID, Name: v.Name, Tags: v.Tags} }

// HeldPath is the host path of what an instance last learned from its cloud.
func HeldPath(platform config.Platform) string {
	return hostfs.StateDir + "/" + string(platform) + ".json"
}

// read falls back on what this agent last put into effect, so that a failing root disk takes no member away.
func (n *Node) read() (Held, bool) {
	h, found, err := hostfs.ReadJSON[Held](n.root.Path(HeldPath(n.platform.Name)), heldFormat)
	if last := n.inEffect.Load(); err != nil && last != nil {
		h, found, err = *last, true, nil
		h.Volumes = maps.Clone(h.Volumes)
	}
	h.unread = err
	return h, found
}

func (n *Node) write(h Held) error {
	_, err := hostfs.WriteJSON(n.root.Path(HeldPath(n.platform.Name)), h, 0o644)
	return err
}

// fill fails if what is held does not answer cfg, or its disks are not here. While one
// claimed disk is, the result stands beside the error, so that no cluster waits for another.
func (q request) fill(root hostfs.Root, cfg *config.Config, h Held) (provider.Prepared, error) {
	var lack error
	present, confirmed := false, confirmedVolumes(root)
	filled := *cfg
	filled.Clusters = nil
	p := provider.Prepared{Config: &filled, Members: map[string]string{}}
	addressed := cmp.Or(h.Interface, &Link{}).Member
	if len(q.InterfaceTags) > 0 && addressed == "" {
		return provider.Prepared{}, ErrUnclaimed
	}
	for _, c := range cfg.Clusters {
		v, known := h.Volumes[c.Name]
		switch {
		case !c.Tagged():
			if _, listed := c.Member(addressed); listed && len(q.InterfaceTags) > 0 {
				p.Members[c.Name] = addressed
			}
		case known && v.ID == "" && !slices.ContainsFunc(c.Members, h.isMember):
			continue
		case !HasTags(v.Tags, c.Volume.Tags):
			lack = cmp.Or(lack, ErrUnclaimed)
		default:
			var err error
			if c, p.Members[c.Name], err = q.fillCluster(root, c, v); err != nil {
				return provider.Prepared{}, err
			}
			if err = volume.Present(root, *c.Volume); err != nil {
				err = fmt.Errorf("the claimed volume %s is not here: %w", v.resource().title(), err)
			} else if slices.Contains(confirmed, v.ID) {
				c.Volume.CloudID = v.ID
			}
			lack, present = cmp.Or(lack, err), present || err == nil
		}
		filled.Clusters = append(filled.Clusters, c)
	}
	if lack != nil && !present {
		return provider.Prepared{}, lack
	}
	return p, lack
}

// fillCluster returns a cluster as it would be configured by hand for one volume.
func (q request) fillCluster(root hostfs.Root, c config.Cluster, v Volume) (_ config.Cluster, member string, err error) {
	// A member that was claimed stays one when it is dropped from the list.
	unlisted := c
	if unlisted.Members = nil; c.Discovery != nil && len(v.Members) > 0 {
		// And so does one whose discovery.size is taken away.
		unlisted.Discovery = new(*c.Discovery)
		unlisted.Discovery.Size = len(v.Members)
	}
	l, err := q.label(unlisted, v.resource())
	if err != nil {
		return c, "", err
	}
	fill := func(path string) string {
		return config.FillPlaceholders(path, func(placeholder string) string {
			value := map[string]string{config.VolumeIDPlaceholder: v.ID, config.VolumeNamePlaceholder: v.Name, config.ZonePlaceholder: v.Zone}[placeholder]
			if !plainName().MatchString(value) {
				err = fmt.Errorf("volume %s has %q for %s; expected letters, digits and . _ -: use %s instead, or delete %s",
					v.resource().title(), value, placeholder, config.VolumeIDPlaceholder, HeldPath(q.platform.Name))
			}
			return value
		})
	}
	own := *c.Volume
	own.Serial, own.Device = q.platform.Select(root, v)
	own.Tags, own.MountPoint = nil, fill(own.MountPoint)
	c.Volume, c.DataDir, c.PKI.Dir = &own, fill(c.DataDir), fill(c.PKI.Dir)
	if c.Discovery != nil {
		if l.all == nil {
			l.all = slices.Compact(slices.Sorted(slices.Values(append([]string{l.member}, v.Members...))))
		}
		c.Members = discovered(c, l.all)
	}
	return c, l.member, err
}

// isMember reports whether one of the claimed volumes carries m's name.
func (h Held) isMember(m config.Member) bool {
	for _, v := range h.Volumes {
		if slices.Contains(slices.Collect(maps.Values(v.Tags)), m.Name) {
			return true
		}
	}
	return false
}
