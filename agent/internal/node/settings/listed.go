package settings

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// selection is a cluster's volume.tags and discovery, as in a decide.Listing.
type selection struct {
	Tags      string `json:"tags,omitempty"`
	Discovery string `json:"discovery,omitempty"`
}

// keepMembers adds to a valid configuration the clusters that it has dropped while this machine is
// their member, and names them. It fails for one that would turn a member into something else.
func keepMembers(root hostfs.Root, old, good *lastGood) (kept []string, err error) {
	last, now := old.Config, good.Config
	before := listings(last)
	for i, l := range before {
		was := old.Claimed[l.Name]
		before[i].Tags, before[i].Discovery = cmp.Or(l.Tags, was.Tags), cmp.Or(l.Discovery, was.Discovery)
	}
	id, _ := datadir.MachineID(root) // Without it, every record counts as this machine's, and its member stays.
	here := record.MachineID{Machine: id}
	for i, c := range last.Clusters {
		machine, err := datadir.Of(root, c).Machine()
		before[i].HasMember = err != nil || machine != nil && machine.Volume.Launched() && !machine.Volume.Left && !machine.Owner.Differs(here)
	}
	kept, refusal := decide.Relist(before, listings(now))
	if refusal.Exists() {
		return nil, config.ProblemIn("clusters", refusal.Reason, refusal.Next)
	}
	for _, l := range listings(now) {
		i := slices.IndexFunc(before, func(b decide.Listing) bool { return b.Name == l.Name })
		if i >= 0 && (l.Tags == "" && before[i].Tags != "" || l.Discovery == "" && before[i].Discovery != "") {
			if good.Claimed == nil {
				good.Claimed = map[string]selection{}
			}
			good.Claimed[l.Name] = selection{before[i].Tags, before[i].Discovery}
		}
	}
	for _, c := range last.Clusters {
		if slices.Contains(kept, c.Name) {
			now.Clusters = append(now.Clusters, c)
		}
	}
	return kept, nil
}

func listings(cfg *config.Config) (all []decide.Listing) {
	for _, c := range cfg.Clusters {
		l := decide.Listing{Name: c.Name, Holds: []string{c.DataDir, c.PKI.Dir}}
		for _, port := range []uint16{c.Ports.Client, c.Ports.Peer, c.Ports.Metrics} {
			if port != 0 {
				l.Holds = append(l.Holds, fmt.Sprint(port))
			}
		}
		if c.Etcd.Runtime == config.RuntimeStaticPod {
			l.Holds = append(l.Holds, c.Etcd.Manifest)
		}
		if d := c.Discovery; d != nil {
			l.Discovery = fmt.Sprint([]string{d.NamePrefix, d.Domain, string(cmp.Or(d.NameFrom, config.NameFromTag))})
		}
		if c.Tagged() {
			// Such a path may stand for another one on each volume.
			l.Holds, l.Tags = l.Holds[2:], fmt.Sprint(c.Volume.Tags, c.Volume.MemberTag)
		}
		all = append(all, l)
	}
	return all
}
