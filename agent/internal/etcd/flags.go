package etcd

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Flag is one of etcd's settings. Name has no leading dashes.
type Flag struct {
	Name, Value string
}

// Arg is the flag as a command-line argument.
func (f Flag) Arg() string { return "--" + f.Name + "=" + f.Value }

// EnvName is the environment variable that etcd reads in place of the flag.
func (f Flag) EnvName() string {
	return "ETCD_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
}

// Args turns flags into command-line arguments.
func Args(flags []Flag) []string {
	args := make([]string, len(flags))
	for i, f := range flags {
		args[i] = f.Arg()
	}
	return args
}

// ownedFlags decide who a member is, where its data lies, and who may talk to it.
var ownedFlags = []string{
	"name", "data-dir", "wal-dir", "config-file", "force-new-cluster", "strict-reconfig-check",
	"initial-cluster", "initial-cluster-state", "initial-cluster-token",
	"initial-advertise-peer-urls", "advertise-client-urls",
	"listen-peer-urls", "listen-client-urls", "listen-client-http-urls", "listen-metrics-urls",
	"cert-file", "key-file", "trusted-ca-file", "client-cert-auth", "client-cert-file", "client-key-file", "auto-tls",
	"peer-cert-file", "peer-key-file", "peer-trusted-ca-file", "peer-client-cert-auth",
	"peer-client-cert-file", "peer-client-key-file", "peer-auto-tls",
	"discovery", "proxy", "version", "help", "h",
}

// OwnedFlag reports whether a flag is the agent's to set or to leave unset, and so not an operator's.
func OwnedFlag(name string) bool {
	name = strings.TrimLeft(name, "-")
	return slices.Contains(ownedFlags, name) || strings.HasPrefix(name, "discovery-")
}

// FileFlags are those of an operator's that name a file which etcd reads.
var FileFlags = []string{"client-crl-file", "peer-crl-file"}

// Files returns the certificates, keys and revocation lists that etcd reads, always in one order.
func (s Spec) Files() []string {
	files := []string{s.ClientTLS.Cert, s.ClientTLS.Key, s.ClientTLS.CA, s.PeerTLS.Cert, s.PeerTLS.Key, s.PeerTLS.CA}
	for _, name := range FileFlags {
		if file := s.Program.Flags[name]; file != "" {
			files = append(files, file)
		}
	}
	for option := range strings.SplitSeq(s.Program.Flags["auth-token"], ",") {
		if name, file, _ := strings.Cut(option, "="); (name == "pub-key" || name == "priv-key") && strings.HasPrefix(file, "/") {
			files = append(files, file)
		}
	}
	return files
}

// Flags returns every flag for the spec's version of etcd, sorted by name.
func (s Spec) Flags() ([]Flag, error) {
	values, err := TranslateFlags(s.Program.Flags, s.Program.Version)
	if err != nil {
		return nil, err
	}
	owned := map[string]string{
		"name":     s.Name,
		"data-dir": s.DataDir,
		// etcd ignores these two when it has a WAL. Without one, they tell it to join
		// a cluster in which it knows nobody else, so it exits.
		"initial-cluster":       s.Name + "=" + s.PeerURL,
		"initial-cluster-state": "existing",

		"initial-advertise-peer-urls": s.PeerURL,
		"advertise-client-urls":       s.ClientURL,
		"listen-peer-urls":            strings.Join(s.ListenPeerURLs, ","),
		"listen-client-urls":          strings.Join(s.ListenClientURLs, ","),

		"client-cert-auth":      "true",
		"trusted-ca-file":       s.ClientTLS.CA,
		"cert-file":             s.ClientTLS.Cert,
		"key-file":              s.ClientTLS.Key,
		"peer-client-cert-auth": "true",
		"peer-trusted-ca-file":  s.PeerTLS.CA,
		"peer-cert-file":        s.PeerTLS.Cert,
		"peer-key-file":         s.PeerTLS.Key,
	}
	if urls := cmp.Or(strings.Join(s.ListenMetricsURLs, ","), s.MetricsURL); urls != "" {
		owned["listen-metrics-urls"] = urls
	}
	if len(s.ListenHTTPURLs) > 0 {
		owned["listen-client-http-urls"] = strings.Join(s.ListenHTTPURLs, ",")
	}
	if s.ForceNewCluster {
		owned["force-new-cluster"] = "true"
	}
	maps.Copy(values, owned)
	s.restrictPeers(values)

	var flags []Flag
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := values[name]
		if _, required := owned[name]; required && value == "" {
			problems = append(problems, fmt.Errorf("etcd's --%s would be empty", name))
		}
		if !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) {
			problems = append(problems, fmt.Errorf("etcd's --%s holds a line break or another control character; expected one line of text", name))
		}
		flags = append(flags, Flag{name, value})
	}
	if strings.ContainsAny(s.Name, ",=&;+%") {
		problems = append(problems, fmt.Errorf("the member name %q cannot be written in etcd's --initial-cluster; use letters, digits, dots and dashes", s.Name))
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	return flags, nil
}
