package decide

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// attachSettles is how long listings may go on contradicting an attach that the cloud accepted.
const attachSettles = 90 * time.Second

// The states of a volume or interface that claiming acts on. Any other is only shown.
const (
	PartAvailable = "available"
	PartAttached  = "attached"
)

// ClaimPart is a member's volume or network interface, as the cloud last listed it.
type ClaimPart struct {
	// Name is what an operator calls it.
	ID, Name string
	// Holder is the instance that it is attached or attaching to.
	State, Holder string
}

// ClaimSlot is a member's place in this zone: all that one instance must hold.
type ClaimSlot struct {
	// Names are the tags' name for the member, and then its name in each cluster.
	Names []string
	// Parts are in the order in which every instance attaches them.
	Parts []ClaimPart
	// Fault says why the slot cannot be claimed, whoever holds it.
	Fault string
	// Lost is the cloud's word, since the listing, that another instance was first.
	Lost string
}

// CloudWords are a cloud's own names and commands, for messages. Terminate takes an instance, and Unshare a volume.
type CloudWords struct{ Cloud, Selectors, List, Tag, Detach, Terminate, Unshare string }

// UnreadFile is a host path that may exist, and why it cannot be read.
type UnreadFile struct{ Path, Why string }

// ClaimFacts are what an instance knows when it picks its next attach.
type ClaimFacts struct {
	Instance, Zone string
	// Member, if set, is the only one that may be claimed.
	Member string
	// Former is the member that this machine last held, and of which its root disk may keep records.
	Former string
	// Unfit says why this machine may not begin on a member.
	Unfit string
	// Unread are the machine's records of its claims that cannot be read. Former and Intent are then unknown.
	Unread []UnreadFile
	// Slots are in the order in which to try them. Ignored says which volumes belong to none, and why.
	Slots   []ClaimSlot
	Ignored []string
	Intent  record.Intent
	// Lag is how long a listing may hide an attach. It is 0 where the cloud itself refuses an instance a second member.
	Lag   time.Duration
	Now   time.Time
	Words CloudWords
}

// ClaimStep is a wait, an attach, or neither once the instance holds the whole slot.
type ClaimStep struct {
	Wait string
	// Slot indexes the facts' slots, and Part that slot's parts.
	Slot, Part int
	Attach     bool
	// Begins is true if the instance holds nothing yet.
	Begins bool
	// Intent must be stored before the attach is sent.
	Intent record.Intent
}

// NextClaim takes no lock but the cloud's own. An instance that loses a member's first part
// leaves the rest alone, so two never hold half a member each. Nothing is ever detached.
func NextClaim(f ClaimFacts) ClaimStep {
	f.Slots = f.withAccepted()
	var held []string
	var own int
	for i, s := range f.Slots {
		if slices.ContainsFunc(s.Parts, func(p ClaimPart) bool { return p.Holder == f.Instance }) {
			own, held = i, append(held, s.Names[0])
		}
	}
	switch {
	case len(held) > 1:
		return ClaimStep{Wait: fmt.Sprintf("%s holds parts of the members %s; expected one member's: detach the others with '%s'",
			f.Instance, strings.Join(slices.Sorted(slices.Values(held)), " and "), f.Words.Detach)}
	case len(held) == 0:
		return f.begin()
	case !f.allows(f.Slots[own]):
		return ClaimStep{Wait: fmt.Sprintf("%s holds member %s, but --member, volume.member or the instance's tag says %q; correct that, or detach %s",
			f.Instance, held[0], f.Member, f.Slots[own].Parts[0].Name)}
	}
	return f.complete(own)
}

// withAccepted lets an attach that the cloud accepted overrule a listing that does not show it yet.
func (f ClaimFacts) withAccepted() []ClaimSlot {
	slots := slices.Clone(f.Slots)
	for i := range slots {
		slots[i].Parts = slices.Clone(slots[i].Parts)
		for j, p := range slots[i].Parts {
			if a := f.Intent.Attaches[p.ID]; a.Accepted && p.Holder != f.Instance && f.age(a) < attachSettles {
				slots[i].Parts[j].Holder, slots[i].Parts[j].State = f.Instance, "attaching"
			}
		}
	}
	return slots
}

// age is never negative, so a clock that is set back holds nothing up.
func (f ClaimFacts) age(a record.Attach) time.Duration { return f.Now.Sub(a.At).Abs() }

func (f ClaimFacts) allows(s ClaimSlot) bool {
	return f.Member == "" || slices.Contains(s.Names, f.Member)
}

