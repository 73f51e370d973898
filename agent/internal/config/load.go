package config

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// Load reads the file, the drop-ins beside it and the #etcdboot documents of
// user-data. The error is Problems.
func Load(root hostfs.Root, file string, userData [][]byte) (*Config, error) {
	layers, err := ReadFiles(root, file)
	if err != nil {
		return nil, err
	}
	return Build(root, append(layers, UserDataLayers(userData)...))
}

// Parse reads a configuration that is one whole document. The error is Problems.
func Parse(root hostfs.Root, name string, data []byte) (*Config, error) {
	return Build(root, []Layer{{name, data}})
}

// Build makes a configuration of layers, of which the later win. The error is Problems.
func Build(root hostfs.Root, layers []Layer) (*Config, error) {
	if len(layers) == 0 {
		return nil, Problems{{
			Position:   Position{File: root.Path(DefaultFile)},
			Message:    "no such file, and no #etcdboot document in user-data",
			Suggestion: "write one of them, or name a file with --config",
		}}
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

// Source says where metadata is. It is needed before user-data can be read.
type Source struct {
	Platform      Platform `json:"Platform"`
	TinkerbellURL string   `json:"TinkerbellURL"`
	AWSRegion     string   `json:"AWSRegion"`
}

// Source returns where c says that metadata is.
func (c *Config) Source() Source {
	return Source{c.Platform, c.Tinkerbell.MetadataURL, c.AWS.Region}
}

// Peek checks layers that later ones will complete, and returns where they say
// that metadata is. It reports what is wrong with each key, but not what is
// missing or at odds with another key. The error is Problems; the Source is
// zero if they leave it in doubt.
func Peek(layers []Layer) (Source, error) {
	f, d := decode(layers)
	switch {
	case len(d.problems) == 0:
		return f.Source(), nil
	case f == nil || !d.good("platform", "tinkerbell", "tinkerbell.metadataURL"):
		return Source{}, d.problems.sorted()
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
	return f, d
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
func (c Cluster) PeerURL(address string) string { return httpsURL(address, c.Ports.Peer) }

// ClientURL is where the member at this address serves clients.
func (c Cluster) ClientURL(address string) string { return httpsURL(address, c.Ports.Client) }

func httpsURL(address string, port uint16) string {
	return "https://" + net.JoinHostPort(address, strconv.Itoa(int(port)))
}

// ValidMemberName reports whether a name from outside the configuration is safe as a member's.
func ValidMemberName(name string) bool { return memberName.accepts(name) }
