package decide

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Digest is etcd's hash of the keys and their history. It compares only with one of the same span.
type Digest struct {
	Revision, Compacted int64
	Sum                 uint32
}

// SameSpan reports whether two digests cover the same revisions.
func (d Digest) SameSpan(o Digest) bool {
	return d.Revision == o.Revision && d.Compacted == o.Compacted
}

// Hash is what one voter said when it was asked for its digest.
type Hash struct {
	Member record.Member
	// Digest is zero if it was not asked, or Failure says why it gave none.
	Digest  Digest
	Failure string
	// Reached is true if its etcd answered at all.
	Reached bool
	// Short is true if it lacks the revision asked for, although it has applied the whole log.
	Short bool
	// Borrowed is true if its database may be a copy of another's, so that it is no second witness.
	Borrowed bool
	// Alarm is true if it knows of a CORRUPT alarm, for whichever member.
	Alarm bool
}

// Agreement is what a comparison of hashes came to.
type Agreement string

// The outcomes.
const (
	// Pending is an agent that compares hashes, and has yet to.
	Pending Agreement = "pending"
	// Agreed is two or more voters with one hash, and none with another.
	Agreed Agreement = "agreed"
	// Outvoted is a majority of all voters with one hash, and a minority with others.
	Outvoted Agreement = "outvoted"
	// Disputed is a difference with no majority on either side.
	Disputed Agreement = "disputed"
	// Alone is one voter with no other to ask.
	Alone Agreement = "alone"
	// Uncompared is voters that answer, and no two hashes that compare.
	Uncompared Agreement = "uncompared"
)

// Comparison is the verdict on the voters' hashes. Its zero value is none at all.
type Comparison struct {
	Outcome  Agreement `json:"outcome"`
	At       time.Time `json:"at,omitzero"`
	Revision int64     `json:"revision,omitempty"`
	// Sound may be copied. Odd differ from the majority or, in a dispute, from each other.
	Sound []record.Member `json:"sound,omitempty"`
	Odd   []record.Member `json:"odd,omitempty"`
	// Detail says why the other voters were not compared.
	Detail string `json:"detail,omitempty"`
	// Alarm is true if etcd has raised CORRUPT by a check of its own.
	Alarm bool `json:"alarm,omitempty"`
	// Borrowed is true if the agent's own member has had a new database file since all voters last agreed.
	Borrowed bool `json:"borrowed,omitempty"`
}

// CompareHashes takes one hash for every voter, whether it answered or not.
func CompareHashes(hashes []Hash, at time.Time) Comparison {
	c := Comparison{At: at, Alarm: slices.ContainsFunc(hashes, func(h Hash) bool { return h.Alarm })}
	basis := commonest(hashes, func(a, b Hash) bool { return !a.Short && !b.Short && a.Digest.SameSpan(b.Digest) })
	var compared []Hash
	var reached []record.Member
	var details []string
	for _, h := range hashes {
		if h.Reached {
			reached = append(reached, h.Member)
		}
		switch {
		case h.Failure != "":
			details = append(details, h.Member.Label()+": "+h.Failure)
		case h.Digest == Digest{}:
		case h.Short || h.Digest.SameSpan(basis):
			compared = append(compared, h)
		default:
			details = append(details, fmt.Sprintf("%s: its hash covers the revisions %d to %d, not %d to %d",
				h.Member.Label(), h.Digest.Compacted, h.Digest.Revision, basis.Compacted, basis.Revision))
		}
	}
	c.Revision, c.Detail = basis.Revision, strings.Join(details, "; ")

	usual := commonest(compared, func(a, b Hash) bool { return a.Digest == b.Digest })
	witnesses := 0
	for _, h := range compared {
		if h.Digest == usual {
			c.Sound, witnesses = append(c.Sound, h.Member), witnesses+rank(!h.Borrowed)
		} else {
			c.Odd = append(c.Odd, h.Member)
		}
	}
	switch {
	case len(reached) == 1:
		c.Outcome, c.Sound = Alone, reached
	case len(compared) < 2:
		c.Outcome, c.Sound = Uncompared, nil
	case len(c.Odd) == 0:
		c.Outcome = Agreed
	case witnesses >= majority(len(hashes)):
		c.Outcome = Outvoted
	default:
		c.Outcome, c.Sound, c.Odd = Disputed, nil, append(c.Sound, c.Odd...)
	}
	return c
}

// commonest returns the digest that most others are like.
func commonest(hashes []Hash, like func(a, b Hash) bool) (digest Digest) {
	most := 0
	for _, a := range hashes {
		count := 0
		for _, b := range hashes {
			count += rank(a.Digest != Digest{} && like(a, b))
		}
		if count > most {
			digest, most = a.Digest, count
		}
	}
	return digest
}

// Differs reports whether some members are known to hold different data.
func (c Comparison) Differs() bool { return len(c.Odd) > 0 }

// Unanimous reports whether every voter was compared, and all agree.
func (c Comparison) Unanimous() bool {
	return (c.Outcome == Agreed || c.Outcome == Alone) && c.Detail == ""
}

// Outvotes reports whether a majority holds other data than this member.
func (c Comparison) Outvotes(id record.ID) bool { return c.Outcome == Outvoted && includes(c.Odd, id) }

// disputes reports whether a member's data is in doubt. Losing sight of the others ends no doubt that there was.
func (c Comparison) disputes(id record.ID, before bool) bool {
	cleared := includes(c.Sound, id) && (c.Outcome != Alone || c.Unanimous())
	return includes(c.Odd, id) || before && !cleared
}

