package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// Load reads the file and the drop-ins beside it. The error is Problems.
func Load(root hostfs.Root, file string) (*Config, error) {
	layers, err := ReadFiles(root, file)
	if err != nil {
		return nil, err
	}
	return Build(root, layers)
}

// Parse reads a configuration that is one whole document. The error is Problems.
func Parse(root hostfs.Root, name string, data []byte) (*Config, error) {
	return Build(root, []Layer{{name, data}})
}

// Build makes a configuration of layers, of which the later win. The error is Problems.
func Build(root hostfs.Root, layers []Layer) (*Config, error) {
	if len(layers) == 0 {
		return nil, ProblemIn(root.Path(DefaultFile), "no such file, and no #etcdboot document in user-data", "write one of them, or name a file with --config")
	}
	f, d := decode(layers)
	if f == nil {
		return nil, d.problems.sorted()
	}
	f.fillDefaults(root)
	f.check(d)
	if len(d.problems) > 0 {
		return nil, d.problems.sorted()
	}
	return &f.Config, nil
}

// Source says where metadata is, by stored name. It is needed before user-data can be read.
type Source map[string]string

// Platform is empty if that is in doubt.
func (s Source) Platform() Platform { return Platform(s["Platform"]) }

// Source returns where c says that metadata is.
func (c *Config) Source() Source {
	source := Source{"Platform": string(c.Platform)}
	for _, s := range c.Sections {
		maps.Copy(source, s.Describe().Source)
	}
	return source
}

// Peek checks layers that later ones will complete, and returns where they say
// that metadata is. It reports what is wrong with each key, but not what is
// missing or at odds with another key. The error is Problems; the Source is
// nil if they leave it in doubt.
func Peek(layers []Layer) (Source, error) {
	f, d := decode(layers)
	switch {
	case len(d.problems) == 0:
		return f.Source(), nil
	case f == nil || !d.good("platform") || slices.ContainsFunc(f.Sections, func(s Section) bool { return !d.good(s.Describe().Vital...) }):
		return nil, d.problems.sorted()
	}
	return f.Source(), d.problems.sorted()
}

func decode(layers []Layer) (*file, *decoder) {
	d := newDecoder()
	top := d.combine(layers)
	if top == nil {
		return nil, d
	}
	f := newFile()
	d.decode(f.shape(), top, "")
	if vocabulary.CheckFlag != nil {
		f.checkFlags(d)
	}
	return f, d
}

// Remnant is what can still be read of a configuration that does not work.
type Remnant struct {
	// Config has only those clusters that name a store, and of them only the name and the backup.
	*Config
	// Understood reports whether a key was given, and has a good value.
	Understood func(key string) bool
}

// Salvage reads layers with their mistakes left out. Bad syntax costs the top-level key that it is under.
func Salvage(written []Layer) Remnant {
	var layers []Layer
	take := func(data []byte) bool {
		top := newDecoder().combine([]Layer{{Data: data}})
		if top != nil {
			layers = append(layers, Layer{Data: data})
		}
		return top != nil
	}
	for _, layer := range written {
		document := layer.Data
		if take(document) {
			continue
		}
		start := 0
		for i := 1; i <= len(document); i++ {
			if i == len(document) || document[i-1] == '\n' && unicode.IsLetter(rune(document[i])) {
				take(document[start:i])
				start = i
			}
		}
	}
	f, d := decode(layers)
	if f == nil {
		f, d = decode(nil)
	}
	if slices.ContainsFunc(d.problems, func(p Problem) bool { return p.Key == "platform" }) {
		f.Platform = ""
	}
	for _, c := range f.clusters {
		if c.Backup != nil && c.Backup.Store != "" {
			f.Clusters = append(f.Clusters, Cluster{Name: cmp.Or(c.Name, "main"), Backup: c.Backup})
		}
	}
	return Remnant{&f.Config, func(key string) bool { return d.has(key) && d.good(key) }}
}

// Select returns the cluster with this name, or all of them for "".
func (c *Config) Select(name string) ([]Cluster, error) {
	if name == "" {
		return c.Clusters, nil
	}
	var names []string
	for _, cluster := range c.Clusters {
		if cluster.Name == name {
			return []Cluster{cluster}, nil
		}
		names = append(names, cluster.Name)
	}
	return nil, fmt.Errorf("no cluster is named %q; the configuration has %s", name, strings.Join(names, ", "))
}

// Member finds a member by name.
func (c Cluster) Member(name string) (Member, bool) {
	if i := slices.IndexFunc(c.Members, func(m Member) bool { return m.Name == name }); i >= 0 {
		return c.Members[i], true
	}
	return Member{}, false
}

// PeerURL is where the member at this address serves its peers.
func (c Cluster) PeerURL(address string) string {
	return "https://" + etcd.HostPort(address, c.Ports.Peer)
}

// ClientURL is where the member at this address serves clients.
func (c Cluster) ClientURL(address string) string {
	return "https://" + etcd.HostPort(address, c.Ports.Client)
}
