package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// found agrees on a charter when every member is blank. The first member by name proposes
// one and the others copy it. Storing a later charter is a disk's promise not to launch an earlier one.
func found(f Facts, state string) Plan {
	if plan, vetoed := veto(f, state); vetoed {
		return plan
	}
	if o := f.installObstacle(); o.Exists() {
		return blocked(o)
	}
	seats, missing := f.blankSeats()
	if len(missing) > 0 {
		plan := wait(RuleNoQuorum,
			fmt.Sprintf("%s and no cluster has quorum; founding one needs every member's word that it never had one: %s", state, strings.Join(missing, "; ")),
			"start etcdboot on those members; where it runs, read 'etcdboot plan' there, and check that its port is open between them")
		plan.Prepared = f.Store.Trace == No
		return plan
	}
	if o := f.foundersDiffer(seats); o.Exists() {
		return blocked(o)
	}
	if f.Store.Trace != No {
		return wait(RuleNoQuorum, "every member is blank, but the backup store cannot say whether there was a cluster: "+f.Store.Detail,
			"make the store reachable; 'etcdboot snapshot list' tries it")
	}

	plan := act(Found, RuleAllBlank, fmt.Sprintf("all %d members say that they never had a cluster, and nothing holds a trace of one", len(seats)))
	plan.Prepared = true
	rec := f.Self.Record
	proposer, _ := f.report(seats[0].Name)
	proposal, proposed := proposer.Record.Charter()
	proposed = proposed && slices.Equal(proposal.Seats, seats) && !f.abandoned(proposal)
	switch {
	case !proposed && proposer.Name == f.Self.Name:
		proposal = record.Charter{Token: f.Fresh, Seats: seats}
	case !proposed || holds(rec, proposal.Token):
		// The others have yet to store it; launchUnderCharter goes on from there.
		return plan
	}
	rec.Charters = append(slices.Clone(rec.Charters), proposal)
	plan.Steps = []Step{save(rec, "store the founding charter "+string(proposal.Token))}
	return plan
}

// veto finds any trace of an earlier cluster.
func veto(f Facts, state string) (Plan, bool) {
	const next = "bring the other members back; if they are gone for good, 'etcdboot recover' shows what can be saved"
	trace := func(format string, what string) (Plan, bool) {
		return wait(RuleNoQuorum, state+" and no cluster has quorum, but there was one: "+fmt.Sprintf(format, what), next), true
	}
	if f.Self.Disk != Blank {
		return trace("this machine was a member of cluster %s", f.Self.Record.Launch.ClusterID.String())
	}
	for _, r := range f.reports() {
		if r.Record.Launched() || r.Record.Order.Exists() || r.Disk == Foreign {
			return trace("%s has had one", r.Name)
		}
		if r.Record.Joining != (record.Joining{}) {
			return trace("%s had begun to join one", r.Name)
		}
	}
	if len(f.EtcdSeen) > 0 {
		return trace("an etcd answers at %s", f.EtcdSeen[0])
	}
	if f.Store.Trace == Yes {
		return trace("the backup store holds %s", f.Store.Detail)
	}
	if seats, missing := f.blankSeats(); len(missing) == 0 {
		for _, r := range f.reports() {
			if c, ok := r.Record.Charter(); ok && !voidable(c, seats) {
				return trace("%s holds a charter whose other disks are gone, and they may have launched it", r.Name)
			}
		}
	}
	return Plan{}, false
}

// voidable reports whether the charter's disks that are still here, none of which has
// launched it, meet every quorum: then it can never have held a write.
func voidable(c record.Charter, present []record.Seat) bool {
	kept := 0
	for _, seat := range present {
		if c.Names(seat.Disk) {
			kept++
		}
	}
	return kept > len(c.Seats)-majority(len(c.Seats))
}

