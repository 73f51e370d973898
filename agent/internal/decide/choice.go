package decide

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Choice is which etcd would start now, and on what settings.
type Choice struct {
	// State is the volume's record of its etcd.
	State    record.EtcdState
	Binaries Binaries
	Etcd     record.Etcd
	// NewMember is the etcd of a new member, if one is made.
	NewMember record.Etcd
	// Configured has its version only where that is known without running anything.
	Configured record.Etcd

	obstacle Obstacle
	// seeds are the etcds that a recovery's source may be restored for.
	seeds []record.Etcd
	// key changes whenever anything does that etcd is started with.
	key, trust string
	// last is the spec that the member stays on until a roll, or nil. wanted is the configured one.
	last   *etcd.Spec
	wanted etcd.Spec
	// wantedIsLocal says whether the configured address is this machine's.
	wantedIsLocal Answer
}

type etcdMemory struct {
	// state is read once for each disk in a place, since this agent is its only writer.
	state record.EtcdState
	of    string
	// started is when this agent last started etcd, and newLearner whether that was a learner's first start.
	started    time.Time
	newLearner bool
	startErr   error
	// booted is where the WAL ended at a start without quorum, until etcd serves.
	booted LogEnd
	// proof is the last trial run for a new member.
	proof  FailedProof
	proved time.Time
	// agreedSpec is the last version of a kops cluster's spec under which every member had an agent.
	agreedSpec etcd.Version
}

// loadEtcdState reads the record of a disk that it has yet to read. A dry run reads it every time, since the agent writes it.
func (in *interpreter) loadEtcdState() {
	m, of := &in.m.etcd, in.Place.DataDir+string(in.Self.Record.Disk)
	if m.of != of || in.DryRun {
		err := in.read(ReadEtcdState)
		m.state, m.of = in.seen.EtcdState, of
		switch in.m.warn("etcd record", ""); {
		case errors.Is(err, record.ErrGarbled):
			in.m.warn("etcd record", err.Error()+"; the version is taken from etcd's own files instead")
		case err != nil:
			m.of, in.Choice.obstacle = "", Obstacle{
				Reason: err.Error(),
				Next:   "if a later etcdboot wrote it, install that one again; else mend the file, or move it away so that the agent reads etcd's own files instead",
			}
		}
	}
	in.Choice.State = m.state
}

// stayPut puts an intact member where its etcd last ran, in place of where the configuration wants it.
func (in *interpreter) stayPut() {
	if in.External || in.Self.Disk == Unavailable {
		return
	}
	in.loadEtcdState()
	in.Choice.wantedIsLocal = in.AddressIsLocal
	if in.Self.Disk != Intact || !in.hasStarted() {
		return
	}
	last := in.Choice.State.Started.Spec
	address := etcd.HostOf(last.PeerURL)
	here := in.lookUp(address)
	stays := here.Answer
	for _, listen := range last.ListenPeerURLs {
		// A name may have come to lead to another of this machine's addresses than the one that etcd binds.
		if ip, err := netip.ParseAddr(etcd.HostOf(listen)); err == nil && !IsFixed(address) && stays == Yes && !ip.IsUnspecified() && !slices.Contains(here.Own, ip) {
			stays = No
		}
	}
	if !HasMoved(stays, in.AddressIsLocal) {
		in.Choice.last, in.Host.Address, in.Host.Own = &last, address, here.Own
		in.AddressIsLocal, in.FixedAddress, in.Self.PeerURL = here.Answer, IsFixed(address), last.PeerURL
	}
}

// hasStarted reports whether the record's last start was of this member.
func (v *View) hasStarted() bool { return v.Choice.State.Started.Member == v.MemberID() }

func (v *View) onTrial() bool {
	return v.Choice.State.Trial != nil && v.hasStarted() && v.Self.Disk == Intact
}

// LastFiles are the certificate files that etcd was last started with.
func (c Choice) LastFiles() []string {
	client, peer := c.last.ClientTLS, c.last.PeerTLS
	return []string{client.CA, client.Cert, client.Key, peer.CA, peer.Cert, peer.Key}
}

