package decide

import (
	"errors"
	"net/netip"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Reading is one kind of thing that the observer can read.
type Reading string

// The readings. Each is a phrase for a message, and fills the fields of Seen that name it.
const (
	ReadRootDisk       Reading = "the root disk"
	ReadAddresses      Reading = "the members' addresses"
	ReadAddress        Reading = "an address"
	ReadPlaces         Reading = "the data's present and configured location"
	ReadDevice         Reading = "the recorded device"
	ReadConfig         Reading = "the configuration of the data's location"
	ReadMounts         Reading = "the mounts"
	ReadVolume         Reading = "the volume"
	ReadProcess        Reading = "the state of etcd's process"
	ReadManagerFiles   Reading = "etcd-manager's files"
	ReadRecords        Reading = "the data directory"
	ReadWAL            Reading = "etcd's WAL"
	ReadEtcdState      Reading = "the record of etcd's version"
	ReadUUID           Reading = "the volume's UUID"
	ReadCertificates   Reading = "the certificates"
	ReadPeers          Reading = "the members' answers"
	ReadTombstones     Reading = "the list of members that have left"
	ReadLocalMembers   Reading = "etcd's own member list"
	ReadBadges         Reading = "the peers' certificates"
	ReadBinaries       Reading = "etcd's binaries"
	ReadConfiguredEtcd Reading = "the configured etcd's version"
	ReadDataVersion    Reading = "the database's version"
	ReadLoggedVersion  Reading = "the version in the WAL"
	ReadClusterVersion Reading = "the cluster's version"
	ReadLastFiles      Reading = "the certificates of the last start"
	ReadRendered       Reading = "etcd's unit or manifest"
	ReadSurroundings   Reading = "the machine's other directories and ports"
	ReadLeader         Reading = "the leader's progress"
	ReadWALAgain       Reading = "the whole WAL"
	ReadWritable       Reading = "whether the volume takes writes"
	ReadDatabase       Reading = "etcd's database"
	ReadClutter        Reading = "what fills the volume"
	ReadStore          Reading = "the backup store"
	ReadChanges        Reading = "the backup store with its changes"
	ReadManifest       Reading = "the other tool's manifest"
	ReadFreePort       Reading = "a new port"
	ReadPeerPort       Reading = "a member's new peer port"
	ReadLock           Reading = "the lock"
	ReadAlarms         Reading = "etcd's alarms"
	// AwaitTask is no reading of its own: the loop begins the last of View.Tasks, and adds its result if that comes in time.
	AwaitTask Reading = "the result of a task"
)

// Need is a reading that Interpret cannot do without. The zero value is none.
type Need struct {
	Reading Reading
	// Of is the address, URL or task that is meant.
	Of    string
	Depth Depth
}

// Timeout is how long a reading may take before it is unknown.
func (n Need) Timeout() time.Duration {
	switch {
	case n.Reading == ReadDatabase:
		return 10 * time.Minute
	case n.Reading == ReadWALAgain, n.Reading == ReadLoggedVersion, n.Reading == ReadConfiguredEtcd, n.Reading == ReadWAL && n.Depth == Whole:
		return time.Minute
	case n.Reading == ReadStore, n.Reading == ReadChanges:
		return 5 * time.Second
	}
	return 10 * time.Second
}

// Seen is what has been read in one look. A field means nothing until Read holds its reading without an error.
type Seen struct {
	// Read holds the readings that were made: with nil if they are known, and else with why they are not.
	Read map[Need]error
	// Began is earlier than all readings, and Now later.
	Began, Now time.Time
	// Fresh and FreshDisk have never been used.
	Fresh     record.Token
	FreshDisk record.DiskID
	// Config is that of the last look, until ReadConfig has made it that of View.Place.
	Config   Config
	Identity Identity
	// Results are of the tasks that have ended since the last look. Busy are those that have not.
	Results []Result
	Busy    []TaskKind

	Root RootDisk
	// Addresses are filled by ReadAddresses and ReadAddress.
	Addresses map[string]Locality
	Places    Whereabouts
	Device    Device
	Mounts    Mounts
	Volume    Volume
	Process   Process
	Manager   ManagerFiles
	Records   Records
	// WAL is by depth.
	WAL          [Whole + 1]WAL
	EtcdState    record.EtcdState
	UUID         string
	Certificates Certificates
	Answers      []Answered
	// Calls are those that the agent's port has had since the last ReadPeers.
	Calls []Call
	// Tombstones are by cluster.
	Tombstones   map[record.ID][]string
	LocalMembers []record.Member
	Badges       Badges
	Binaries     Binaries

	ConfiguredEtcd, DataVersion, LoggedVersion etcd.Version
	ClusterVersions                            map[record.ID]etcd.Version
	// LastFilesGone is true if a certificate file of the last start is missing.
	LastFilesGone bool
	// Tampered is a rendered file that is not as the agent writes it, or "".
	Tampered     string
	Surroundings Surroundings
	// PortOpen, which ReadSurroundings fills for a lone founder, is true if this agent can be called.
	PortOpen bool
	// Acknowledged is how far the leader knows this member's log to go.
	Acknowledged uint64
	WALAgain     WAL
	ReadOnly     bool
	// Database is what is wrong with it, and DatabaseInUse whether etcd kept the look from it.
	Database      string
	DatabaseInUse bool
	Clutter       Clutter
	Store         Store
	// StrayDataDir is where another tool's manifest keeps etcd's data, if that is not the configured place.
	StrayDataDir string
	Holder       record.ID
	HeldFor      PauseReason
	Alarms       []Alarm
}

// RootDisk is what the machine's own disk says. MachineID, Machine and Place are zero where there is none, or their error is set.
type RootDisk struct {
	MachineID, Hostname  string
	Machine              *record.Machine
	Place                *record.Place
	MachineErr, PlaceErr error
	MachineIDErr         error
}

// Locality says whether an address is this machine's.
type Locality struct {
	Answer Answer
	// Own are the IPs behind it that are.
	Own []netip.Addr
}

// Device is what lies under a volume's recorded device name, and where its filesystem is instead.
type Device struct {
	Sight
	FoundAt string
	Unread  error
}

// Volume is the configured block device.
type Volume struct {
	// Blank is true if it is not mounted, and was shown to hold nothing.
	Mounted, Blank bool
	Device         string
	// Identity has no inode.
	Identity record.Fingerprint
}

// Process is what the runtime knows of etcd, as runtime.State describes.
type Process struct {
	Active, Pending     bool
	Exits               int
	LastOutput, Warning string
	StaleNames          []string
}

// Records are the agent's files in the data directory, and what is cheap to know beside them.
type Records struct {
	Fingerprint record.Fingerprint
	Record      *record.Volume
	Staged      record.Launch
	// Request is nil if there is none, or RequestErr is set.
	Request    *record.Request
	RequestErr error
	// Maintenance means nothing if MaintenanceErr is set.
	Maintenance    MaintenanceRequest
	MaintenanceErr error
	Space          Space
	// Mount is the mount point of the filesystem. Empty is unknown.
	Mount string
	// Database is the inode of etcd's database, or 0 if there is none. Without DatabaseKnown it is unknown.
	Database      uint64
	DatabaseKnown bool
}

// Certificates are the files in use.
type Certificates struct {
	Server, Peer, Client etcd.TLSFiles
	// Trust is the digest of the CAs, or "".
	Trust     string
	PeersOnly bool
	// Gate is nil while there are no certificates to judge.
	Gate *GateFacts
	// Asks is true while a renewal waits for a survey of the members.
	Asks bool
	// Unobtainable, which only a dry run reads, is why there is no certificate even in memory.
	Unobtainable error
}

// Target is a machine to ask.
type Target struct {
	Name, PeerURL string
	Self          bool
	// Listed is the member that the cluster has at this host, perhaps on another port or under another name.
	Listed record.Member
}

// Answered is what a target's agent and etcd said.
type Answered struct {
	Target
	Message Message
	Silence error
	// Probe is nil if no etcd answered.
	Probe *Probe
	// Stalled is as in Facts.
	Stalled bool
}

// Call is a request at the agent's port. Without Introduced, the caller said nothing of itself.
type Call struct {
	Caller
	Introduced bool
}

// Clutter is what could be deleted from a full volume.
type Clutter struct {
	Leftovers                 int
	LeftoverSize, Quarantined int64
}

// What a reading can fail with, where that changes the decision.
var (
	// ErrInUse means that a running etcd has locked the database.
	ErrInUse = errors.New("a running etcd holds the database")
)

// DeniedError means that it is this user, not the disk, that is at fault.
type DeniedError struct{ Reason string }

func (e DeniedError) Error() string { return e.Reason }
