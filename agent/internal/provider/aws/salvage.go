package aws

import (
	"cmp"
	"regexp"

	"go.yaml.in/yaml/v3"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// Salvaged is what can still be read of a configuration that does not work.
type Salvaged struct {
	Platform config.Platform
	AWS      config.AWS
	// Cluster has only a name and, if a store is named, a Backup.
	Cluster config.Cluster

	cloudFormation string
}

// remnant takes every value as text, so that one of the wrong type spoils no other.
type remnant struct {
	Platform string `yaml:"platform"`
	AWS      struct {
		Region string `yaml:"region"`
		Signal struct {
			CloudFormation string `yaml:"cloudFormation"`
			Stack          string `yaml:"stack"`
			Resource       string `yaml:"resource"`
			LifecycleHook  string `yaml:"lifecycleHook"`
		} `yaml:"signal"`
	} `yaml:"aws"`
	Clusters []struct {
		Name   string `yaml:"name"`
		Backup struct {
			Store     string `yaml:"store"`
			Endpoint  string `yaml:"endpoint"`
			Region    string `yaml:"region"`
			PathStyle string `yaml:"pathStyle"`
		} `yaml:"backup"`
	} `yaml:"clusters"`
}

var (
	// A section is a top-level key with the lines under it.
	section  = regexp.MustCompile(`(?m)^[A-Za-z].*\n?(?:^[^A-Za-z\n].*\n?|^\n)*`)
	storeKey = regexp.MustCompile(`(?m)^[^#\n]*\bstore: *["']?((?:s3|file)://[^\s"',}]+)`)
)

// Salvage reads configuration layers one top-level key at a time, so that a
// mistake under one leaves the others readable. Later layers win.
func Salvage(documents [][]byte) Salvaged {
	s := Salvaged{Cluster: config.Cluster{Name: "main"}}
	for _, document := range documents {
		if s.take(document) {
			continue
		}
		for _, text := range section.FindAll(document, -1) {
			if match := storeKey.FindSubmatch(text); !s.take(text) && match != nil && s.Cluster.Backup == nil {
				s.Cluster.Backup = &config.Backup{Store: string(match[1])}
			}
		}
	}
	return s
}

// take keeps what it can read, and reports whether that was everything.
func (s *Salvaged) take(text []byte) bool {
	var r remnant
	// A value of the wrong shape is an error that leaves the others decoded.
	err := yaml.Unmarshal(text, &r)
	from, to := r.AWS.Signal, &s.AWS.Signal
	s.Platform, s.AWS.Region = cmp.Or(config.Platform(r.Platform), s.Platform), cmp.Or(r.AWS.Region, s.AWS.Region)
	s.cloudFormation, to.LifecycleHook = cmp.Or(from.CloudFormation, s.cloudFormation), cmp.Or(from.LifecycleHook, to.LifecycleHook)
	to.Stack, to.Resource = cmp.Or(from.Stack, to.Stack), cmp.Or(from.Resource, to.Resource)
	for _, c := range r.Clusters {
		if b := c.Backup; b.Store != "" {
			s.Cluster.Backup = &config.Backup{Store: b.Store, Endpoint: b.Endpoint, Region: b.Region, PathStyle: b.PathStyle == "true"}
			if plainName().MatchString(c.Name) {
				s.Cluster.Name = c.Name
			}
		}
	}
	return err == nil
}

// Listeners returns whom to tell of the failure. The mistake may be in aws.signal
// itself, so the stack that launched the instance is told unless that is turned off.
func (s Salvaged) Listeners(id provider.Identity) config.AWS {
	c := s.AWS
	c.Signal.CloudFormation = s.cloudFormation == "true" || s.cloudFormation != "false" && id.Tags[tagResource] != ""
	return c
}