// chooseEtcd turns the configured spec into the one that would start now. For a member with a record it reads no binary and runs none.
func (in *interpreter) chooseEtcd() {
	c := &in.Choice
	if c.wanted = in.Spec; in.External || in.Self.Disk == Unavailable || c.obstacle.Exists() {
		return
	}
	if err := cmp.Or(in.read(ReadCertificates), in.read(ReadBinaries)); err != nil {
		c.obstacle = Obstacle{Reason: err.Error(), Next: "see 'dmesg' for a disk that hangs; the agent keeps trying"}
		return
	}
	c.Binaries, c.trust = in.seen.Binaries, in.seen.Certificates.Trust
	c.key, c.Configured = Key(in.Config.Etcd, c.Binaries.Stamps[in.Config.Etcd.Binary], in.Spec, c.trust), in.asConfigured()
	if c.last != nil {
		// The last spec holds, but for what says where things are now.
		last, wanted := *c.last, c.wanted
		last.Cluster, last.Name, last.DataDir, last.Proof = wanted.Cluster, wanted.Name, wanted.DataDir, wanted.Proof
		last.ListenClientURLs = in.bindable(last.ListenClientURLs)
		if (last.ClientTLS != wanted.ClientTLS || last.PeerTLS != wanted.PeerTLS) && in.read(ReadLastFiles) == nil && in.seen.LastFilesGone {
			last.ClientTLS, last.PeerTLS = wanted.ClientTLS, wanted.PeerTLS
		}
		in.Spec = last
	}
	c.NewMember, c.obstacle = in.pick()
	in.use(c.NewMember)
}

func (v *View) use(e record.Etcd) {
	v.Choice.Etcd, v.Spec = e, v.SpecWith(e, v.Spec)
}

// SpecWith returns a spec that runs an etcd from wherever that is now.
func (v *View) SpecWith(e record.Etcd, spec etcd.Spec) etcd.Spec {
	spec.Program, _ = v.Choice.Binaries.Locate(e)
	return spec
}

// usable reports whether this runtime could start an etcd now.
func (v *View) usable(e record.Etcd) bool {
	_, found := v.Choice.Binaries.Locate(e)
	return found && (e.Image != "") == (v.Config.Etcd.Runtime == StaticPod)
}

// pick is the one place that says which etcd may open the data.
func (in *interpreter) pick() (record.Etcd, Obstacle) {
	state := in.Choice.State
	if in.onTrial() {
		return state.Trial.Etcd, Obstacle{}
	}
	var minor etcd.Version
	if in.Self.Disk == Intact || in.Self.Damage.Readable {
		var err error
		if minor, err = in.dataMinor(); err != nil {
			next := "mend what the reason names, or replace the disk; the agent keeps trying"
			if errors.Is(err, ErrInUse) {
				next = "stop that etcd, or let this agent reach it"
			}
			return record.Etcd{}, Obstacle{Reason: "the version of the data is unknown: " + err.Error(), Next: next}
		}
	}
	fits := func(e record.Etcd) bool { return (minor.IsZero() || e.Version.Minor == minor.Minor) && in.usable(e) }
	var started record.Etcd
	if in.hasStarted() {
		started = state.Started.Etcd
	}
	switch f := state.Failure; {
	case state.Member == in.MemberID() && fits(state.Working):
		return state.Working, Obstacle{}
	case f != nil && minor.Minor > state.Working.Version.Minor && fits(f.Etcd):
		return f.Etcd, Obstacle{}
	case (in.Self.Serving || in.Stalled) && fits(started):
		return started, Obstacle{}
	}
	configured, err := in.configuredEtcd()
	if err == nil && minor.IsZero() {
		err = in.checkPin(configured)
	}
	switch {
	case err == nil && fits(configured):
		return configured, Obstacle{}
	case !minor.IsZero() && fits(started):
		return started, Obstacle{}
	case (!minor.IsZero() || len(in.Quorums) > 0) && fits(state.Working):
		return state.Working, Obstacle{}
	case err != nil:
		return record.Etcd{}, badEtcd(err)
	}
	return record.Etcd{}, Obstacle{
		Reason:    fmt.Sprintf("the data is of etcd %s, which the configured etcd %s must not open, and no other is kept on the volume", minor.Series(), configured.Version),
		Next:      fmt.Sprintf("give this node etcd %s and that etcd.version; once it has voted on that, change the version one minor at a time", minor.Series()),
		Permanent: true,
	}
}

func badEtcd(err error) Obstacle {
	return Obstacle{Reason: err.Error(), Next: "correct 'etcd' in the configuration, or put the binary that it names in place; 'etcdboot plan' checks again", Permanent: true}
}

func (v *View) checkPin(e record.Etcd) error {
	if pin := v.Config.Etcd.Version; !Satisfies(e.Version, pin) {
		return fmt.Errorf("etcd.version is %s, but the configured etcd is %s", pin, e.Version)
	}
	return nil
}

