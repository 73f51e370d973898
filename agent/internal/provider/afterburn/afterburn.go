// Package afterburn reads what Afterburn has learned of the machine, on Flatcar and Fedora CoreOS.
package afterburn

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

const (
	afterburnFile = "/run/metadata/afterburn"
	flatcarFile   = "/run/metadata/flatcar"
)

// Provider is the platform afterburn.
type Provider struct{}

// Name implements provider.Provider.
func (Provider) Name() config.Platform { return "afterburn" }

// Detect looks for Afterburn's file.
func (Provider) Detect(root hostfs.Root, _ config.Source) provider.Evidence {
	return provider.DetectedIf(provider.Exists(root, afterburnFile) || provider.Exists(root, flatcarFile))
}

// Read gives identity alone: the file has neither tags nor user-data.
func (Provider) Read(_ context.Context, root hostfs.Root, _ config.Source) (provider.Metadata, error) {
	data, err := provider.ReadFile(root, afterburnFile)
	if errors.Is(err, fs.ErrNotExist) {
		data, err = provider.ReadFile(root, flatcarFile)
	}
	if err != nil {
		return provider.Metadata{}, fmt.Errorf("neither %s nor %s can be read: %w; run 'systemctl start afterburn' (coreos-metadata on Flatcar), or set 'platform: none'",
			afterburnFile, flatcarFile, err)
	}
	variables := provider.ParseTags(strings.Split(string(data), "\n"))
	// Names are AFTERBURN_PROVIDER_KEY or COREOS_PROVIDER_KEY. The shortest is
	// the plain one: ..._HOSTNAME rather than ..._PUBLIC_HOSTNAME.
	names := slices.Sorted(maps.Keys(variables))
	slices.SortStableFunc(names, func(a, b string) int { return len(a) - len(b) })
	find := func(suffix string) string {
		if i := slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, suffix) }); i >= 0 {
			return strings.Trim(variables[names[i]], `"`)
		}
		return ""
	}
	return provider.Metadata{Identity: provider.Identity{
		InstanceID: find("_INSTANCE_ID"), Hostname: find("_HOSTNAME"), Region: find("_REGION"), Zone: find("_AVAILABILITY_ZONE"),
	}}, nil
}
