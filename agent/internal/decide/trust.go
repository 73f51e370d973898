package decide

import "slices"

// CA identifies a certificate authority by its name and key, so a CA whose certificate is extended stays the same.
type CA string

// Succession is how a certificate that is about to be used differs from the one in use.
type Succession int

// The successions, by how much can go wrong.
const (
	// Alike has the same CA and names, so whoever takes the old one takes it too.
	Alike Succession = iota
	// Unlike has the same CA, but may lack what a member asks for.
	Unlike
	// OtherIssuer is of a CA that this member has not been using.
	OtherIssuer
)

// Sighting is what a handshake showed of one member, this one included.
type Sighting struct {
	Member string
	// Shows is the CA of the certificate that its etcd presents, or "" if that is unknown.
	Shows CA
	// Accepts says whether its running etcd and its agent take the certificates that are about to be used.
	Accepts Answer
}

// TrustFacts describe one side of a member: that of its clients, or that of its peers.
type TrustFacts struct {
	// Established is true if the CAs that are held have served this member in a cluster.
	Established bool
	// Working is true if the certificates in use are valid now.
	Working bool
	// Held are trusted now, Offered are the configuration's, and Former were dropped only lately.
	Held, Offered, Former []CA
	// Uses signed the certificates in use, and Next those that would replace them.
	Uses, Next []CA
	Succession Succession
	// Surveyed is true if every member has just been asked. Each then has a sighting.
	Surveyed  bool
	Sightings []Sighting
}

// TrustHold is why the configuration is not wholly in effect.
type TrustHold string

// The holds.
const (
	// NoOverlap is a CA that would replace the working one at a stroke.
	NoOverlap TrustHold = "no-overlap"
	// NotAccepted are certificates that some members may turn down.
	NotAccepted TrustHold = "not-accepted"
	// StillUsed is a CA whose certificates some members may still present.
	StillUsed TrustHold = "still-used"
)

// TrustPlan says which CAs to trust, and whether the certificates in use may be replaced.
type TrustPlan struct {
	Trust []CA
	// Replace lets in the certificates that are not Alike.
	Replace bool
	Hold    TrustHold
	// For are the members that the hold waits for. There are none before a survey.
	For []string
}

// NeedsSurvey reports whether the members have to be asked for the plan to get further.
func (p TrustPlan) NeedsSurvey() bool { return p.Hold == NotAccepted || p.Hold == StillUsed }

// Trust takes a member from the CAs and certificates that work to the configured ones, in an order that cuts
// nobody off: trust the new CA, use it once every member accepts it, and drop the old one once none presents it.
func Trust(f TrustFacts) TrustPlan {
	switch continues := f.continues(); {
	case !f.Established, !f.Working && !continues:
		// There is nothing that works to keep.
		return TrustPlan{Trust: f.Offered, Replace: true}
	case !continues:
		return TrustPlan{Trust: f.Held, Hold: NoOverlap}
	}

	plan := TrustPlan{Trust: slices.Clone(f.Offered), Replace: true}
	for _, ca := range f.Held {
		users := f.sighted(func(s Sighting) bool { return s.Shows == ca || s.Shows == "" })
		if !slices.Contains(f.Offered, ca) && (!f.Surveyed || len(users) > 0 || slices.Contains(f.Uses, ca)) {
			plan.Trust, plan.Hold, plan.For = append(plan.Trust, ca), StillUsed, users
		}
	}
	// Only another CA needs everyone's word. A renewal must not wait for a member that is down.
	doubters := f.sighted(func(s Sighting) bool { return s.Accepts == No || s.Accepts == Unknown && f.Succession == OtherIssuer })
	if f.Working && f.Succession != Alike && (!f.Surveyed || len(doubters) > 0) {
		plan.Replace, plan.Hold, plan.For = false, NotAccepted, doubters
	}
	return plan
}

// continues reports whether the configuration keeps a CA that is in use, or moves to one that the member knows.
// A CA that merely lies in both bundles is no overlap.
func (f TrustFacts) continues() bool {
	if slices.ContainsFunc(f.Uses, func(ca CA) bool { return slices.Contains(f.Offered, ca) }) {
		return true
	}
	target := f.Next
	if len(target) == 0 {
		target = f.Offered
	}
	return !slices.ContainsFunc(target, func(ca CA) bool { return !slices.Contains(f.Held, ca) && !slices.Contains(f.Former, ca) })
}

func (f TrustFacts) sighted(matches func(Sighting) bool) (members []string) {
	for _, s := range f.Sightings {
		if matches(s) {
			members = append(members, s.Member)
		}
	}
	return members
}
