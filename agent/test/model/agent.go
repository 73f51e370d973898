package model

import (
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// op is one effect that a kill cannot split, and a ref to the ones after it.
type op struct {
	effect    decide.Effect
	text      string
	record    ref
	clusterID record.ID
	member    record.Member
	// These describe a seed.
	fromSurvivor, named, acceptLoss bool
	proposal                        record.Token
	snapshot                        string
	// risky is set if this op or a later one could cost quorum.
	risky bool
	next  ref
}

// Storing a record is two effects.
const (
	writeVolume decide.Effect = "write-volume"
	writeRoot   decide.Effect = "write-root"
)

// decision is what is remembered of a plan.
type decision struct {
	ops ref
	// unrecorded is set if the record is not to be mirrored, because it is not the disk's own.
	unrecorded bool
	// orders is set if the agent orders a recovery of its own accord.
	orders bool
	rule   decide.Rule
}

func (c *checker) decide(v view) decision {
	if d, ok := c.decisions[v]; ok {
		return d
	}
	f := c.facts(v)
	plan := decide.Membership(f)
	if c.Tamper != nil {
		c.Tamper(f, &plan)
	}
	if (plan.Action == decide.Wait || plan.Action == decide.Refuse) && (plan.Reason == "" || plan.Next == "") {
		c.breaks("law 10: rule %s does not say why, or what to do next", plan.Rule)
	}
	var ops []op
	for _, s := range plan.Steps {
		ops = append(ops, c.split(s, v, f)...)
	}
	d := decision{unrecorded: f.Unrecorded, rule: plan.Rule}
	d.orders = slices.ContainsFunc(plan.Steps, func(s decide.Step) bool { return s.Record.Proposal.Token == f.Fresh })
	risky := false
	for _, o := range slices.Backward(ops) {
		risky = risky || o.spendsQuorum()
		o.next, o.risky = d.ops, risky
		d.ops = c.ops.add(o)
	}
	c.rules[plan.Rule] = true
	c.decided++
	if len(c.decisions) >= 1<<19 {
		clear(c.decisions)
	}
	c.decisions[v] = d
	return d
}

func (o op) spendsQuorum() bool {
	return o.effect == decide.RemoveMember || o.effect == decide.Promote || o.effect == decide.StopEtcd
}

// split turns a step into the effects that the agent's loop makes of it.
func (c *checker) split(s decide.Step, v view, f decide.Facts) []op {
	i := int(v.self)
	o := op{effect: s.Effect, text: s.Text, clusterID: s.ClusterID, member: s.Member}
	rec := s.Record
	switch s.Effect {
	case decide.HandOver:
		// Who leads is not modelled.
		return nil
	case decide.SaveRecord:
		o.effect, o.record = writeVolume, c.records.add(rec)
		return []op{o, {effect: writeRoot, text: "copy the record to the root disk"}}
	case decide.StageSeed:
		proposal := s.Seed.Proposal
		seed := record.BootstrapProposal{Token: proposal.Token, Slots: []record.Slot{{Name: name(i), PeerURL: c.slotOf(proposal, i)}}}
		rec.Launch.ClusterID, rec.Launch.MemberID, rec.Members = seed.ClusterID(), seed.MemberID(name(i)), seed.Members()
		o.proposal, o.named, o.acceptLoss, o.snapshot = proposal.Token, proposal.Source.File != "", proposal.AcceptLoss, s.Seed.Source.Snapshot
		if own := f.Self.Record; s.Seed.FromSurvivor {
			rec.Lineage.Start.ClusterID, rec.Lineage.Start.Revision = own.Launch.ClusterID, revision(own.Lineage.Generation, v.snapshots)
			o.snapshot = s.Seed.Instead(rec.Lineage.Start.Revision)
			o.fromSurvivor = o.snapshot == ""
		}
		if from, ok := findSnapshot(c.stores.get(v.store), o.snapshot); ok {
			rec.Lineage = rec.Lineage.Merge(from.Lineage.Next(from.ClusterID))
			rec.Lineage.Start.ClusterID, rec.Lineage.Start.Revision = from.ClusterID, from.Snapshots[0].Revision
		}
		rec.Lineage.Start = s.Seed.Start(rec.Lineage.Start, o.fromSurvivor)
	case decide.StageFounder, decide.StageLearner:
	default:
		return []op{o}
	}
	rec.Launch.Fingerprint = volumeFingerprint(i, v.agents[i].volumes)
	o.record = c.records.add(rec)
	return append([]op{o}, c.split(decide.Step{Effect: decide.SaveRecord, Record: rec, Text: "record the new member"}, v, f)...)
}

func (c *checker) slotOf(o record.RecoveryProposal, i int) string {
	return o.Slots[slices.IndexFunc(o.Slots, func(s record.Slot) bool { return s.Name == name(i) })].PeerURL
}

// turn starts the agent if it is down, and has it look and decide.
func (c *checker) turn(w *world, i int, patient bool, silent source) {
	n := &w.nodes[i]
	n.up = true
	v := c.look(w, i, patient, silent)
	d := c.decide(v)
	if !d.unrecorded {
		n.root = n.volume.record
	}
	if d.orders && c.informed(w, w.current).size() < c.Nodes {
		// A known gap: an outdated member list may begin a recovery while the real quorum is
		// down for a moment. That stops the cluster, and must still lose no writes.
		w.stoppedOnPurpose = true
	}
	n.plan, n.early = d.ops, 0
	n.overtaken = n.overtaken && c.ops.get(d.ops).risky
	if c.story != nil {
		plan := decide.Membership(c.facts(v))
		c.tell("%s decides to %s (%s): %s", name(i), plan.Action, plan.Rule, plan.Reason)
	}
}

// unseen counts the next effects that make no difference to any other machine until the
// one after them. Others need not run between these; only faults on this node fall there.
func (c *checker) unseen(plan ref) (count int) {
	for o := c.ops.get(plan); o.next != 0; o = c.ops.get(o.next) {
		switch next := c.ops.get(o.next).effect; {
		case next == writeRoot, next == decide.Activate:
		case o.effect == writeRoot && next == decide.SetAside:
		case o.record != 0 && next == writeVolume:
		default:
			return count
		}
		count++
	}
	return count
}

// advance runs the next effects of a plan, and drops the plan at the first that fails.
func (c *checker) advance(w *world, i, effects int) {
	n := &w.nodes[i]
	for ; effects > 0 && n.plan != 0; effects-- {
		o := c.ops.get(n.plan)
		var had nodeSet
		if o.effect == decide.StopEtcd && w.stoppedOnPurpose {
			c.overtake(w)
		} else if o.spendsQuorum() && !n.overtaken {
			had = c.following(w, w.current)
		}
		n.plan = o.next
		if c.story != nil {
			c.tell("    %s: %s", name(i), o.text)
		}
		if !c.apply(w, i, o) {
			n.plan = 0
			c.tell("    that fails")
		}
		if had != 0 {
			c.checkQuorumKept(w, i, o)
		}
		if o.effect == decide.RemoveMember && n.volume.request != 0 && c.Nodes > 3 {
			// A known gap: no lock orders the operator's commands on different nodes, and from
			// four voters on, two removals that are each safe can cost quorum together.
			c.overtake(w)
		}
	}
	n.overtaken = n.overtaken && c.ops.get(n.plan).risky
}

func (c *checker) apply(w *world, i int, o op) bool {
	n := &w.nodes[i]
	v := &n.volume
	switch o.effect {
	case writeVolume:
		c.useNames(n, i, c.records.get(o.record))
		v.record = o.record
		c.noteUnseated(w, c.records.get(o.record).Proposal)
	case writeRoot:
		n.root = v.record
	case decide.StageFounder, decide.StageLearner, decide.StageSeed:
		return c.stage(w, i, o)
	case decide.SetAside:
		c.checkSetAside(w, i)
		v.wal = wal{}
	case decide.Activate:
		if !v.staged.exists() || v.wal.exists() {
			return false
		}
		v.wal, v.staged = v.staged, wal{}
	case decide.StartEtcd:
		if !v.wal.exists() {
			return false
		}
		c.checkStart(w, i)
		n.running, v.wal.started = true, true
	case decide.StopEtcd:
		n.running = false
	case decide.CloseRequest:
		v.request = 0
	default:
		return c.call(w, i, o)
	}
	return true
}

// noteUnseated covers a known gap. If the cluster grows while the operator's restore is on its
// way to being stored, the proposal leaves the new members out just as if they were declared lost.
func (c *checker) noteUnseated(w *world, o record.RecoveryProposal) {
	for i := c.Nodes - c.Spare; i < c.Nodes && o.Source.File != ""; i++ {
		if rec := w.nodes[i].volume.record; rec != 0 && !o.Names(c.records.get(rec).Disk) {
			w.misled = true
		}
	}
}

// useNames moves the node on to new names once a record holds the ones it drew.
func (c *checker) useNames(n *node, i int, rec record.Volume) {
	if rec.Disk == diskID(i, n.disks) {
		c.count(&n.disks)
	}
	fresh := token(i, n.tokens)
	if bootstrap, _ := rec.Bootstrap(); bootstrap.Token == fresh || rec.Proposal.Token == fresh || rec.Disk == record.DiskID(fresh) {
		c.count(&n.tokens)
	}
}

func (c *checker) count(names *uint8) uint8 {
	if *names++; *names > maxNames {
		c.breaks("convergence: a node keeps drawing new tokens or member IDs")
	}
	return *names
}

func (c *checker) stage(w *world, i int, o op) bool {
	n := &w.nodes[i]
	rec := c.records.get(o.record)
	list := slices.Clone(rec.Members)
	for at := range list {
		// Members publish their own names.
		list[at].Name = ""
	}
	log := wal{member: c.ids.add(rec.Launch.MemberID), list: c.lists.add(list), volume: n.volumes}
	log.cluster = c.clusterByID(w, rec.Launch.ClusterID)
	if log.cluster == 0 {
		free := slices.IndexFunc(w.clusters[1:], func(k cluster) bool { return k.id == 0 })
		if free < 0 {
			c.breaks("convergence: clusters keep being made")
			return false
		}
		log.cluster = clusterRef(1 + free)
		w.clusters[log.cluster] = cluster{id: c.ids.add(rec.Launch.ClusterID), list: log.list, generation: uint8(rec.Lineage.Generation)}
	}
	switch k := &w.clusters[log.cluster]; {
	case o.effect == decide.StageSeed:
		c.checkSeed(w, i, k)
		k.list = log.list
		if !c.sow(w, i, o, k) {
			return false
		}
	case o.effect == decide.StageLearner || k.served:
		log.behind = unfilled
	}
	n.volume.staged = log
	return true
}

// sow notes what a seed is made of.
func (c *checker) sow(w *world, i int, o op, seed *cluster) bool {
	o.acceptLoss = o.acceptLoss && (c.AutoRecover || w.lossAccepted)
	seed.seed, seed.acceptLoss, seed.lossy, seed.source = true, o.acceptLoss, true, 0
	log := w.nodes[i].volume.wal
	if c.checkSource(w, i, o); !o.named {
		c.checkBestSource(w, i, o)
	}
	if !o.fromSurvivor {
		return true
	}
	if from := w.clusters[log.cluster]; from.seed && !from.served {
		seed.source, seed.lossy, seed.acceptLoss = from.source, from.lossy, from.acceptLoss || o.acceptLoss
	} else {
		seed.source, seed.lossy = log.cluster, log.behind != 0
	}
	return log.exists()
}
