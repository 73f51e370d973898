package adopt

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/etcdboot/etcdboot/agent/internal/config"
)

// document is the configuration file as adopt writes it.
type document struct {
	Version  int               `yaml:"version"`
	AWS      awsDocument       `yaml:"aws,omitempty"`
	Clusters []clusterDocument `yaml:"clusters"`
}

type awsDocument struct {
	HostsFile bool `yaml:"hostsFile,omitempty"`
}

type clusterDocument struct {
	Name       string            `yaml:"name"`
	Membership config.Membership `yaml:"membership,omitempty"`
	Members    []config.Member   `yaml:"members,omitempty"`
	Discovery  discoveryDocument `yaml:"discovery,omitempty"`
	Ports      portsDocument     `yaml:"ports"`
	Volume     volumeDocument    `yaml:"volume,omitempty"`
	DataDir    string            `yaml:"dataDir"`
	PKI        pkiDocument       `yaml:"pki"`
	Etcd       etcdDocument      `yaml:"etcd"`
	Backup     backupDocument    `yaml:"backup,omitempty"`
}

type discoveryDocument struct {
	NamePrefix string `yaml:"namePrefix,omitempty"`
	Domain     string `yaml:"domain,omitempty"`
}

type portsDocument struct {
	Client  uint16 `yaml:"client"`
	Peer    uint16 `yaml:"peer"`
	Metrics uint16 `yaml:"metrics,omitempty"`
}

type volumeDocument struct {
	Device     string            `yaml:"device,omitempty"`
	Serial     string            `yaml:"serial,omitempty"`
	Tags       map[string]string `yaml:"tags,omitempty"`
	MemberTag  string            `yaml:"memberTag,omitempty"`
	MountPoint string            `yaml:"mountPoint,omitempty"`
	Filesystem config.Filesystem `yaml:"filesystem,omitempty"`
}

type pkiDocument struct {
	CACert     string           `yaml:"caCert"`
	CAKey      string           `yaml:"caKey,omitempty"`
	PeerCACert string           `yaml:"peerCACert,omitempty"`
	PeerCAKey  string           `yaml:"peerCAKey,omitempty"`
	Server     config.KeyPair   `yaml:"server,omitempty"`
	Peer       config.KeyPair   `yaml:"peer,omitempty"`
	Client     config.KeyPair   `yaml:"client,omitempty"`
	ExtraSANs  []string         `yaml:"extraSANs,omitempty"`
	Clients    []clientDocument `yaml:"clients,omitempty"`
}

type clientDocument struct {
	Name         string `yaml:"name"`
	Organization string `yaml:"organization,omitempty"`
	Cert         string `yaml:"cert"`
	Key          string `yaml:"key"`
}

type etcdDocument struct {
	Runtime config.Runtime    `yaml:"runtime,omitempty"`
	Version string            `yaml:"version"`
	Binary  string            `yaml:"binary,omitempty"`
	Image   string            `yaml:"image,omitempty"`
	Flags   map[string]string `yaml:"flags,omitempty"`
}

type backupDocument struct {
	Store string `yaml:"store,omitempty"`
}

func (d document) render(from Tool) (string, error) {
	var text strings.Builder
	fmt.Fprintf(&text, "# Written by 'etcdboot adopt --from %s'. It is yours to edit.\n", from)
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(d), encoder.Close())
	return text.String(), err
}
