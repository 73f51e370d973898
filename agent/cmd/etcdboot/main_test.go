package main

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/provider/providertest"
)

func TestOtherTestsRunWithTheProgramsProviders(t *testing.T) {
	config.Use(providertest.All.Vocabulary())
	theirs, _ := config.Schema()
	config.Use(vocabulary())
	if ours, err := config.Schema(); err != nil || !bytes.Equal(ours, theirs) {
		t.Errorf("providertest.All gives another schema than the program's list (%v)", err)
	}
}

func TestAFlagValueThatEtcdCannotParseIsAProblem(t *testing.T) {
	config.Use(vocabulary())
	for flag, valid := range map[string]bool{
		"quota-backend-bytes: 8G":             false,
		"snapshot-count: -1":                  false,
		"enable-pprof: yes":                   false,
		"experimental-corrupt-check-time: 10": false,
		"max-concurrent-streams: many":        false,
		"quota-backend-bytes: 8589934592":     true,
		"experimental-corrupt-check-time: 1h": true,
		"auto-compaction-retention: 1h":       true,
		"enable-v2: false":                    true,
		"v2-deprecation: not-yet":             true,
		"feature-gates: OfALaterRelease=true": true,
	} {
		_, err := config.Peek([]config.Layer{{Name: "c.yaml", Data: []byte("clusters:\n- name: main\n  etcd:\n    flags:\n      " + flag)}})
		name, _, _ := strings.Cut(flag, ":")
		if valid != (err == nil) || !valid && !strings.HasPrefix(fmt.Sprint(err), "c.yaml:5: clusters[0].etcd.flags."+name+": etcd cannot read") {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}

func TestAStoreURLNeedsEveryPartButThePrefix(t *testing.T) {
	config.Use(vocabulary())
	for url, want := range map[string]string{
		"gs://bucket": "<nil>", "gs://bucket/prefix": "<nil>", "azureblob://account/container": "<nil>",
		"gs:///prefix": "names no host or bucket", "azureblob://account/": "write azureblob://account/container/prefix",
	} {
		_, err := config.Peek([]config.Layer{{Name: "c.yaml", Data: []byte("clusters:\n- name: main\n  backup:\n    store: " + url)}})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", url, err)
		}
	}
}
