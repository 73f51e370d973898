package admin

import (
	"flag"
	"maps"
	"slices"
	"strings"

	"go.etcd.io/etcd/server/v3/embed"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// EtcdFlags returns the variables that etcd reads, as flags, and names the other ETCD_ ones. As flags, those would keep it from starting.
func EtcdFlags(environment map[string]string) (flags map[string]string, unknown []string) {
	flags, known := map[string]string{}, flag.NewFlagSet("etcd", flag.ContinueOnError)
	embed.NewConfig().AddFlags(known)
	for _, variable := range slices.Sorted(maps.Keys(environment)) {
		rest, ok := strings.CutPrefix(variable, "ETCD_")
		if !ok || environment[variable] == "" {
			continue
		}
		name := strings.ReplaceAll(strings.ToLower(rest), "_", "-")
		if known.Lookup(name) != nil || etcd.OwnedFlag(name) || etcd.RemovedFlag(name, etcd.BuiltInVersion()) || strings.HasPrefix(name, "experimental-") {
			flags[name] = environment[variable]
		} else {
			unknown = append(unknown, variable)
		}
	}
	return flags, unknown
}