// dataMinor is the one minor version that may open the member's data, or zero if nothing binds it yet.
func (in *interpreter) dataMinor() (known etcd.Version, err error) {
	state := in.Choice.State
	if state.Member == in.MemberID() {
		known = state.Working.Version
	} else if in.hasStarted() {
		known = state.Started.Etcd.Version
	}
	if me, ok := in.Probe(in.MemberID()); ok {
		return later(known, me.Version), nil
	}
	// The record can be behind: another tool may have upgraded the data, or a reverted trial the cluster.
	if err := in.read(ReadDataVersion); err != nil && known.IsZero() {
		return known, err
	}
	known = later(known, in.seen.DataVersion)
	// Only the WAL may know that a trial raised the version. If it cannot be read, the old etcd finds out by itself.
	if f := state.Failure; f != nil && f.Etcd.Version.Minor > known.Minor {
		_ = in.read(ReadLoggedVersion)
		known = later(known, in.seen.LoggedVersion)
	}
	if q, ok := in.Quorum(); ok && (known.IsZero() || state.Failure != nil) {
		version, _ := in.clusterVersion(q)
		known = later(known, version)
	}
	return known, nil
}

func later(a, b etcd.Version) etcd.Version {
	if b.Minor > a.Minor {
		return b
	}
	return a
}

func (in *interpreter) clusterVersion(q Quorum) (etcd.Version, error) {
	if err := in.ask(Need{Reading: ReadClusterVersion, Of: q.ClusterID.String()}); err != nil {
		return etcd.Version{}, fmt.Errorf("cannot read the cluster's version: %w", err)
	}
	return in.seen.ClusterVersions[q.ClusterID], nil
}

func (v *View) asConfigured() record.Etcd {
	c, state := v.Config.Etcd, v.Choice.State
	e := record.Etcd{Program: etcd.Program{Flags: c.Flags}}
	switch {
	case c.Runtime == StaticPod:
		var tagged bool
		if e.Version, tagged = etcd.ImageVersion(c.Image); !tagged {
			e.Version, _ = etcd.ImageRelease(c.Image, c.Version)
			// A release with known faults is left as soon as the configuration allows another.
			if working := state.Working; working.Exists() && Satisfies(working.Version, c.Version) && (working.Version.IsSound() || !e.Exists()) {
				e.Version = working.Version
			}
		}
		if e.Image = c.Image; e.Exists() {
			e.Image = etcd.ImageFor(c.Image, e.Version)
		}
	case c.Binary == "":
		e.BuiltIn, e.Version = true, etcd.BuiltInVersion()
	default:
		e.Binary, e.Stamp = c.Binary, v.Choice.Binaries.Stamps[c.Binary]
		for _, known := range []record.Etcd{state.Started.Etcd, state.Working} {
			if e.Binary == known.Binary && e.Stamp == known.Stamp {
				e.Version, e.Digest = known.Version, known.Digest
			}
		}
	}
	return e
}

// configuredEtcd is Choice.Configured with its version, for which a binary may have to be run.
func (in *interpreter) configuredEtcd() (e record.Etcd, err error) {
	switch e = in.Choice.Configured; {
	case e.Exists():
	case in.Config.Etcd.Runtime == StaticPod:
		e.Version, err = etcd.ImageRelease(in.Config.Etcd.Image, in.Config.Etcd.Version)
	default:
		e.Version, err = in.seen.ConfiguredEtcd, in.read(ReadConfiguredEtcd)
	}
	return e, err
}

// pinnedEtcd is configuredEtcd, if etcd.version allows it.
func (in *interpreter) pinnedEtcd() (record.Etcd, error) {
	e, err := in.configuredEtcd()
	return e, cmp.Or(err, in.checkPin(e))
}

// run describes a start of a member with an etcd on a spec.
func (v *View) run(id record.ID, e record.Etcd, spec etcd.Spec) record.Run {
	spec.Program, spec.Proof = etcd.Program{}, etcd.Proof{}
	return record.Run{Member: id, Etcd: e, Spec: spec, Trust: v.Choice.trust}
}

// Starting is the record of a start with the view's spec, or why there can be none.
func (v *View) Starting() (record.EtcdState, error) {
	state := v.Choice.State
	if !v.Choice.Etcd.Exists() {
		return state, errors.New(cmp.Or(v.Choice.obstacle.Reason, "no etcd has been chosen"))
	}
	state.Started = v.run(v.MemberID(), v.Choice.Etcd, v.Spec)
	return state, nil
}

// Assigning is the record that binds a staged member to its etcd, before the disk is committed to that member.
func (v *View) Assigning(id record.ID, e record.Etcd) record.EtcdState {
	return record.EtcdState{Member: v.Choice.State.Member, Working: v.Choice.State.Working, Started: v.run(id, e, v.Spec)}
}
