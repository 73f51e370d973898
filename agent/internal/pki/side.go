package pki

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// side is one pass over a CA and its leaves: the clients', or the peers'.
type side struct {
	*Manager
	ca      authority
	subject Subject
	force   bool

	// trusted is the copy that etcd reads, and offered what the configuration names.
	trusted, offered bundle
	signer           *signer
	caErr            error
	slots            []slot

	written  []string
	problems []error
}

// slot is a leaf, what is in its files, and what should be.
type slot struct {
	leaf
	// present is zero if the files are unreadable, and next if they can stay or nothing can replace them.
	present, next pair
	// fault is why present cannot be used.
	fault      error
	succession decide.Succession
}

func (s *side) complain(err error) {
	if err != nil {
		s.problems = append(s.problems, err)
	}
}

func (s *side) converge(ctx context.Context) {
	s.trusted, _ = s.held(s.ca)
	s.offered, s.signer, s.caErr = s.loadCA(ctx, s.ca)
	if s.offered == nil {
		s.offered = s.trusted
	}
	if errors.Is(s.caErr, errFetching) && s.trusted != nil && !s.force {
		// It is worth telling only if something has to be signed.
		s.settledUntil = s.settledFrom
	} else if !errors.Is(s.caErr, errNoCAKey) {
		s.complain(s.caErr)
	}
	if s.offered == nil {
		return
	}
	// The server's comes last, so that whoever sees it of a new CA knows the same of the others.
	for _, l := range slices.Backward(s.allLeaves(s.subject)) {
		if l.authority == s.ca {
			s.slots = append(s.slots, s.look(l))
		}
	}
	facts := s.facts()
	question := s.question()
	facts.Sightings, facts.Surveyed = s.inquiry.answerTo(s.ca, question, s.now())
	plan := decide.Trust(facts)
	s.inquiry.pose(s.ca, question, plan.NeedsSurvey())
	s.complain(s.explain(facts, plan))
	if plan.Hold != decide.NoOverlap {
		s.complain(s.apply(facts, plan))
	}
}

func (s *side) known() bundle { return slices.Concat(s.offered, s.trusted) }

// look reads a leaf, and gets its successor ready if it needs one.
func (s *side) look(l leaf) slot {
	at := slot{leaf: l}
	if at.present, at.fault = s.check(l.KeyPair, l, s.trusted); at.fault != nil && l.preIssued() && l.given != l.KeyPair {
		// A pair that the trusted CAs vouch for is one that works, whatever CA is configured now.
		if given, err := s.check(l.given, l, s.trusted); err == nil && s.install(l, given) == nil {
			at.present, at.fault = given, nil
		}
	}
	var err error
	if l.preIssued() {
		at.next, err = s.nextGiven(at)
	} else {
		at.next, err = s.nextIssued(at)
	}
	s.complain(err)
	return at
}

func (s *side) nextGiven(at slot) (pair, error) {
	given, err := s.check(at.given, at.leaf, s.known())
	if err != nil {
		return pair{}, fmt.Errorf("a pre-issued certificate is not used: %w; replace it, or correct its path under 'pki'", err)
	}
	s.recheckBy(given.leaf().NotAfter)
	// Every peer would reject another member's certificate.
	cert, hosts := given.leaf(), s.subject.Hosts
	if at.profile.serves && len(hosts) > 0 && !slices.ContainsFunc(hosts, func(host string) bool { return cert.VerifyHostname(host) == nil }) {
		err = fmt.Errorf("pre-issued certificate %s covers %v and %v, but this member is %s; make one with 'etcdboot pki issue --host %[4]s %s'",
			at.given.Cert, cert.DNSNames, cert.IPAddresses, hosts[0], s.subject.Member)
	}
	if at.present.exists() && slices.EqualFunc(at.present.chain, given.chain, (*x509.Certificate).Equal) || err != nil && at.fault == nil {
		return pair{}, err
	}
	return given, err
}

