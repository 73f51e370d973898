package model

import (
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Setting is a configuration that the operator can give a node.
type Setting uint8

// The settings. Each differs from Old.
const (
	Old Setting = iota
	NewPatch
	NewMinor
	NewFlags
	NewPort
	NewCAs
	// The broken ones pass their trial run, and then keep exiting.
	BrokenPatch
	BrokenMinor
	BrokenFlags
	// BadFlags fail their trial run. UnaskedMinor has no etcd.version, and SkippedMinor is two ahead.
	BadFlags
	UnaskedMinor
	SkippedMinor
)

// fate is what should become of a setting.
type fate uint8

const (
	works fate = iota
	keepsExiting
	failsTrialRun
	heldBack
)

type setting struct {
	text    string
	fate    fate
	version etcd.Version
	// pin is etcd.version, and snapshots the value of the flag snapshot-count.
	pin, snapshots, trust string
	metrics               uint16
}

func release(minor, patch int) etcd.Version {
	return etcd.Version{Major: 3, Minor: minor, Patch: patch}
}

var settings = [...]setting{
	Old:          {text: "the old etcd", version: release(6, 11), pin: "3.6"},
	NewPatch:     {text: "a new patch", version: release(6, 12), pin: "3.6"},
	NewMinor:     {text: "a new minor", version: release(7, 1), pin: "3.7"},
	NewFlags:     {text: "new flags", version: release(6, 11), pin: "3.6", snapshots: "1000"},
	NewPort:      {text: "a metrics port", version: release(6, 11), pin: "3.6", metrics: 2381},
	NewCAs:       {text: "new CAs", version: release(6, 11), pin: "3.6", trust: " and a new one"},
	BrokenPatch:  {text: "a broken patch", fate: keepsExiting, version: release(6, 13), pin: "3.6"},
	BrokenMinor:  {text: "a broken minor", fate: keepsExiting, version: release(7, 2), pin: "3.7"},
	BrokenFlags:  {text: "broken flags", fate: keepsExiting, version: release(6, 11), pin: "3.6", snapshots: "13"},
	BadFlags:     {text: "bad flags", fate: failsTrialRun, version: release(6, 11), pin: "3.6", snapshots: "666"},
	UnaskedMinor: {text: "a new minor without etcd.version", fate: heldBack, version: release(7, 3)},
	SkippedMinor: {text: "the minor after the next", fate: heldBack, version: release(8, 0), pin: "3.8"},
}

const (
	snapshotFlag = "snapshot-count"
	dataDir      = "/data"
	binarySize   = 20 << 20
)

// program is what an etcd was started with.
type program struct {
	version          etcd.Version
	snapshots, trust string
	metrics          bool
}

func (s Setting) program() program {
	return program{settings[s].version, settings[s].snapshots, "a CA" + settings[s].trust, settings[s].metrics != 0}
}

func programOf(spec etcd.Spec, trust string) program {
	return program{spec.Program.Version, spec.Program.Flags[snapshotFlag], trust, spec.MetricsURL != ""}
}

func (p program) fate() fate {
	for _, s := range settings {
		if s.fate != works && s.fate != heldBack && (s.snapshots == "" && s.version == p.version || s.snapshots != "" && s.snapshots == p.snapshots) {
			return s.fate
		}
	}
	return works
}

// Every version has a binary of its own, of which a node has installed only the configured one.
func binaryOf(v etcd.Version) string { return "/opt/etcd-" + v.String() }

// identified is an etcd with what reading its binary shows.
func identified(e record.Etcd) record.Etcd {
	e.Version = settings[slices.IndexFunc(settings[:], func(s setting) bool { return binaryOf(s.version) == e.Binary })].version
	e.Digest = "sum-" + e.Version.String()
	return e
}

func address(i int) string { return "192.0.2." + "12345"[i:i+1] }

func listedURL(i int) string { return "https://" + address(i) + ":2380" }

func (s Setting) config(nodes int) decide.Config {
	place := record.Place{DataDir: dataDir, Runner: record.Runner{Runtime: "systemd"}}
	c := decide.Config{
		Name: "main", Ports: decide.Ports{Client: 2379, Peer: 2380, Agent: 2378, Metrics: settings[s].metrics},
		Place: place, Configured: place, ReplaceAfter: replaceAfter,
		Etcd: decide.EtcdConfig{Runtime: place.Runner.Runtime, Version: settings[s].pin, Binary: binaryOf(settings[s].version)},
	}
	if count := settings[s].snapshots; count != "" {
		c.Etcd.Flags = map[string]string{snapshotFlag: count}
	}
	for i := range nodes {
		c.Members = append(c.Members, decide.ConfiguredMember{Name: name(i), Address: address(i)})
	}
	return c
}
