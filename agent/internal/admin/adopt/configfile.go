package adopt

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"sigs.k8s.io/yaml"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// sections are the file's nested keys. One that is not among sectionFlags is a flag once it has this prefix.
var sections = map[string]string{"client-transport-security": "", "peer-transport-security": "peer-", "socket-options": "socket-"}

var sectionFlags = map[string]string{
	"allowed-hostname": "client-cert-allowed-hostname", "peer-allowed-hostname": "peer-cert-allowed-hostname", "peer-allowed-cn": "peer-cert-allowed-cn",
}

// plainKeys are those that etcd reads outside embed.Config.
var plainKeys = []string{
	"listen-peer-urls", "listen-client-urls", "listen-client-http-urls", "initial-advertise-peer-urls", "advertise-client-urls",
	"cors", "host-whitelist", "feature-gates", "proxy", "discovery", "discovery-fallback", "discovery-proxy",
}

// setConfigFile takes the settings of etcd's --config-file as flags.
// embed.ConfigFromFile will not do: it knows one version's keys, opens etcd's log files, and exits on a bad URL.
func (m *oldMember) setConfigFile(root hostfs.Root, file string) error {
	data, err := os.ReadFile(root.Path(file))
	if err != nil {
		return fmt.Errorf("read etcd's configuration file: %w", err)
	}
	var top map[string]any
	if err := yaml.Unmarshal(data, &top, func(d *json.Decoder) *json.Decoder { d.UseNumber(); return d }); err != nil {
		return fmt.Errorf("%s is not a configuration file of etcd: %w", file, err)
	}
	known := admin.BuiltInFlags()
	set := func(key, name string, read bool, value any) {
		if text := flagValue(known, name, value); text != "" && read {
			m.flags[name] = text
		} else if text != "" {
			m.note(fmt.Sprintf("etcd ignores %s in %s, so it is not carried over", key, file))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(top)) {
		name := strings.ToLower(key)
		prefix, isSection := sections[name]
		if !isSection {
			set(key, name, isFileKey(name), top[key])
			continue
		}
		section, _ := top[key].(map[string]any)
		for _, inner := range slices.Sorted(maps.Keys(section)) {
			name := prefix + strings.ToLower(inner)
			if other, ok := sectionFlags[name]; ok {
				name = other
			}
			// The file has no key for a revocation list.
			set(key+"."+inner, name, admin.IsEtcdFlag(known, name) && !strings.HasSuffix(name, "crl-file"), section[inner])
		}
	}
	return nil
}

// isFileKey is false for some flags too, such as cert-file, which counts only in a section.
func isFileKey(key string) bool {
	return slices.Contains(plainKeys, key) || admin.IsOlderFlag(key) ||
		slices.ContainsFunc(reflect.VisibleFields(reflect.TypeFor[embed.Config]()), func(f reflect.StructField) bool { return f.Tag.Get("json") == key })
}

// flagValue joins a list, and gives a length of time its unit: the file counts nanoseconds.
func flagValue(known *flag.FlagSet, name string, value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case []any:
		items := make([]string, len(value))
		for i, item := range value {
			items[i] = fmt.Sprint(item)
		}
		return strings.Join(items, ",")
	case json.Number:
		if nanoseconds, err := value.Int64(); err == nil && isDuration(known.Lookup(strings.TrimPrefix(name, "experimental-"))) {
			return time.Duration(nanoseconds).String()
		}
	}
	return fmt.Sprint(value)
}

func isDuration(f *flag.Flag) bool {
	if f == nil {
		return false
	}
	getter, ok := f.Value.(flag.Getter)
	if ok {
		_, ok = getter.Get().(time.Duration)
	}
	return ok
}
