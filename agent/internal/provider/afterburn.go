package provider

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const (
	afterburnFile = "/run/metadata/afterburn"
	flatcarFile   = "/run/metadata/flatcar"
)

// readAfterburn gives identity alone: the file has neither tags nor user-data.
func readAfterburn(root hostfs.Root) (Metadata, error) {
	data, err := readFile(root, afterburnFile)
	if errors.Is(err, fs.ErrNotExist) {
		data, err = readFile(root, flatcarFile)
	}
	if err != nil {
		return Metadata{}, fmt.Errorf("neither %s nor %s can be read: %w; run 'systemctl start afterburn' (coreos-metadata on Flatcar), or set 'platform: none'",
			afterburnFile, flatcarFile, err)
	}
	variables := parseTags(strings.Split(string(data), "\n"))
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
	return Metadata{Identity: Identity{
		InstanceID: find("_INSTANCE_ID"), Hostname: find("_HOSTNAME"), Region: find("_REGION"), Zone: find("_AVAILABILITY_ZONE"),
	}}, nil
}
