package config

import (
	"fmt"
	"strconv"
	"strings"
)

// claims maps a value that must be unique to the key that holds it.
type claims map[string]string

func (c claims) claim(d *decoder, key, value, suggestion string) {
	if value == "" || d.bad[key] {
		return
	}
	if first, taken := c[value]; taken {
		d.report(key, fmt.Sprintf("%s is also %s", quote(value), d.describe(first)), suggestion)
		return
	}
	c[value] = key
}

func (d *decoder) describe(key string) string {
	if at, ok := d.given[key]; ok {
		return fmt.Sprintf("%s (%s)", key, at)
	}
	return "the default of " + key
}

// checkClashes reports what two clusters on one node cannot share.
func (f *file) checkClashes(d *decoder) {
	names, manifests, pkiDirs, devices := claims{}, claims{}, claims{}, claims{}
	for i, c := range f.Clusters {
		key := clusterKey(i)
		_, repeated := names[c.Name]
		names.claim(d, key+".name", c.Name, "give each cluster its own name")
		// Defaults that follow from a bad name would only repeat that problem.
		if repeated || c.Name == "" {
			continue
		}
		if c.Etcd.Runtime == RuntimeStaticPod {
			manifests.claim(d, key+".etcd.manifest", c.Etcd.Manifest, "give each cluster its own manifest")
		}
		pkiDirs.claim(d, key+".pki.dir", c.PKI.Dir, "give each cluster its own directory, or leave dir out")
		if v := c.Volume; v != nil {
			devices.claim(d, key+".volume", v.selector(), "give each cluster its own volume")
		}
		for j, earlier := range f.Clusters[:i] {
			checkDirectories(d, key, c, clusterKey(j), earlier)
		}
	}
	f.checkPorts(d)
}

func (v *Volume) selector() string {
	if len(v.Tags) > 0 {
		return strings.TrimPrefix(fmt.Sprint(v.Tags), "map")
	}
	return v.Device + v.Serial + v.Label + v.WWN
}

// home is the directory that a cluster has to itself, and the key that sets it.
func (c Cluster) home() (dir, key string) {
	if c.Volume != nil && c.Volume.MountPoint != "" {
		return c.Volume.MountPoint, ".volume.mountPoint"
	}
	return c.DataDir, ".dataDir"
}

func checkDirectories(d *decoder, key string, c Cluster, otherKey string, other Cluster) {
	dir, sub := c.home()
	otherDir, otherSub := other.home()
	if (strings.Contains(dir, VolumeIDPlaceholder) || strings.Contains(dir, VolumeNamePlaceholder)) && dir == otherDir {
		return
	}
	// A cluster with no volume of its own has no guard against the other's being unmounted.
	if within(dir, otherDir) || within(otherDir, dir) {
		d.report(key+sub, fmt.Sprintf("%s overlaps %s, %s", dir, otherDir, d.describe(otherKey+otherSub)), "give each cluster its own directory")
	}
}

func (f *file) checkPorts(d *decoder) {
	taken := claims{}
	claim := func(key string, port uint16, suggestion string) {
		if port != 0 {
			taken.claim(d, key, strconv.Itoa(int(port)), suggestion)
		}
	}
	claim("metrics.listen", f.Metrics.port(), "")
	claim("fleetLock.listen", f.FleetLock.port(), "use another port")
	shared := map[uint16]bool{}
	for i, c := range f.Clusters {
		key := clusterKey(i) + ".ports"
		if !d.good(clusterKey(i), key) {
			continue
		}
		suggestion := "use another port"
		if i > 0 {
			suggestion = "give each cluster its own, such as ports: {client: 4002, peer: 2381}"
		}
		if !shared[c.Ports.Agent] {
			claim(key+".agent", c.Ports.Agent, "use another port")
		}
		shared[c.Ports.Agent] = true
		claim(key+".client", c.Ports.Client, suggestion)
		claim(key+".peer", c.Ports.Peer, suggestion)
		claim(key+".metrics", c.Ports.Metrics, "use another port")
		clients, metrics := c.furtherPorts()
		for _, port := range clients {
			claim(clusterKey(i)+".listen.clients", port, "use another port")
		}
		for _, port := range portsOf(c.Listen.HTTP) {
			claim(clusterKey(i)+".listen.http", port, "use another port")
		}
		for _, port := range metrics {
			claim(clusterKey(i)+".listen.metrics", port, "use another port")
		}
	}
}