// blankSeats returns the configured members with their disks, or what is missing for that.
func (f Facts) blankSeats() (seats []record.Seat, missing []string) {
	for _, seat := range f.Self.Seats {
		r, ok := f.report(seat.Name)
		switch {
		case !ok:
			missing = append(missing, f.silence(seat.Name))
		case r.Disk != Blank:
			missing = append(missing, fmt.Sprintf("the disk of %s is %s", seat.Name, r.Disk))
		case !slices.Equal(r.Seats, f.Self.Seats):
			missing = append(missing, seat.Name+" is configured with other members")
		default:
			seat.Disk = r.Record.Disk
			seats = append(seats, seat)
		}
	}
	return seats, missing
}

func (f Facts) silence(name string) string {
	if p, ok := find(f.Peers, func(p Peer) bool { return p.Name == name }); ok && p.Silence != "" {
		return fmt.Sprintf("%s is silent (%s)", name, p.Silence)
	}
	return name + " is silent"
}

// abandoned reports whether some disk has stored the charter and then moved on.
func (f Facts) abandoned(c record.Charter) bool {
	return slices.ContainsFunc(f.reports(), func(r Report) bool { return stored(r.Record, c.Token) && !holds(r.Record, c.Token) })
}

func holds(rec record.Volume, token record.Token) bool {
	c, ok := rec.Charter()
	return ok && c.Token == token
}

func stored(rec record.Volume, token record.Token) bool {
	return slices.ContainsFunc(rec.Charters, func(c record.Charter) bool { return c.Token == token })
}

// launchUnderCharter starts a founder once all are known to have stored its charter.
func launchUnderCharter(f Facts) (Plan, bool) {
	rec := f.Self.Record
	if f.Self.Disk != Blank || rec.Order.Exists() {
		return Plan{}, false
	}
	for i, c := range slices.Backward(rec.Charters) {
		proof, proved := f.agreed(c, rec.Charters[i+1:])
		if !proved || !f.seatIsOpen(c) {
			continue
		}
		o := f.installObstacle()
		if _, live := f.QuorumOf(c.ClusterID()); !live {
			// A cluster that has quorum is held against its own version instead.
			o = cmp.Or(o, f.foundersDiffer(c.Seats))
		}
		if o.Exists() {
			return blocked(o), true
		}
		next := reborn(rec)
		next.Charters = rec.Charters
		next.Launch = record.Launch{ClusterID: c.ClusterID(), MemberID: c.MemberID(f.Self.Name), Token: c.Token}
		next.Members = c.Members()
		stage := Step{Effect: StageFounder, Record: next, Text: "write the first WAL of founder " + next.Launch.MemberID.String()}
		return act(Found, RuleAllBlank, fmt.Sprintf("no member ever had a cluster, and %s charter %s", proof, c.Token), launch(f, stage)...), true
	}
	return Plan{}, false
}

// agreed reports whether every founder is known to have stored the charter, and no later one can complete.
func (f Facts) agreed(c record.Charter, later []record.Charter) (proof string, ok bool) {
	for _, r := range f.reports() {
		// A disk that launched c and never stored a later charter keeps that one from ever being unanimous.
		blocks := func(l record.Charter) bool {
			return r.Disk == Intact && l.Names(r.Record.Disk) && !stored(r.Record, l.Token)
		}
		if r.Record.Launch.Token == c.Token && !slices.ContainsFunc(later, func(l record.Charter) bool { return !blocks(l) }) {
			return r.Name + " has launched under", true
		}
	}
	if len(later) > 0 {
		return "", false
	}
	for _, seat := range c.Seats {
		r, ok := f.report(seat.Name)
		if !ok || r.Disk != Blank || r.Record.Disk != seat.Disk || !holds(r.Record, c.Token) {
			return "", false
		}
	}
	return fmt.Sprintf("all %d have stored", len(c.Seats)), true
}

// seatIsOpen is false once the cluster has moved on without this founder.
func (f Facts) seatIsOpen(c record.Charter) bool {
	if f.superseded(c.ClusterID()) {
		return false
	}
	if q, ok := f.QuorumOf(c.ClusterID()); ok {
		m, listed := q.Member(c.MemberID(f.Self.Name))
		return listed && m.Name == ""
	}
	return len(f.liveQuorums()) == 0
}