func (s *side) nextIssued(at slot) (pair, error) {
	// The CA may be one that is about to be trusted.
	if present, err := s.check(at.KeyPair, at.leaf, s.known()); err == nil && !s.force {
		cert := present.leaf()
		if at.profile.metBy(cert) && s.now().Before(renewAt(cert)) && (s.signer == nil || s.signer.signed(present)) {
			s.recheckBy(renewAt(cert))
			return pair{}, nil
		}
	}
	if s.signer == nil {
		if slices.Contains(s.problems, s.caErr) {
			return pair{}, nil
		}
		return pair{}, fmt.Errorf("cannot issue certificates: %w", s.caErr)
	}
	if err := s.checkPlace(at.leaf, s.known()); err != nil {
		return pair{}, err
	}
	return s.signer.issue(s.root.Path(at.Key), at.profile, s.now(), max(s.config.Validity, minValidity))
}

// facts also sets each slot's succession.
func (s *side) facts() decide.TrustFacts {
	memory := s.memory.get()
	f := decide.TrustFacts{
		Established: s.subject.InCluster && s.trusted != nil && !memory.Unproven, Working: true,
		Held: s.trusted.ids(), Offered: s.offered.ids(), Former: memory.former(s.now()),
	}
	for _, at := range s.slots {
		if !at.other {
			f.Working = f.Working && at.fault == nil
			f.Uses = withCA(f.Uses, at.present.issuerIn(s.trusted))
		}
	}
	for i, at := range s.slots {
		if !at.next.exists() {
			continue
		}
		issuer := at.next.issuerIn(s.known())
		f.Next = withCA(f.Next, issuer)
		switch id := idOf(issuer); {
		case at.fault != nil:
		case id != idOf(at.present.issuerIn(s.trusted)) && !slices.Contains(f.Uses, id):
			s.slots[i].succession = decide.OtherIssuer
		case !at.other && (at.preIssued() || !keepsNames(at.present.leaf(), at.next.leaf())):
			s.slots[i].succession = decide.Unlike
		}
		f.Succession = max(f.Succession, s.slots[i].succession)
	}
	return f
}

// keepsNames reports whether next has all that an operator's peer-cert-allowed flags could ask of present.
func keepsNames(present, next *x509.Certificate) bool {
	return present.Subject.CommonName == next.Subject.CommonName && containsAll(next.DNSNames, present.DNSNames)
}

// apply writes nothing unless the member's own certificates will all work afterwards.
func (s *side) apply(facts decide.TrustFacts, plan decide.TrustPlan) error {
	trust := slices.Clone(s.offered)
	for _, cert := range s.trusted {
		if id := idOf(cert); slices.Contains(plan.Trust, id) && !s.offered.has(id) {
			trust = append(trust, cert)
		}
	}
	var due []slot
	for _, at := range s.slots {
		after := at.present
		if at.next.exists() && (plan.Replace || at.succession == decide.Alike) {
			after, due = at.next, append(due, at)
		}
		if at.other {
			continue
		}
		err := at.fault
		if after.exists() {
			err = after.verify(trust, s.now(), s.usages(at.leaf)...)
		}
		if err != nil && len(s.problems) > 0 {
			// The cause has been told.
			return nil
		} else if err != nil {
			return fmt.Errorf("%s is held back, because the member's certificates would not work with it: %w; put the old file back", s.ca.cert, err)
		}
	}
	if err := s.trust(trust, facts); err != nil {
		return err
	}
	for _, at := range due {
		s.complain(s.install(at.leaf, at.next))
	}
	return nil
}

func (s *side) trust(trust bundle, facts decide.TrustFacts) error {
	if trust.holdsAll(s.trusted) && s.trusted.holdsAll(trust) {
		return nil
	}
	s.complain(s.memory.change(func(r *remembered) {
		r.Unproven = r.Unproven || !slices.ContainsFunc(facts.Held, trust.has)
		for _, id := range facts.Held {
			if facts.Established && !trust.has(id) {
				r.drop(id, s.now())
			}
		}
	}))
	err := replaceFile(s.root.Path(s.copyOf(s.ca)), trust.encode(), 0o644)
	if err == nil {
		s.written = append(s.written, s.copyOf(s.ca))
	}
	return err
}

func (s *side) install(l leaf, p pair) error {
	if err := s.checkPlace(l, s.known()); err != nil {
		return err
	}
	unlock, err := lockDir(s.root.Path(s.dir()))
	if err != nil {
		return err
	}
	defer unlock()
	if err := p.write(s.root.Path(l.Cert), s.root.Path(l.Key)); err != nil {
		return err
	}
	s.written = append(s.written, l.Cert)
	if !l.preIssued() {
		s.recheckBy(renewAt(p.leaf()))
	}
	return nil
}
