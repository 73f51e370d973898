// Package config reads, layers and validates etcdboot's configuration.
// Every path in it is a host path, to be opened under the root.
package config

import (
	"cmp"
	"path"
	"time"
)

// Config is a validated configuration with every default filled in.
// It is stored as the last good one, so no JSON name in this file may ever change.
type Config struct {
	Platform   Platform   `json:"Platform"`
	Metrics    Metrics    `json:"Metrics"`
	FleetLock  FleetLock  `json:"FleetLock,omitzero"`
	Kubernetes Kubernetes `json:"Kubernetes"`
	Clusters   []Cluster  `json:"Clusters"`
	// Sections are the providers' own.
	Sections []Section `json:"-"`
}

// Platform names the source of instance metadata.
type Platform string

// The platforms that no provider stands behind.
const (
	PlatformAuto Platform = "auto"
	PlatformNone Platform = "none"
)

// Metrics is the agent's own plain HTTP endpoint.
type Metrics struct {
	// Listen is host:port, or empty when turned off.
	Listen string `json:"Listen"`
}

// Kubernetes says which Node gets its control-plane marks put back.
type Kubernetes struct {
	// Kubeconfig is empty when the Node is left alone.
	Kubeconfig string `json:"Kubeconfig"`
	// NodeName defaults to the member's name.
	NodeName    string            `json:"NodeName"`
	Labels      map[string]string `json:"Labels"`
	Annotations map[string]string `json:"Annotations"`
	// Taints are written key[=value]:Effect.
	Taints []string `json:"Taints"`
}

// Cluster is one etcd cluster that this node may be a member of.
type Cluster struct {
	Name    string   `json:"Name"`
	Members []Member `json:"Members"`
	// Discovery, if set, takes Members from kops-style volume tags.
	Discovery *Discovery `json:"Discovery"`
	Ports     Ports      `json:"Ports"`
	Listen    Listen     `json:"Listen,omitzero"`
	Volume    *Volume    `json:"Volume"`
	DataDir   string     `json:"DataDir"`
	// PKI is the cluster's own, or else the top-level one.
	PKI        PKI        `json:"PKI"`
	Etcd       Etcd       `json:"Etcd"`
	Backup     *Backup    `json:"Backup"`
	Recovery   Recovery   `json:"Recovery"`
	Membership Membership `json:"Membership"`
	// ReplaceAfter is how long a member must be dead before it may be removed.
	ReplaceAfter time.Duration `json:"ReplaceAfter"`
	// Kops is set if the volume has etcd-manager's layout, and the member follows a kops cluster spec.
	Kops *Kops `json:"Kops,omitempty"`
}

// Kops is what the drop-in for etcd-manager has found in its pod and in the cluster spec.
type Kops struct {
	// Etcds are binaries by minor version.
	Etcds map[string]string `json:"Etcds"`
	// Store is etcd-manager's, which holds the spec and the traces of the cluster.
	Store string `json:"Store"`
	// Version and Size are zero until the spec has been read.
	Version string `json:"Version"`
	Size    int    `json:"Size"`
}

// StateDir is where the agent keeps its records, beside etcd's own files.
func (c Cluster) StateDir() string { return path.Join(c.DataDir, "etcdboot") }

// Tagged reports whether the cluster's volume has to be claimed from a cloud.
func (c Cluster) Tagged() bool { return c.Volume != nil && len(c.Volume.Tags) > 0 }

// Member is a name and an IPv4 address, IPv6 address or DNS name.
type Member struct {
	Name    string `json:"Name"`
	Address string `json:"Address"`
}

// Discovery turns the volume tag "me/a,b,c" into members
// NamePrefix+a at the address NamePrefix+a+"."+Domain.
type Discovery struct {
	NamePrefix string `json:"NamePrefix"`
	Domain     string `json:"Domain"`
	// NameFrom is empty for the tag.
	NameFrom NameSource `json:"NameFrom,omitempty"`
	// Size is how many members found the cluster, where the tags do not list them.
	Size int `json:"Size,omitempty"`
}

// NameSource is what follows the prefix in a discovered member's name.
type NameSource string

// The sources of a name.
const (
	NameFromTag        NameSource = "tag"
	NameFromVolumeID   NameSource = "volume-id"
	NameFromVolumeName NameSource = "volume-name"
)

// Ports are the same on every member. Clusters may share the agent port.
type Ports struct {
	Client uint16 `json:"Client"`
	Peer   uint16 `json:"Peer"`
	Agent  uint16 `json:"Agent"`
	// Metrics is etcd's loopback port for probes; 0 means none.
	Metrics uint16 `json:"Metrics"`
}

// Filesystem is a type that the agent can create and grow.
type Filesystem string

// The filesystems.
const (
	Ext4 Filesystem = "ext4"
	XFS  Filesystem = "xfs"
)

