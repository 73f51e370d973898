package admin

import (
	"flag"
	"maps"
	"slices"
	"strings"

	"go.etcd.io/etcd/server/v3/embed"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// BuiltInFlags are those of the built-in etcd.
func BuiltInFlags() *flag.FlagSet {
	known := flag.NewFlagSet("etcd", flag.ContinueOnError)
	embed.NewConfig().AddFlags(known)
	return known
}

// IsOlderFlag reports whether an earlier etcd may have a flag.
func IsOlderFlag(name string) bool {
	return etcd.RemovedFlag(name, etcd.BuiltInVersion()) || strings.HasPrefix(name, "experimental-")
}

// IsEtcdFlag reports whether any etcd that the agent runs may have it.
func IsEtcdFlag(known *flag.FlagSet, name string) bool {
	return known.Lookup(name) != nil || etcd.OwnedFlag(name) || IsOlderFlag(name)
}

// EtcdFlags returns the variables that etcd reads, as flags, and names the other ETCD_ ones. As flags, those would keep it from starting.
func EtcdFlags(environment map[string]string) (flags map[string]string, unknown []string) {
	flags, known := map[string]string{}, BuiltInFlags()
	for _, variable := range slices.Sorted(maps.Keys(environment)) {
		rest, ok := strings.CutPrefix(variable, "ETCD_")
		if !ok || environment[variable] == "" {
			continue
		}
		name := strings.ReplaceAll(strings.ToLower(rest), "_", "-")
		if IsEtcdFlag(known, name) {
			flags[name] = environment[variable]
		} else {
			unknown = append(unknown, variable)
		}
	}
	return flags, unknown
}
