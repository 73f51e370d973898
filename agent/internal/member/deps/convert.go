package deps

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Config is the cluster as decisions see it.
func (d *Set) Config() decide.Config {
	c, e := d.Cluster, d.Cluster.Etcd
	out := decide.Config{
		Name: c.Name, Ports: decide.Ports(c.Ports), Listen: decide.Listen(c.Listen), Place: PlaceOf(c), Configured: PlaceOf(d.Configured),
		Etcd:     decide.EtcdConfig{Runtime: string(e.Runtime), Version: e.Version, Binary: e.Binary, Image: e.Image, Manifest: e.Manifest, Flags: e.Flags, Env: e.Env},
		External: c.Membership == config.MembershipExternal, AutoRecover: c.Recovery == config.RecoveryAuto, ReplaceAfter: c.ReplaceAfter,
		// A manager or a store that is made afresh has to be asked afresh.
		PKI: fmt.Sprint(c.PKI, d.Access), Backup: fmt.Sprintf("%p", d.Store), StoreErr: d.StoreErr, Invalid: d.ConfigErr,
		ExtraSANs: c.PKI.ExtraSANs,
	}
	if c.Discovery != nil {
		out.Founders, out.Compared.Discovered = c.Discovery.Size, true
	}
	if k := c.Kops; k != nil {
		out.Kops = &decide.Kops{Etcds: k.Etcds, Size: k.Size}
		out.Kops.Version, _ = etcd.ParseVersion(k.Version)
	}
	for _, m := range c.Members {
		out.Members = append(out.Members, decide.ConfiguredMember(m))
	}
	for _, other := range d.Clusters {
		if other.Name != c.Name {
			out.Neighbours = append(out.Neighbours, other.Name)
		}
	}
	if out.InDirectory = d.SharedBackups() != nil; c.Backup != nil {
		out.BackupEvery, out.StreamEvery = c.Backup.Every, c.Backup.Stream.Or(config.DefaultStream)
		out.DrillEvery = c.Backup.Drill.Or(config.DefaultDrill)
		out.Compared.Store, out.Compared.Keep, out.Compared.AgeRecipients = c.Backup.Store, fmt.Sprint(c.Backup.Keep), c.Backup.AgeRecipients
	}
	return out
}

// Machine is the machine's identity as decisions see it.
func (d *Set) Machine() decide.Identity {
	id := d.Identity
	return decide.Identity{
		Flag: d.Name, Tag: id.Member(), Hostname: id.Hostname, Instance: id.InstanceID,
		Platform: string(d.Platform), Expected: id.Role() == provider.RoleEtcd, Unsure: d.Unsure,
	}
}

// PlaceOf is where a configuration has its member, and what runs it.
func PlaceOf(c config.Cluster) record.Place {
	e := c.Etcd
	p := record.Place{DataDir: c.DataDir, Runner: record.Runner{
		External: c.Membership == config.MembershipExternal, Runtime: string(e.Runtime), Binary: e.Binary, Image: e.Image, MetricsPort: c.Ports.Metrics,
	}}
	if p.Runner.External || e.Runtime == config.RuntimeStaticPod {
		p.Runner.Manifest = e.Manifest
	}
	if v := c.Volume; v != nil {
		p.Device = record.Device{Path: v.Device, Serial: v.Serial, Label: v.Label, WWN: v.WWN, MountPoint: v.MountPoint, MountOptions: strings.Join(v.MountOptions, ",")}
	}
	return p
}

// InPlace returns the cluster as it would be configured for another place.
func InPlace(c config.Cluster, p record.Place) config.Cluster {
	own := PlaceOf(c)
	if d := p.Device; !decide.SameStorage(own, p) {
		c.DataDir, c.Volume = p.DataDir, nil
		if d.Exists() {
			c.Volume = &config.Volume{Device: d.Path, Serial: d.Serial, Label: d.Label, WWN: d.WWN, MountPoint: d.MountPoint, MountOptions: []string{d.MountOptions}}
		}
	}
	if r := p.Runner; r.Runtime != "" && !decide.SameRunner(own.Runner, r) {
		c.Membership, c.Ports.Metrics = config.MembershipManaged, r.MetricsPort
		if r.External {
			c.Membership = config.MembershipExternal
		}
		c.Etcd.Runtime, c.Etcd.Manifest, c.Etcd.Binary, c.Etcd.Image = config.Runtime(r.Runtime), cmp.Or(r.Manifest, c.Etcd.Manifest), r.Binary, r.Image
	}
	return c
}