func (f ClaimFacts) begin() ClaimStep {
	if f.Unfit != "" {
		return ClaimStep{Wait: f.Unfit}
	}
	if len(f.Unread) > 0 {
		return ClaimStep{Wait: fmt.Sprintf("this machine may have held a member or asked for one, so it claims no member: %s; check the root disk, "+
			"or run the release that wrote the file; or, once '%s' shows nothing attaching to %s, delete %s", f.Unread[0].Why, f.Words.List, f.Instance, f.Unread[0].Path)}
	}
	bound := f.Member == "" && f.Former != ""
	if bound {
		f.Member = f.Former
	}
	var free []int
	var obstacles []string
	for i, s := range f.Slots {
		switch o := f.obstacle(s); {
		case !f.allows(s):
		case o != "":
			obstacles = append(obstacles, o)
		case s.Names[0] == f.Intent.Member:
			// Asking for the same volume again is always safe.
			return f.attach(i, 0, true)
		default:
			free = append(free, i)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(f.Intent.Attaches)) {
		if f.age(f.Intent.Attaches[id]) < f.Lag {
			return ClaimStep{Wait: fmt.Sprintf("member %s: the attach of %s may have taken effect; waiting up to %s for %s to show it before trying another member",
				f.Intent.Member, id, f.Lag, f.Words.Cloud)}
		}
	}
	if len(free) > 0 {
		return f.attach(free[0], 0, true)
	}
	if len(obstacles) == 0 {
		obstacles = []string{fmt.Sprintf("nothing there is tagged for %s; compare '%s' with %s", cmp.Or(f.Member, "a member"), f.Words.List, f.Words.Selectors)}
	}
	why := strings.Join(slices.Sorted(slices.Values(append(obstacles, f.Ignored...))), "; ")
	if bound {
		return ClaimStep{Wait: fmt.Sprintf("this machine was member %s, so it claims no other; if that one has moved on, replace this instance: %s", f.Former, why)}
	}
	return ClaimStep{Wait: fmt.Sprintf("no member is free in %s: %s", f.Zone, why)}
}

// obstacle says what keeps this instance from attaching the rest of a slot.
func (f ClaimFacts) obstacle(s ClaimSlot) string {
	say := func(why string) string { return "member " + s.Names[0] + ": " + why }
	if why := cmp.Or(s.Fault, s.Lost); why != "" {
		return say(why)
	}
	for _, p := range s.Parts {
		if p.Holder != "" && p.Holder != f.Instance {
			return say(fmt.Sprintf("%s is held by %s (%s) and is never detached by force; if that instance is finished, run '%s'",
				p.Name, p.Holder, p.State, fmt.Sprintf(f.Words.Terminate, p.Holder)))
		}
		if p.Holder == "" && p.State != PartAvailable {
			return say(fmt.Sprintf("%s is %s; expected %s", p.Name, p.State, PartAvailable))
		}
	}
	return ""
}

// complete attaches a part only once those before it are listed as attached: an attach that was accepted can still fail.
func (f ClaimFacts) complete(slot int) ClaimStep {
	s := f.Slots[slot]
	if o := f.obstacle(s); o != "" {
		return ClaimStep{Wait: o}
	}
	i := slices.IndexFunc(s.Parts, func(p ClaimPart) bool { return p.State != PartAttached })
	if i < 0 {
		return ClaimStep{Slot: slot}
	}
	p := s.Parts[i]
	if p.Holder == "" {
		return f.attach(slot, i, false)
	}
	if a := f.Intent.Attaches[p.ID]; a.Accepted && f.age(a) > attachSettles {
		return ClaimStep{Wait: fmt.Sprintf("member %s: %s is stuck %s; replace this instance with '%s'", s.Names[0], p.Name, p.State, fmt.Sprintf(f.Words.Terminate, f.Instance))}
	}
	return ClaimStep{Wait: fmt.Sprintf("member %s: %s is %s; waiting for %s to show it attached", s.Names[0], p.Name, p.State, f.Words.Cloud)}
}

func (f ClaimFacts) attach(slot, part int, begins bool) ClaimStep {
	s := f.Slots[slot]
	intent := record.Intent{Format: record.IntentFormat, Instance: f.Instance, Member: s.Names[0], Attaches: map[string]record.Attach{}}
	if f.Intent.Member == intent.Member {
		maps.Copy(intent.Attaches, f.Intent.Attaches)
	}
	intent.Attaches[s.Parts[part].ID] = record.Attach{At: f.Now}
	return ClaimStep{Slot: slot, Part: part, Attach: true, Begins: begins, Intent: intent}
}

// AfterAttach is the intent once a step's attach has ended. Took is No only if the cloud said that it had no effect.
func (f ClaimFacts) AfterAttach(step ClaimStep, took Answer, position string, now time.Time) record.Intent {
	intent, id := step.Intent, f.Slots[step.Slot].Parts[step.Part].ID
	intent.Attaches = maps.Clone(intent.Attaches)
	_, asked := f.Intent.Attaches[id]
	switch {
	case took == Yes:
		intent.Attaches[id] = record.Attach{At: now, Accepted: true, Position: position}
	case took == No && !asked:
		if delete(intent.Attaches, id); len(intent.Attaches) == 0 {
			intent.Member = ""
		}
	default:
		// Most clouds refuse a repeated attach in the words of a lost race, so a refusal settles no earlier doubt.
		intent.Attaches[id] = record.Attach{At: now}
	}
	return intent
}

// ListedMembers are a cluster's members where only the listing of its volumes names them. A listing
// can lag and a tag can be mistyped, so a name is dropped only when the others make up at least the expected size.
func ListedMembers(last, listed []string, size, most int) []string {
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(last, listed))))
	listed = slices.Compact(slices.Sorted(slices.Values(listed)))
	switch {
	case len(listed) > most:
		return last
	case size > 0 && len(listed) >= size, len(all) > most:
		return listed
	}
	return all
}

// Positions are those that accepted attaches of a step's own member have taken, whether or not a listing shows them yet.
func (f ClaimFacts) Positions(step ClaimStep) (taken []string) {
	for _, a := range step.Intent.Attaches {
		if a.Accepted && f.age(a) < attachSettles {
			taken = append(taken, a.Position)
		}
	}
	return taken
}
