// Package bundle packs what explains a node's state into one archive. It takes
// only files that it knows, and scrubs even those: never keys, user-data or etcd's data.
package bundle

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// Source is the node to describe. Only Root is needed.
type Source struct {
	Root hostfs.Root
	// Config has its mount points filled in, where they are known.
	Config    *config.Config
	Identity  provider.Identity
	Providers provider.Registry
	// Reason says why the bundle was made.
	Reason string
	// Command is the etcdboot program and its global flags, for running plan and status.
	Command []string
}

// Of describes this node, and returns the clusters whose stores may take its bundle.
func Of(o node.Options, s settings.Settings, reason string) (Source, []config.Cluster) {
	source := Source{
		Root: o.Root, Providers: o.Providers, Config: s.Config, Identity: s.Identity, Reason: reason,
		// This is the running program, even if its file has since been replaced.
		Command: []string{"/proc/self/exe", "--root=" + o.Root.Path("/"), "--config=" + o.ConfigFile, "--member=" + o.Member, "--cluster=" + o.Cluster},
	}
	if s.Config == nil {
		return source, config.Salvage(s.Layers).Clusters
	}
	if prepared, err := o.Claimed(s); err == nil {
		source.Config = prepared.Config
	}
	return source, s.Config.Clusters
}

// summary says whose bundle this is, and why it was made.
type summary struct {
	Format   int               `json:"format"`
	Made     time.Time         `json:"made"`
	Reason   string            `json:"reason,omitempty"`
	Platform config.Platform   `json:"platform,omitempty"`
	Instance string            `json:"instance,omitempty"`
	Hostname string            `json:"hostname,omitempty"`
	Zone     string            `json:"zone,omitempty"`
	Tags     map[string]string `json:"tags,omitempty"`
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// Name is a file name that tells bundles of different nodes and times apart.
func (s Source) Name() string {
	hostname, _ := os.Hostname()
	machine := cmp.Or(s.Identity.InstanceID, hostname)
	return fmt.Sprintf("etcdboot-%s-%s.tar.gz", time.Now().UTC().Format("20060102T150405Z"), unsafeInName.ReplaceAllString(machine, "_"))
}

// Archive returns the bundle as a tar.gz. What cannot be collected is noted in it, and is no error.
func (s Source) Archive(ctx context.Context) ([]byte, error) {
	id, now := s.Identity, time.Now().UTC().Truncate(time.Second)
	head, err := json.MarshalIndent(summary{1, now, s.Reason, id.Platform, id.InstanceID, id.Hostname, id.Zone, id.Tags}, "", "  ")
	if err != nil {
		return nil, err
	}
	entries := s.collect(ctx)
	entries["summary.json"] = head

	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		data := scrub(entries[name])
		if err := archive.WriteHeader(&tar.Header{Name: "etcdboot-bundle/" + name, Mode: 0o600, Size: int64(len(data)), ModTime: now}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(data); err != nil {
			return nil, err
		}
	}
	err = errors.Join(archive.Close(), zipped.Close())
	return out.Bytes(), err
}

// ErrNoStore means that no cluster has a backup store.
var ErrNoStore = errors.New("no backup.store is configured to upload to; run 'etcdboot bundle' for a local file")

// Upload puts the bundle in the first of the clusters' stores that takes it, and returns its URL.
func (s Source) Upload(ctx context.Context, clusters []config.Cluster) (string, error) {
	beside, on := clusters, s.Identity.Platform
	if s.Config != nil {
		beside, on = s.Config.Clusters, s.Config.Platform
	}
	clusters = slices.DeleteFunc(slices.Clone(clusters), func(c config.Cluster) bool { return c.Backup == nil })
	if len(clusters) == 0 {
		return "", ErrNoStore
	}
	archive, err := s.Archive(ctx)
	if err != nil {
		return "", err
	}
	var failures []error
	for _, c := range clusters {
		// A bundle is not encrypted, so a bad recipient must not keep it from the store.
		store := *c.Backup
		store.AgeRecipients = nil
		repository, err := backup.Open(s.Providers, on, s.Root, c.Name, store, beside...)
		if err == nil {
			var url string
			if url, err = repository.PutBundle(ctx, s.Name(), bytes.NewReader(archive)); err == nil {
				return url, nil
			}
		}
		failures = append(failures, err)
	}
	return "", errors.Join(failures...)
}
