// Package config reads, layers and validates etcdboot's configuration.
// Every path in it is a host path, to be opened under the root.
package config

import (
	"path"
	"time"
)

// Config is a validated configuration with every default filled in.
type Config struct {
	Platform   Platform
	Tinkerbell Tinkerbell
	AWS        AWS
	Metrics    Metrics
	Kubernetes Kubernetes
	Clusters   []Cluster
}

// Platform names the source of instance metadata.
type Platform string

// The platforms.
const (
	PlatformAuto       Platform = "auto"
	PlatformAWS        Platform = "aws"
	PlatformTinkerbell Platform = "tinkerbell"
	PlatformCloudInit  Platform = "cloud-init"
	PlatformAfterburn  Platform = "afterburn"
	PlatformNone       Platform = "none"
)

// Tinkerbell says where its metadata service is.
type Tinkerbell struct {
	MetadataURL string
}

// AWS holds what the agent does through the AWS APIs.
type AWS struct {
	// Region defaults to the instance's own.
	Region string
	// InterfaceTags select the members' network interfaces; empty attaches none.
	InterfaceTags map[string]string
	// HostsFile keeps the members' names in a guarded block of /etc/hosts.
	HostsFile bool
	// Route53ZoneID, if set, gets a record for this member's name.
	Route53ZoneID string
	Signal        Signal
}

// Signal says whom to tell that this node is ready, or has failed.
type Signal struct {
	CloudFormation bool
	// Stack and Resource default to the instance's CloudFormation tags.
	Stack, Resource string
	LifecycleHook   string
	Deadline        time.Duration
}

// Metrics is the agent's own plain HTTP endpoint.
type Metrics struct {
	// Listen is host:port, or empty when turned off.
	Listen string
}

// Kubernetes says which Node gets its control-plane marks put back.
type Kubernetes struct {
	// Kubeconfig is empty when the Node is left alone.
	Kubeconfig string
	// NodeName defaults to the member's name.
	NodeName    string
	Labels      map[string]string
	Annotations map[string]string
	// Taints are written key[=value]:Effect.
	Taints []string
}

// Cluster is one etcd cluster that this node may be a member of.
type Cluster struct {
	Name    string
	Members []Member
	// Discovery, if set, takes Members from kops-style volume tags.
	Discovery *Discovery
	Ports     Ports
	Volume    *Volume
	DataDir   string
	// PKI is the cluster's own, or else the top-level one.
	PKI        PKI
	Etcd       Etcd
	Backup     *Backup
	Recovery   Recovery
	Membership Membership
	// ReplaceAfter is how long a member must be dead before it may be removed.
	ReplaceAfter time.Duration
}

// StateDir is where the agent keeps its records, beside etcd's own files.
func (c Cluster) StateDir() string { return path.Join(c.DataDir, "etcdboot") }

// Member is a name and an IPv4 address, IPv6 address or DNS name.
type Member struct {
	Name    string
	Address string
}

// Discovery turns the volume tag "me/a,b,c" into members
// NamePrefix+a at the address NamePrefix+a+"."+Domain.
type Discovery struct {
	NamePrefix string
	Domain     string
}

// Ports are the same on every member. Clusters may share the agent port.
type Ports struct {
	Client, Peer, Agent uint16
	// Metrics is etcd's loopback port for probes; 0 means none.
	Metrics uint16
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
	Device, Serial, Label, WWN string
	// Tags select EBS volumes; an empty value matches any.
	Tags map[string]string
	// MemberTag is the key of the volume tag that names the volume's member.
	MemberTag  string
	MountPoint string
	// Filesystem is what a blank device gets.
	Filesystem   Filesystem
	MountOptions []string
}

// PKI names the CAs, and pre-issued certificates where there is no CA key.
// CA locations may be ssm:// or s3:// URLs.
type PKI struct {
	CACert, CAKey string
	// PeerCACert and PeerCAKey default to CACert and CAKey.
	PeerCACert, PeerCAKey string
	// Server, Peer and Client are pre-issued; Peer and Client default to Server.
	Server, Peer, Client KeyPair
	// Dir is where issued leaves are written.
	Dir       string
	Validity  time.Duration
	ExtraSANs []string
	// Clients are further client certificates to keep current.
	Clients []ClientCert
}

// KeyPair is a certificate file and its key file.
type KeyPair struct {
	Cert, Key string
}

// ClientCert is a client certificate that the agent issues and renews.
type ClientCert struct {
	Name         string
	Organization string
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
	Runtime Runtime
	// Version is "", "3.7" or "3.7.4", with no leading v.
	Version string
	// Binary is empty for the built-in etcd.
	Binary string
	Image  string
	// Manifest is the static pod's file.
	Manifest string
	// Flags are etcd's, without leading dashes.
	Flags map[string]string
}

// Backup says where and how often to take snapshots.
type Backup struct {
	Store     string
	Every     time.Duration
	Keep      Retention
	Endpoint  string
	Region    string
	PathStyle bool
	// AgeRecipients encrypt snapshots; AgeIdentity is the file that decrypts them.
	AgeRecipients []string
	AgeIdentity   string
}

// Retention keeps the newest Last snapshots, and the newest of each of so many hours, days and weeks.
type Retention struct {
	Last, Hourly, Daily, Weekly int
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
