package pki

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// idOf is "" for nil.
func idOf(ca *x509.Certificate) decide.CA {
	if ca == nil {
		return ""
	}
	return decide.CA(fmt.Sprintf("%.16x", sha256.Sum256(slices.Concat(ca.RawSubject, ca.RawSubjectPublicKeyInfo))))
}

func withCA(ids []decide.CA, ca *x509.Certificate) []decide.CA {
	if id := idOf(ca); id != "" && !slices.Contains(ids, id) {
		return append(ids, id)
	}
	return ids
}

func (b bundle) ids() (ids []decide.CA) {
	for _, cert := range b {
		ids = withCA(ids, cert)
	}
	return ids
}

func (b bundle) has(id decide.CA) bool { return slices.Contains(b.ids(), id) }

// names adds a little of each ID, since two CAs often have one name.
func (b bundle) names(ids []decide.CA) string {
	var names []string
	for _, id := range ids {
		if i := slices.IndexFunc(b, func(c *x509.Certificate) bool { return idOf(c) == id }); i >= 0 {
			names = append(names, fmt.Sprintf("%.64q (%.6s)", b[i].Subject.CommonName, id))
		}
	}
	return strings.Join(names, ", ")
}

// explain says what a plan holds back, and what ends that. It is nil while the members have yet to be asked.
func (s *side) explain(f decide.TrustFacts, plan decide.TrustPlan) error {
	known, members := s.known(), strings.Join(plan.For, ", ")
	switch {
	case plan.Hold == decide.NoOverlap:
		return fmt.Errorf("the CA %s in %s is held back: it would replace %s with no overlap, and lock every client out; the working certificates stay, and end on %s; "+
			"put the old files back, or to change the CA append %s to that file on every node (docs/operate/certificates.md)",
			known.names(f.Offered), s.ca.cert, known.names(f.Uses), s.end(), s.oldCopy())
	case plan.Hold == decide.NotAccepted && s.force:
		return errors.New("certificates that differ from those in use are held back until the members accept them; the agent sees to that, and 'etcdboot status' shows what it waits for")
	case members == "":
		return nil
	case plan.Hold == decide.StillUsed:
		leaving := slices.DeleteFunc(slices.Clone(plan.Trust), s.offered.has)
		return fmt.Errorf("the CA %s stays trusted, because its certificates may still be in use on %s; give every node the new CA's key or certificates, "+
			"and bring back or remove a member that is down", known.names(leaving), members)
	case f.Succession == decide.OtherIssuer:
		return fmt.Errorf("certificates of the CA %s are held back until they are accepted by %s; those in use end on %s; put that CA into %s on every node, "+
			"let the members restart, and bring back or remove one that is down", known.names(f.Next), members, s.end(), s.ca.cert)
	}
	return fmt.Errorf("new certificates are held back, because they are turned down by %s; those in use end on %s; give the new ones this machine's addresses "+
		"and what etcd's peer-cert-allowed flags ask for, or make the same change on every node", members, s.end())
}

// end is the day on which the first of the member's own certificates ends.
func (s *side) end() string {
	var own bundle
	for _, at := range s.slots {
		if !at.other && at.present.exists() {
			own = append(own, at.present.leaf())
		}
	}
	return own.firstEnd().UTC().Format(time.DateOnly)
}

// oldCopy names one file for both sides where they trust the same.
func (s *side) oldCopy() string {
	if clients, _ := s.held(s.clientCA); bytes.Equal(clients.encode(), s.trusted.encode()) {
		return s.copyOf(s.clientCA)
	}
	return s.copyOf(s.ca)
}