// Volume selects a block device by exactly one of Device, Serial, Label, WWN and Tags.
type Volume struct {
	Device string `json:"Device"`
	Serial string `json:"Serial"`
	Label  string `json:"Label"`
	WWN    string `json:"WWN"`
	// Tags select a cloud's volumes; an empty value matches any.
	Tags map[string]string `json:"Tags"`
	// MemberTag is the key of the volume tag that names the volume's member.
	MemberTag string `json:"MemberTag"`
	// Member, if set, is the only one whose volume may be claimed.
	Member string `json:"Member,omitempty"`
	// CloudID and CloudName are no keys. A provider fills them in while it is sure which disk the selector finds.
	CloudID    string `json:"-"`
	CloudName  string `json:"-"`
	MountPoint string `json:"MountPoint"`
	// Filesystem is what a blank device gets.
	Filesystem   Filesystem `json:"Filesystem"`
	MountOptions []string   `json:"MountOptions"`
}

// PKI names the CAs, and pre-issued certificates where there is no CA key.
// CA locations may be URLs.
type PKI struct {
	CACert string `json:"CACert"`
	CAKey  string `json:"CAKey"`
	// PeerCACert and PeerCAKey default to CACert and CAKey.
	PeerCACert string `json:"PeerCACert"`
	PeerCAKey  string `json:"PeerCAKey"`
	// Server, Peer and Client are pre-issued; Peer and Client default to Server.
	Server KeyPair `json:"Server"`
	Peer   KeyPair `json:"Peer"`
	Client KeyPair `json:"Client"`
	// Dir is where issued leaves are written.
	Dir       string        `json:"Dir"`
	Validity  time.Duration `json:"Validity"`
	ExtraSANs []string      `json:"ExtraSANs"`
	// Clients are further client certificates to keep current.
	Clients []ClientCert `json:"Clients"`
}

// KeyPair is a certificate file and its key file.
type KeyPair struct {
	Cert string `json:"Cert"`
	Key  string `json:"Key"`
}

// ClientCert is a client certificate that the agent issues and renews.
type ClientCert struct {
	Name         string `json:"Name"`
	Organization string `json:"Organization"`
	KeyPair
}

// Runtime names what runs etcd.
type Runtime string

// The runtimes.
const (
	RuntimeSystemd   Runtime = "systemd"
	RuntimeStaticPod Runtime = "static-pod"
	RuntimeProcess   Runtime = "process"
)

// Etcd says which etcd to run, and how.
type Etcd struct {
	Runtime Runtime `json:"Runtime"`
	// Version is "", "3.7" or "3.7.4", with no leading v.
	Version string `json:"Version"`
	// Binary is empty for the built-in etcd.
	Binary string `json:"Binary"`
	Image  string `json:"Image"`
	// Manifest is the static pod's file.
	Manifest string `json:"Manifest"`
	// Flags are etcd's, without leading dashes.
	Flags map[string]string `json:"Flags"`
	// Env tunes etcd's Go runtime.
	Env map[string]string `json:"Env,omitempty"`
}

// Backup says where and how often to take snapshots.
type Backup struct {
	Store     string        `json:"Store"`
	Every     time.Duration `json:"Every"`
	Keep      Retention     `json:"Keep"`
	Stream    Interval      `json:"Stream,omitzero"`
	Drill     Interval      `json:"Drill,omitzero"`
	Endpoint  string        `json:"Endpoint"`
	Region    string        `json:"Region"`
	PathStyle bool          `json:"PathStyle"`
	// AgeRecipients encrypt snapshots; AgeIdentity is the file that decrypts them.
	AgeRecipients []string `json:"AgeRecipients"`
	AgeIdentity   string   `json:"AgeIdentity"`
}

// Interval is how often something is done. Zero is the default, also in a last good configuration that knew no such key.
type Interval time.Duration

// Off is never.
const Off Interval = -1

// The default intervals.
const DefaultStream, DefaultDrill = 5 * time.Second, 24 * time.Hour

// Or returns the interval, or the default, or 0 for Off.
func (i Interval) Or(usual time.Duration) time.Duration {
	return max(0, cmp.Or(time.Duration(i), usual))
}

// Retention keeps the newest Last snapshots, and the newest of each of so many hours, days and weeks.
type Retention struct {
	Last   int `json:"Last"`
	Hourly int `json:"Hourly"`
	Daily  int `json:"Daily"`
	Weekly int `json:"Weekly"`
}

// Recovery says whether writes may be lost without an operator's word.
type Recovery string

// The recovery policies.
const (
	RecoveryManual Recovery = "manual"
	RecoveryAuto   Recovery = "auto"
)

// Membership says who adds and removes members.
type Membership string

// The owners of membership.
const (
	MembershipManaged  Membership = "managed"
	MembershipExternal Membership = "external"
)
