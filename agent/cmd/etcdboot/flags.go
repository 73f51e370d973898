package main

import (
	"cmp"
	"flag"
	"fmt"
	"strings"

	"go.etcd.io/etcd/server/v3/embed"

	"github.com/etcdboot/etcdboot/agent/internal/config"
)

func vocabulary() config.Vocabulary {
	v := providers.Vocabulary()
	v.CheckFlag = checkFlag
	return v
}

// checkFlag gives a value to the built-in etcd's own parser. What another release of etcd may
// take differently is left to the trial run: an unknown flag, a list of choices, an empty value.
func checkFlag(name, value string) error {
	flags := flag.NewFlagSet("etcd", flag.ContinueOnError)
	embed.NewConfig().AddFlags(flags)
	f := cmp.Or(flags.Lookup(name), flags.Lookup(strings.TrimPrefix(name, "experimental-")))
	if f == nil || f.Name == "feature-gates" || f.Name == "v2-deprecation" || value == "" || f.Value.Set(value) == nil {
		return nil
	}
	return fmt.Errorf("write it as etcd writes its default, %q; 'etcdboot etcd --help' explains the flag", f.DefValue)
}
