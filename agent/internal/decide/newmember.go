package decide

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Proof is a trial run of an etcd for a new member. The zero value is none.
type Proof struct {
	Key  string
	Spec etcd.Spec
}

// FailedProof says why the proof of a key has failed. Without a Reason it has passed.
type FailedProof struct {
	Key    string `json:"key"`
	Reason string `json:"reason"`
	// NoRoom is true if the disk was at fault, and not the configuration.
	NoRoom bool `json:"noRoom,omitempty"`
}

// makeTrialRoom is the way out of etcd.ErrNoTrialRoom.
const makeTrialRoom = "free space on that filesystem, or enlarge it; the agent then tries again"

// chooseForNewMember chooses a new member's etcd, or says why there is none. etcd would check the
// cluster's version itself, but not when it finds a WAL, which the agent writes.
func (in *interpreter) chooseForNewMember() Obstacle {
	// Another cluster goes before the member's own, which it may have been recovered from.
	q, entering := find(in.Quorums, func(q Quorum) bool { return q.ClusterID != in.Self.Record.Launch.ClusterID })
	if !entering {
		q, entering = in.Quorum()
	}
	if !entering {
		return in.proveForNewMember(in.Choice.Etcd)
	}
	c, kept := in.versionsOf(q), in.Choice.State.Working
	c.Members = slices.DeleteFunc(c.Members, func(m MemberVersion) bool { return m.Version.IsZero() })
	keptFits := in.usable(kept) && kept.Version.Minor == c.OldestMinor().Minor
	// The configured etcd may be what has stopped the roll, and a new member has no way back.
	halted := in.failure() != nil || slices.ContainsFunc(TurnsOf(q, in.MemberID(), in.Messages), func(t PeerTurn) bool { return t.Halted != "" })

	configured, err := in.pinnedEtcd()
	var obstacle Obstacle
	switch {
	case err != nil:
		obstacle = badEtcd(err)
	case configured.Version.Minor == c.OldestMinor().Minor && (!halted || !keptFits):
	case keptFits:
		// The roll then changes the version, with a snapshot and a way back.
		in.Choice.NewMember = kept
		return Obstacle{}
	default:
		if c.Version, err = in.clusterVersion(q); err != nil {
			return Obstacle{Reason: err.Error(), Next: "run 'etcdboot status'"}
		}
		if verdict := c.Admits(configured.Version, in.Config.Etcd.Version); verdict.Stops() {
			obstacle = Obstacle{verdict.Reason, cmp.Or(verdict.Next, "wait a few seconds"), verdict.State == Refused}
		}
	}
	if !obstacle.Exists() {
		obstacle = in.proveForNewMember(configured)
	}
	if in.Choice.NewMember = configured; obstacle.Exists() && keptFits {
		in.Choice.NewMember, obstacle = kept, Obstacle{}
	}
	return obstacle
}

// ProofOf is the trial run that an etcd needs before a new member is made with it, or why it cannot pass one.
func (v *View) ProofOf(e record.Etcd) (Proof, error) {
	spec, rec := v.SpecWith(e, v.Spec), v.Self.Record
	_, err := spec.Flags()
	if serving := v.Self.Running && e.Same(v.Choice.Etcd); err != nil || serving || e.BuiltIn && len(e.Flags) == 0 || e.Same(v.Choice.State.Working) {
		return Proof{}, err
	}
	// A cluster that exists already must get its member, whichever clients it shuts out.
	spec.Proof.OlderClients = len(v.Quorums) == 0 && !rec.Launched() && !rec.Proposal.Exists() && v.Store.Trace == No
	return Proof{digest(fmt.Sprint(v.Choice.key, e)), spec}, nil
}

func (in *interpreter) proveForNewMember(e record.Etcd) Obstacle {
	proof, err := in.ProofOf(e)
	if err != nil {
		return badEtcd(err)
	}
	last := in.m.etcd.proof
	if own, hasAgent := in.agent(); hasAgent {
		last = own.FailedProof
	}
	if proof.Key != "" && (last.Key != proof.Key || last.Reason != "" && in.Began.Sub(in.m.etcd.proved) > firstRetry) {
		in.prepareBy(Step{Effect: ProveEtcd, Text: "give etcd a trial run", EtcdStep: &EtcdStep{Proof: proof}})
	}
	if last.Key == proof.Key && last.NoRoom {
		return Obstacle{Reason: last.Reason, Next: makeTrialRoom, Permanent: true}
	} else if last.Key == proof.Key && last.Reason != "" {
		return badEtcd(errors.New(last.Reason))
	}
	return Obstacle{}
}

func (in *interpreter) findSeedEtcds() {
	c := &in.Choice
	c.seeds = []record.Etcd{c.Etcd}
	if configured, err := in.pinnedEtcd(); err == nil {
		c.seeds = append(c.seeds, configured)
	}
	if in.usable(c.State.Working) {
		c.seeds = append(c.seeds, c.State.Working)
	}
}

// EtcdForSeed chooses the etcd that a recovery's source is restored for: one of its own minor if there is any.
func (v *View) EtcdForSeed(source string, data etcd.Version) (record.Etcd, error) {
	e := v.Choice.Etcd
	if i := slices.IndexFunc(v.Choice.seeds, func(e record.Etcd) bool { return e.Version.Minor == data.Minor }); i >= 0 {
		e = v.Choice.seeds[i]
	}
	return e, canOpen(source, data, e.Version)
}
