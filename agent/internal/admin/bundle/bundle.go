// Package bundle packs what explains a node's state into one archive. It takes
// only files that it knows, and scrubs even those: never keys, user-data or etcd's data.
package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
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
	node := s.Identity.InstanceID
	if node == "" {
		node, _ = os.Hostname()
	}
	return fmt.Sprintf("etcdboot-%s-%s.tar.gz", time.Now().UTC().Format("20060102T150405Z"), unsafeInName.ReplaceAllString(node, "_"))
}

// Write writes the bundle as a tar.gz. What cannot be collected is noted in it, and is no error.
func (s Source) Write(ctx context.Context, w io.Writer) error {
	id, now := s.Identity, time.Now().UTC().Truncate(time.Second)
	head, err := json.MarshalIndent(summary{1, now, s.Reason, id.Platform, id.InstanceID, id.Hostname, id.Zone, id.Tags}, "", "  ")
	if err != nil {
		return err
	}
	entries := s.collect(ctx)
	entries["summary.json"] = head

	zipped := gzip.NewWriter(w)
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		data := scrub(entries[name])
		if err := archive.WriteHeader(&tar.Header{Name: "etcdboot-bundle/" + name, Mode: 0o600, Size: int64(len(data)), ModTime: now}); err != nil {
			return err
		}
		if _, err := archive.Write(data); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}

// ErrNoStore means that no cluster has a backup store.
var ErrNoStore = errors.New("no backup.store is configured to upload to; run 'etcdboot bundle' for a local file")

// Upload puts the bundle in the first of the clusters' stores that takes it, and returns its URL.
func (s Source) Upload(ctx context.Context, clusters []config.Cluster) (string, error) {
	beside := clusters
	if s.Config != nil {
		beside = s.Config.Clusters
	}
	clusters = slices.DeleteFunc(slices.Clone(clusters), func(c config.Cluster) bool { return c.Backup == nil })
	if len(clusters) == 0 {
		return "", ErrNoStore
	}
	var archive bytes.Buffer
	if err := s.Write(ctx, &archive); err != nil {
		return "", err
	}
	var failures []error
	for _, c := range clusters {
		// A bundle is not encrypted, so a bad recipient must not keep it from the store.
		store := *c.Backup
		store.AgeRecipients = nil
		repository, err := backup.Open(s.Providers, s.Identity.Platform, s.Root, c.Name, store, beside...)
		if err == nil {
			var url string
			if url, err = repository.PutBundle(ctx, s.Name(), bytes.NewReader(archive.Bytes())); err == nil {
				return url, nil
			}
		}
		failures = append(failures, err)
	}
	return "", errors.Join(failures...)
}

// Self is the Command for the running program, even if its file has since been replaced.
func Self(root hostfs.Root, configFile, member, cluster string) []string {
	return []string{"/proc/self/exe", "--root=" + root.Path("/"), "--config=" + configFile, "--member=" + member, "--cluster=" + cluster}
}
