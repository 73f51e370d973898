package record

import (
	"maps"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// EtcdFormat is the version of EtcdState. Added fields must not raise it: an image that is rolled back needs this record most.
const EtcdFormat = 1

// Etcd is one particular etcd with its flags. Program names it as the configuration did.
type Etcd struct {
	etcd.Program
	// Stamp tells cheaply whether Binary is still this etcd; Digest, its SHA-256, tells for sure.
	Stamp  Stamp  `json:"stamp,omitzero"`
	Digest string `json:"digest,omitempty"`
	// CopySize is the size of the copy on the volume, once there is one.
	CopySize int64 `json:"copySize,omitempty"`
}

// Stamp is a binary's size and time of modification. It is zero for what cannot be run.
type Stamp struct {
	Size     int64 `json:"size"`
	Modified int64 `json:"modified"`
}

// Exists reports whether there is an etcd at all.
func (e Etcd) Exists() bool { return !e.Version.IsZero() }

// SameCode reports whether the two are the same etcd, whatever their flags.
func (e Etcd) SameCode(o Etcd) bool {
	if e.Version != o.Version || e.BuiltIn != o.BuiltIn || e.Image != o.Image {
		return false
	}
	return e.Binary == o.Binary && e.Stamp == o.Stamp || e.Digest != "" && e.Digest == o.Digest
}

// Same reports whether a restart from one to the other would change nothing.
func (e Etcd) Same(o Etcd) bool { return e.SameCode(o) && maps.Equal(e.Flags, o.Flags) }

// Reports tells whether a running etcd's version is this one's. An image may have been named by its minor alone.
func (e Etcd) Reports(running etcd.Version) bool {
	if _, tagged := etcd.ImageVersion(e.Image); e.Image != "" && !tagged && e.Version.Patch == 0 {
		return running.Minor == e.Version.Minor
	}
	return running == e.Version
}

// Run is what a member's etcd was last started with. Outside a trial, that is what it starts with again.
type Run struct {
	Member ID   `json:"member"`
	Etcd   Etcd `json:"etcd"`
	// Spec is without its program.
	Spec etcd.Spec `json:"spec"`
	// Trust is the digest of the CAs, which etcd reads only at start.
	Trust string `json:"trust"`
}

// Trial is a restart whose outcome is not known yet.
type Trial struct {
	// Key identifies the configuration that is being tried.
	Key    string `json:"key"`
	Etcd   Etcd   `json:"etcd"`
	Before Run    `json:"before"`
	// Rescue is true if the member served nobody before. Then a failure says nothing against the configuration.
	Rescue bool `json:"rescue,omitempty"`
}

// Failure is a trial that was reverted. It holds for as long as the configuration has its key.
type Failure struct {
	Trial
	Reason string `json:"reason"`
}

// EtcdState is DATADIR/etcdboot/etcd.json.
type EtcdState struct {
	Format int `json:"format"`
	// Working last served as Member. It outlives that member, since it may suit the next.
	Member  ID       `json:"member,omitempty"`
	Working Etcd     `json:"working,omitzero"`
	Started Run      `json:"started,omitzero"`
	Trial   *Trial   `json:"trial,omitempty"`
	Failure *Failure `json:"failure,omitempty"`
	// Locked is set while this member may hold the roll's lock, and Downgrade while a downgrade that it enabled may last.
	Locked    bool `json:"locked,omitempty"`
	Downgrade bool `json:"downgrade,omitempty"`
}

// Binaries are the installed ones that the record names.
func (s EtcdState) Binaries() []string {
	all := []string{s.Working.Binary, s.Started.Etcd.Binary}
	if s.Trial != nil {
		all = append(all, s.Trial.Etcd.Binary)
	}
	if s.Failure != nil {
		all = append(all, s.Failure.Etcd.Binary)
	}
	return all
}
