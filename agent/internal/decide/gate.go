package decide

// Badge is what another member's peer certificate was seen to be.
type Badge struct {
	Member string
	// Listed is false for one that is only configured.
	Listed bool
	// HasAgent is true if its agent has just answered.
	HasAgent bool
	// Marked says whether the certificate has what tells a member's from a client's.
	Marked Answer
}

// GateFacts decide whether the peer and agent ports demand a member's certificate.
type GateFacts struct {
	// SharedCA is true if the peer ports trust a CA that signs clients too.
	SharedCA bool
	// PreIssued is true unless the agent issues this member's peer certificate, and has done so.
	PreIssued bool
	// Closed is the last decision.
	Closed bool
	Badges []Badge
}

// Opening is why a client's certificate opens the peer ports.
type Opening string

// The openings.
const (
	OwnPreIssued Opening = "pre-issued"
	PeerUnmarked Opening = "unmarked"
	PeerUnseen   Opening = "unseen"
)

// GatePlan says whether the ports are closed to clients, and if they should be and are not, why.
type GatePlan struct {
	Closed bool
	Why    Opening
	// For are the members that keep them open.
	For []string
}

// Gate closes the peer ports to clients once no member would be shut out too.
// Silence changes nothing: closing takes every member's agent, and opening takes a certificate that was seen.
func Gate(f GateFacts) GatePlan {
	var unmarked, unseen []string
	for _, b := range f.Badges {
		switch {
		case b.Marked == No:
			unmarked = append(unmarked, b.Member)
		case b.Listed && (!b.HasAgent || b.Marked == Unknown):
			unseen = append(unseen, b.Member)
		}
	}
	switch {
	case !f.SharedCA:
		return GatePlan{}
	case f.PreIssued:
		return GatePlan{Why: OwnPreIssued}
	case len(unmarked) > 0:
		return GatePlan{Why: PeerUnmarked, For: unmarked}
	case len(unseen) > 0 && !f.Closed:
		return GatePlan{Why: PeerUnseen, For: unseen}
	}
	return GatePlan{Closed: true}
}
