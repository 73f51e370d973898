package aws

import (
	"cmp"
	"net/netip"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/provider/claim"
)

// RecordPath is the host path of what this instance last learned from EC2.
const RecordPath = hostfs.StateDir + "/aws.json"

const recordFormat = 1

// record lets an instance that holds its member start with AWS unreachable.
type record struct {
	Format    int               `json:"format"`
	Instance  string            `json:"instance"`
	Volumes   claim.Held        `json:"volumes"`
	Interface *claimedInterface `json:"interface,omitempty"`
	// Hosts maps the members' DNS names to their last known addresses.
	Hosts map[string]netip.Addr `json:"hosts,omitempty"`
}

// readRecord treats a damaged record like a missing one: EC2 can supply it all again.
func readRecord(root hostfs.Root) (record, bool) {
	r, found, _ := hostfs.ReadJSON[record](root.Path(RecordPath), recordFormat)
	return r, found
}

func (r record) write(root hostfs.Root) error {
	_, err := hostfs.WriteJSON(root.Path(RecordPath), r, 0o644)
	return err
}

func (r record) apply(root hostfs.Root, cfg *config.Config) (provider.Prepared, error) {
	addressed := cmp.Or(r.Interface, &claimedInterface{}).Member
	return request(cfg).Fill(cfg, r.Volumes, addressed, func(v claim.Volume) (string, string, error) { return findDevice(root, v) })
}

func request(cfg *config.Config) claim.Request {
	return claim.Request{Clusters: cfg.Clusters, InterfaceTags: sectionOf(cfg).InterfaceTags, Words: words}
}
