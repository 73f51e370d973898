package claim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// ErrUnclaimed means that the last claim does not answer the configuration.
var ErrUnclaimed = errors.New("this instance has not claimed a member for this configuration; 'etcdboot run' attaches one")

// Held is stored, so that an instance can start with the cloud unreachable.
// It has an entry for every tagged cluster: an empty one if this member is not in it.
type Held map[string]Volume

// Volume is one that was claimed.
type Volume struct {
	ID     string            `json:"id,omitempty"`
	Device string            `json:"device,omitempty"`
	Tags   map[string]string `json:"tags,omitempty"`
}

// Finder says how a claimed volume is selected on this machine, and fails if it is not here yet.
type Finder func(Volume) (serial, device string, err error)

// Fill fails if what is held does not answer cfg, or its disks are not here. Addressed is the member whose interface is held.
// While one claimed disk is, the result stands beside the error, so that no cluster waits for another.
func (q Request) Fill(cfg *config.Config, held Held, addressed string, find Finder) (provider.Prepared, error) {
	var lack error
	present := false
	filled := *cfg
	filled.Clusters = nil
	p := provider.Prepared{Config: &filled, Members: map[string]string{}}
	if len(q.InterfaceTags) > 0 && addressed == "" {
		return provider.Prepared{}, ErrUnclaimed
	}
	for _, c := range cfg.Clusters {
		if !c.Tagged() {
			if _, listed := c.Member(addressed); listed && len(q.InterfaceTags) > 0 {
				p.Members[c.Name] = addressed
			}
			filled.Clusters = append(filled.Clusters, c)
			continue
		}
		v, known := held[c.Name]
		if known && v.ID == "" && !slices.ContainsFunc(c.Members, held.isMember) {
			continue
		}
		if !HasTags(v.Tags, c.Volume.Tags) {
			lack = cmp.Or(lack, ErrUnclaimed)
			filled.Clusters = append(filled.Clusters, c)
			continue
		}
		// A member that was claimed stays one when it is dropped from the list.
		unlisted := c
		unlisted.Members = nil
		l, err := q.Label(unlisted, Resource{ID: v.ID, Tags: v.Tags})
		if err != nil {
			return provider.Prepared{}, err
		}
		volume := *c.Volume
		volume.Serial, volume.Device, err = find(v)
		lack, present = cmp.Or(lack, err), present || err == nil
		if !plainName().MatchString(v.ID) {
			return provider.Prepared{}, fmt.Errorf("%q is no volume ID; delete %s", v.ID, q.Words.Record)
		}
		fill := strings.NewReplacer(config.VolumeIDPlaceholder, v.ID).Replace
		volume.Tags, volume.MountPoint = nil, fill(volume.MountPoint)
		c.Volume, c.DataDir, c.PKI.Dir = &volume, fill(c.DataDir), fill(c.PKI.Dir)
		if c.Discovery != nil {
			c.Members = l.Discovered
		}
		p.Members[c.Name] = l.Member
		filled.Clusters = append(filled.Clusters, c)
	}
	if lack != nil && !present {
		return provider.Prepared{}, lack
	}
	return p, lack
}

// isMember reports whether one of the claimed volumes carries m's name.
func (held Held) isMember(m config.Member) bool {
	for _, v := range held {
		if slices.Contains(slices.Collect(maps.Values(v.Tags)), m.Name) {
			return true
		}
	}
	return false
}