// Concerns reports whether a difference was found, and all that it names are still members.
func (c Comparison) Concerns(q Quorum) bool {
	return c.Differs() && !slices.ContainsFunc(c.Odd, func(m record.Member) bool { return !q.lists(m.ID) })
}

func includes(members []record.Member, id record.ID) bool {
	return slices.ContainsFunc(members, func(m record.Member) bool { return m.ID == id })
}

func labels(members []record.Member) string {
	var names []string
	for _, m := range members {
		names = append(names, m.Label())
	}
	slices.Sort(names)
	if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return strings.Join(names, "")
}

// Trouble says what is wrong with the members' data, or why that is unknown.
func (c Comparison) Trouble() Obstacle {
	switch c.Outcome {
	case Pending:
	case Agreed, Alone:
		return Obstacle{}
	case Outvoted:
		return Obstacle{
			Reason: fmt.Sprintf("the data of %s differs from that of %s, who are a majority", labels(c.Odd), labels(c.Sound)),
			Next:   "its agent copies it afresh; if that does not happen, run 'etcdboot reclone' on " + labels(c.Odd),
		}
	case Disputed:
		return Obstacle{
			Reason: fmt.Sprintf("%s do not all hold the same data, and no majority says which is right", labels(c.Odd)),
			Next:   "bring back any member that is down; or find the damaged one as \"Damaged data\" in docs/operate/runbooks.md shows, and run 'etcdboot reclone' on it",
		}
	case Uncompared:
		return Obstacle{
			Reason: "the members' hashes cannot be compared (" + c.Detail + ")",
			Next:   "the agent keeps trying; 'etcdboot etcdctl endpoint hashkv --cluster' asks the same question",
		}
	}
	return Obstacle{Reason: "the members' hashes are being compared", Next: "none needed: the agent goes on when that is done"}
}

// errInDoubt means that some data is damaged, and none is known to be sound.
var errInDoubt = errors.New("the data is in doubt")

// SnapshotSource picks the member to take a snapshot of: this one, if it is sound.
// A snapshot of damaged data would pass every check, and push the good ones out of the store.
func (c Comparison) SnapshotSource(f Facts) (record.Member, error) {
	sound := slices.DeleteFunc(slices.Clone(c.Sound), func(m record.Member) bool { return f.invalidated(m.ID) || c.disputes(m.ID, f.disputed(m.ID)) })
	switch trouble := c.Trouble(); {
	case c.Alarm:
		return record.Member{}, fmt.Errorf("%w: etcd has raised a CORRUPT alarm; run 'etcdboot status'", errInDoubt)
	case c.Outcome == Disputed:
		return record.Member{}, fmt.Errorf("%w: %s; %s", errInDoubt, trouble.Reason, trouble.Next)
	case len(c.Sound) == 0:
		return record.Member{}, fmt.Errorf("%s; %s", trouble.Reason, trouble.Next)
	case len(sound) == 0:
		return record.Member{}, fmt.Errorf("%w: only %s can be asked, whose data may be damaged; bring the other members back", errInDoubt, labels(c.Sound))
	}
	own, _ := find(sound, func(m record.Member) bool { return m.ID == f.Self.Record.Launch.MemberID })
	return cmp.Or(own, sound[0]), nil
}

// invalidated reports whether a member's own agent has given its data up.
func (f Facts) invalidated(id record.ID) bool {
	return slices.ContainsFunc(f.reports(), func(r Report) bool { return r.Record.Launch.MemberID == id && r.Record.Invalidated.Reason != "" })
}

// disputed reports whether an earlier comparison has left a member's data in doubt.
func (f Facts) disputed(id record.ID) bool {
	return includes(f.Hashes.Odd, id) || slices.ContainsFunc(f.reports(), func(r Report) bool { return r.Record.Launch.MemberID == id && r.Record.Disputed })
}

// JoinObstacle is why no learner may be added now. A learner gets the leader's
// database, and any voter may lead by the time it is sent, so none may be odd.
func (c Comparison) JoinObstacle(leader record.ID) Obstacle {
	const prefix = "a new member gets a copy of the leader's data, and "
	if o := c.Trouble(); o.Exists() {
		return Obstacle{Reason: prefix + o.Reason, Next: o.Next}
	}
	if !includes(c.Sound, leader) || c.Outcome == Alone && c.Detail != "" {
		return Obstacle{Reason: prefix + "that has yet to be compared with another's (" + cmp.Or(c.Detail, "an election is under way") + ")", Next: "run 'etcdboot status'; the agent keeps trying"}
	}
	return Obstacle{}
}

// HashTiming is what the time of an agent's next comparison depends on.
type HashTiming struct {
	Last Comparison
	// Size is that of the database, and Place the member's among the voters.
	Size  int64
	Place int
	// Started is true if etcd has started, or got a new database, since the last comparison.
	Started bool
	// Changed is true if other voters answer now than did then.
	Changed bool
	// Alerted is true if a peer's agent has found a difference.
	Alerted bool
	// Unconfirmed is true if only the last comparison has outvoted this member.
	Unconfirmed bool
}

// Pause is how long after the last comparison, or after the start, the next is due. A member
// applies no write while it hashes, so the pause grows with the database: an hour for each GiB.
func (t HashTiming) Pause() time.Duration {
	usual := min(max(time.Duration(t.Size>>20)*time.Hour/1024, 15*time.Second), 6*time.Hour)
	// Agents that have the same cause at the same moment take turns.
	soon := time.Duration(1+t.Place) * usual / 120
	troubled := t.Last.Trouble().Exists()
	switch {
	case t.Started, t.Unconfirmed, t.Alerted && !t.Last.Differs(), t.Changed && !t.Last.Unanimous():
		return soon
	case troubled:
		return usual / 6
	}
	return usual
}
