package decide

import (
	"fmt"
	"maps"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	// roomToStart is one preallocated WAL file, and a little more.
	roomToStart = 72 << 20
	// MakeRoom is the way out of a full volume.
	MakeRoom = "enlarge the volume, or see what 'etcdboot quarantine purge' would free"
)

// findObstacles says what would keep etcd from starting, or a new member from being made.
func (in *interpreter) findObstacles() {
	if in.Self.Disk == Unavailable {
		return
	}
	if in.External {
		in.CannotStart = in.externalObstacle()
		return
	}
	if o := in.startObstacle(); o.Exists() {
		in.CannotStart = o
		return
	}
	q, _ := in.Quorum()
	stays := q.lists(in.MemberID()) || len(in.Quorums) == 0 && !in.Self.Running
	if in.Self.Disk == Intact && stays && in.Request.Command == "" && !in.Self.Record.Proposal.Exists() {
		return
	}
	switch need, unsure := roomToStart+in.databaseSize(), in.seen.Identity.Unsure; {
	case unsure != nil:
		in.CannotInstall = Obstacle{Reason: "no new member is made while this machine's role is unknown: " + unsure.Error(), Next: "make the metadata readable from this machine; the agent keeps trying, and so does 'etcdboot plan'"}
	case in.unasked.Exists():
		in.CannotInstall = in.unasked
	case in.Config.Invalid != nil:
		in.CannotInstall = Obstacle{Reason: "no new member is made while the configuration is bad: " + in.Config.Invalid.Error(), Next: "run 'etcdboot validate' and correct what it lists; the agent goes on once the file is saved", Permanent: true}
	case in.Space.lacks(need):
		in.CannotInstall = in.noRoom("a new member", need)
	default:
		in.CannotInstall = in.chooseForNewMember()
	}
}

// lacks is false while the space is unknown.
func (s Space) lacks(size int64) bool { return s.Total > 0 && s.Free < size }

func (in *interpreter) startObstacle() Obstacle {
	if err := in.lackOfCertificates(); err != nil {
		// This must not tempt anyone to give one member of a cluster a CA of its own.
		return Obstacle{Reason: "there are no usable certificates: " + err.Error(),
			Next: "put the cluster's CA where 'pki' names it, as on the other members; only for a new cluster, 'etcdboot pki init' makes one, which every member needs"}
	}
	if o := in.Choice.obstacle; o.Exists() {
		return o
	}
	if in.FixedAddress && in.AddressIsLocal != Yes && in.Self.Disk == Intact {
		reason := fmt.Sprintf("this member's address %s is not on this machine", in.Host.Address)
		if wanted := etcd.HostOf(in.Choice.wanted.PeerURL); wanted != in.Host.Address {
			reason += ", and neither is the configured " + wanted
		}
		return Obstacle{Reason: reason, Next: "check 'ip address'; if the member has moved, put its new address in 'members' on every node"}
	}
	var o Obstacle
	if in.Self.Disk == Intact && (in.Space.lacks(1<<20) || in.exits() > 0 && in.Space.lacks(roomToStart)) {
		o = in.noRoom("etcd", roomToStart)
	}
	in.m.warnOf("space", o)
	return o
}

// noRoom names what could be deleted.
func (in *interpreter) noRoom(who string, need int64) Obstacle {
	o := Obstacle{
		Reason: fmt.Sprintf("the disk is full: %s has %s free, and %s needs %s", in.Place.DataDir, text.Bytes(in.Space.Free), who, text.Bytes(need)),
		Next:   "enlarge the volume or free space on it",
	}
	_ = in.read(ReadClutter)
	c := in.seen.Clutter
	if c.Leftovers > 0 {
		o.Reason += fmt.Sprintf("; %d leftovers (member/snap/*.snap.broken, member/wal/*.broken) take %s", c.Leftovers, text.Bytes(c.LeftoverSize))
		o.Next += "; etcd does not need the *.broken files"
	}
	if c.Quarantined > 0 {
		o.Reason += "; the quarantine takes " + text.Bytes(c.Quarantined)
		o.Next += "; 'etcdboot quarantine purge' deletes what was set aside"
	}
	return o
}

// externalObstacle explains a disk that stays blank although its owner has set etcd up.
func (in *interpreter) externalObstacle() Obstacle {
	if in.Self.Disk == Intact || in.read(ReadManifest) != nil || in.seen.StrayDataDir == "" {
		return Obstacle{}
	}
	return Obstacle{
		Reason: fmt.Sprintf("%s keeps etcd's data in %s, and the agent's dataDir is %s, so the member is not guarded or backed up", in.Config.Etcd.Manifest, in.seen.StrayDataDir, in.Place.DataDir),
		Next:   "set etcd.local.dataDir in kubeadm's ClusterConfiguration and replace this node; or, to leave the data where it is, make that the agent's dataDir, without a volume",
	}
}

// Fits is nil unless it is known that a new member, and copies of this size, lack room.
func (v *View) Fits(space Space, what string, size int64) error {
	if need := size + roomToStart; size > 0 && space.lacks(need) {
		return RoomError(fmt.Sprintf("%s needs %s, and %s has %s free; %s", what, text.Bytes(need), v.Place.DataDir, text.Bytes(space.Free), MakeRoom))
	}
	return nil
}

// FitsCopy is Fits for a database that is first copied to the volume, while etcd may still run there.
func (v *View) FitsCopy(what string, size int64) error {
	if v.Self.Serving && size > v.SpareRoom() {
		return RoomError(fmt.Sprintf("a copy of %s needs %s, and %s can spare %s; %s", what, text.Bytes(size), v.Place.DataDir, text.Bytes(v.SpareRoom()), MakeRoom))
	}
	return v.Fits(v.Space, "restoring "+what, 2*size)
}

// RoomError says that a recovery's copies do not fit.
type RoomError string

func (e RoomError) Error() string { return string(e) }

// CanRestore says what is known to stand in the way of restoring a database, before anything stops for it.
func (v *View) CanRestore(name string, size int64, version etcd.Version) error {
	if err := v.Fits(v.Space, "restoring "+name, size); err != nil {
		return err
	}
	if err := canOpen(name, version, v.Spec.Program.Version); err != nil && v.Change.To.Minor != version.Minor {
		return err
	}
	// Where there is no quorum to lose, one member with the data is better than none.
	for _, member := range slices.Sorted(maps.Keys(v.Messages)) {
		if space := v.Messages[member].Status.Space; len(v.Quorums) > 0 && space.lacks(size+roomToStart) {
			return fmt.Errorf("%s has %s free, and would need %s to join the restored cluster; %s", member, text.Bytes(space.Free), text.Bytes(size+roomToStart), MakeRoom)
		}
	}
	return nil
}

func canOpen(name string, data, by etcd.Version) error {
	if steps := by.Minor - data.Minor; !data.IsZero() && (steps < 0 || steps > 1) {
		return fmt.Errorf("%s holds etcd %s data, which etcd %s must not open; set etcd.version to %[2]s and upgrade afterwards", name, data.Series(), by)
	}
	return nil
}

// SpareRoom is what the agent may use of the volume without crowding etcd.
func (v *View) SpareRoom() int64 {
	me, _ := v.Probe(v.MemberID())
	return Room{Free: v.Space.Free, Total: v.Space.Total, Tenants: []Tenant{{Database: me.Size}}}.Spare(Replaced)
}
