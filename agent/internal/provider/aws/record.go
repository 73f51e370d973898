package aws

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// RecordPath is the host path of what this instance last learned from EC2.
const RecordPath = hostfs.StateDir + "/aws.json"

const recordFormat = 1

// record lets an instance that holds its member start with AWS unreachable.
type record struct {
	Format   int    `json:"format"`
	Instance string `json:"instance"`
	// Volumes has an entry for every tagged cluster: an empty one if this member is not in it.
	Volumes   map[string]claimedVolume `json:"volumes"`
	Interface *claimedInterface        `json:"interface,omitempty"`
	// Hosts maps the members' DNS names to their last known addresses.
	Hosts map[string]netip.Addr `json:"hosts,omitempty"`
}

type claimedVolume struct {
	ID     string            `json:"id,omitempty"`
	Device string            `json:"device,omitempty"`
	Tags   map[string]string `json:"tags,omitempty"`
}

// readRecord treats a damaged record like a missing one: EC2 can supply it all again.
func readRecord(root hostfs.Root) (record, bool) {
	var r record
	data, err := os.ReadFile(root.Path(RecordPath))
	if err != nil || json.Unmarshal(data, &r) != nil || r.Format != recordFormat {
		return record{}, false
	}
	return r, true
}

func (r record) write(root hostfs.Root) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err == nil {
		_, err = hostfs.WriteFile(root.Path(RecordPath), append(data, '\n'), 0o644)
	}
	return err
}

// Prepared is a configuration with nothing left for AWS to fill in.
type Prepared struct {
	// Config is a copy in which volumes are selected by serial or device, and members
	// and mount points are filled in. It lacks clusters that the claimed member is not in.
	Config *config.Config
	// Members maps a cluster's name to the member claimed in it.
	Members map[string]string
}

// apply fails if the record does not answer this configuration, or its disks are not here.
// While one claimed disk is, the result stands beside the error, so that no cluster waits for another.
func (r record) apply(root hostfs.Root, cfg *config.Config) (Prepared, error) {
	var lack error
	present := false
	filled := *cfg
	filled.Clusters = nil
	p := Prepared{Config: &filled, Members: map[string]string{}}
	if len(cfg.AWS.InterfaceTags) > 0 && r.Interface == nil {
		return Prepared{}, errUnclaimed
	}
	for _, c := range cfg.Clusters {
		if !isTagged(c) {
			if len(cfg.AWS.InterfaceTags) > 0 {
				if _, listed := c.Member(r.Interface.Member); listed {
					p.Members[c.Name] = r.Interface.Member
				}
			}
			filled.Clusters = append(filled.Clusters, c)
			continue
		}
		v, known := r.Volumes[c.Name]
		if known && v.ID == "" && !slices.ContainsFunc(c.Members, r.isMember) {
			continue
		}
		if !hasTags(v.Tags, c.Volume.Tags) {
			lack = cmp.Or(lack, errUnclaimed)
			filled.Clusters = append(filled.Clusters, c)
			continue
		}
		// A member that was claimed stays one when it is dropped from the list.
		unlisted := c
		unlisted.Members = nil
		l, err := readLabel(unlisted, resource{id: v.ID, tags: v.Tags})
		if err != nil {
			return Prepared{}, err
		}
		volume := *c.Volume
		if volume.Serial, volume.Device, err = findDevice(root, v); err != nil {
			lack, volume.Serial = cmp.Or(lack, err), strings.ReplaceAll(v.ID, "-", "")
		}
		present = present || err == nil
		if !plainName().MatchString(v.ID) {
			return Prepared{}, fmt.Errorf("%q is no volume ID; delete %s", v.ID, RecordPath)
		}
		fill := strings.NewReplacer(config.VolumeIDPlaceholder, v.ID).Replace
		volume.Tags, volume.MountPoint = nil, fill(volume.MountPoint)
		c.Volume, c.DataDir, c.PKI.Dir = &volume, fill(c.DataDir), fill(c.PKI.Dir)
		if c.Discovery != nil {
			c.Members = l.discovered
		}
		p.Members[c.Name] = l.member
		filled.Clusters = append(filled.Clusters, c)
	}
	if lack != nil && !present {
		return Prepared{}, lack
	}
	return p, lack
}

// isMember reports whether one of the claimed volumes carries m's name.
func (r record) isMember(m config.Member) bool {
	for _, v := range r.Volumes {
		if slices.Contains(slices.Collect(maps.Values(v.Tags)), m.Name) {
			return true
		}
	}
	return false
}
