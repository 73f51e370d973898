package decide

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// restartTo is a proved change that waits for the member's turn.
type restartTo struct {
	etcd record.Etcd
	spec etcd.Spec
	why  string
	// downgrade is true while etcd's downgrade has yet to be enabled for it.
	downgrade bool
}

// failure is the failed trial of the present configuration, or nil.
func (v *View) failure() *record.Failure {
	if f := v.Choice.State.Failure; f != nil && f.Key == v.Choice.key && v.hasStarted() {
		return f
	}
	return nil
}

// findChange compares the member's etcd with the configuration, and finds the restart that it is ready for.
func (in *interpreter) findChange() Change {
	c, u := in.Choice, &in.Upgrade
	change := Change{From: c.Etcd.Version}
	me, answers := in.Probe(in.MemberID())
	if answers {
		change.From = me.Version
	}
	switch f := in.failure(); {
	case f != nil:
		return Change{change.From, f.Etcd.Version, Verdict{Failed, f.Reason, "correct the configuration; no member is restarted until this node's has changed"}}
	case c.obstacle.Exists() && answers:
		return Change{From: me.Version, Verdict: Verdict{Refused, c.obstacle.Reason, c.obstacle.Next}}
	case c.obstacle.Exists():
		return Change{}
	}
	change.To, u.next, change.Verdict = in.findTarget()
	// New settings must reach etcd even while a new version cannot, and new CAs while new settings cannot.
	try := func(kind TaskKind, next restartTo) {
		if verdict := in.prove(kind, &next); !verdict.Stops() {
			u.next = &next
		} else if !change.Exists() || change.State == Held && verdict.State != Checking {
			change.Verdict = verdict
		}
	}
	open := func() bool { return u.next == nil && change.State != Checking }
	if why := howItDiffers(in.Spec, c.wanted); why != "" && open() {
		try(ProveSettings, restartTo{etcd: c.Etcd, spec: c.wanted, why: why})
	}
	if open() && in.stale() != "" {
		try(ProveRestart, restartTo{etcd: c.Etcd, spec: in.Spec, why: in.stale()})
	}
	return change
}

// findTarget finds the restart that takes the member to the configured etcd, or as near as it may go, and why no nearer.
func (in *interpreter) findTarget() (to etcd.Version, next *restartTo, verdict Verdict) {
	current, configured, pin := in.Choice.Etcd, in.Choice.Configured, in.Config.Etcd.Version
	if !configured.SameCode(current) && in.Config.Etcd.Runtime == StaticPod {
		var err error
		if configured, err = in.configuredEtcd(); err != nil {
			return to, nil, judged(Result{Err: err}, true, "")
		}
	} else if !configured.SameCode(current) {
		found, known := in.poll(Task{Kind: InspectEtcd, Key: fmt.Sprint(configured), Etcd: configured})
		if verdict = judged(found, known, "reading the configured etcd's version"); verdict.Stops() {
			return to, nil, verdict
		}
		configured = found.Etcd
	}
	to = configured.Version
	held := JudgeTarget(current.Version, to, pin)
	if pinned, err := etcd.ParseVersion(pin); held.Stops() && err == nil && to == current.Version {
		to = pinned
	}
	next = &restartTo{etcd: configured, spec: in.Choice.wanted, why: "the new etcd has passed its trial run"}
	if held.Stops() || configured.SameCode(current) {
		next.etcd, next.why = current, "etcd.flags have changed"
		next.etcd.Flags = configured.Flags
	}
	// Flags that were written for a version that is not to be had are not for the kept one.
	if next.etcd.Same(current) || held.Stops() && !Satisfies(current.Version, pin) {
		return to, nil, held
	}
	if verdict = in.prove(ProveProgram, next); verdict.Stops() {
		if held.Stops() && verdict.State != Checking {
			verdict = held
		}
		return to, nil, verdict
	}
	if version := next.etcd.Version; version.Minor != current.Version.Minor {
		in.Upgrade.wants = version
		if next.downgrade, verdict = in.checkMinor(version); verdict.Stops() {
			return to, nil, verdict
		}
	}
	return to, next, held
}

func judged(r Result, known bool, doing string) Verdict {
	switch {
	case !known:
		return Verdict{State: Checking, Reason: doing}
	case errors.Is(r.Err, etcd.ErrNoTrialRoom):
		return Verdict{Refused, r.Err.Error(), makeTrialRoom}
	case r.Err != nil:
		return Verdict{Refused, r.Err.Error(), "correct 'etcd' in the configuration; the member keeps its last working etcd meanwhile"}
	}
	return Verdict{}
}

// prove is law 6: it has a restart tried on scratch data, and its etcd cached. A dry run checks the flags.
func (in *interpreter) prove(kind TaskKind, next *restartTo) Verdict {
	e, current := next.etcd, in.Choice.Etcd
	spec := in.SpecWith(e, next.spec)
	if _, err := spec.Flags(); err != nil || in.DryRun {
		return judged(Result{Err: err}, true, "")
	}
	if !in.m.certs.current {
		return Verdict{State: Checking, Reason: "issuing its certificates"}
	}
	if verdict := in.vet(spec); verdict.Stops() {
		return verdict
	}
	spec.Proof.OlderClients = e.Flags[etcd.CipherSuitesFlag] != current.Flags[etcd.CipherSuitesFlag]
	proved, known := in.poll(Task{Kind: kind, Key: fmt.Sprint(in.Choice.key, spec), Etcd: e, Spec: spec, Cache: !e.SameCode(current)})
	if known && proved.Err == nil && !e.SameCode(current) {
		next.etcd = proved.Etcd
	}
	return judged(proved, known, "giving it a trial run")
}

// vet finds what a trial run on scratch data and spare ports cannot.
func (in *interpreter) vet(to etcd.Spec) Verdict {
	const stays = "; the member stays as it is meanwhile"
	if address := etcd.HostOf(to.PeerURL); address != in.Host.Address && in.Choice.wantedIsLocal != Yes {
		return Verdict{Refused, fmt.Sprintf("the configured address %s does not lead to this machine, and %s is in use", address, in.Host.Address),
			"check the member's address in 'members' against 'ip address' and DNS" + stays}
	}
	for _, listen := range listenURLs(to) {
		if host, port := etcd.SplitURL(listen); listensOn(in.Spec, port) {
			continue
		} else if err := in.ask(Need{Reading: ReadFreePort, Of: etcd.HostPort(host, port)}); err != nil {
			return Verdict{Refused, "etcd could not " + err.Error(), "free the port, or correct 'ports' in the configuration" + stays}
		}
	}
	if size, quota := in.databaseSize(), Quota(to.Program.Flags); !QuotaFits(size, Quota(in.Choice.Etcd.Flags), quota) {
		return Verdict{Refused, fmt.Sprintf("a quota of %s leaves the database of %s no room, and would stop the cluster's writes", text.Bytes(quota), text.Bytes(size)),
			"raise quota-backend-bytes in etcd.flags, or compact and defragment first" + stays}
	}
	if verdict := in.vetClientURL(to); verdict.Stops() {
		return verdict
	}
	return in.vetPeerPort(to)
}

func (v *View) vetClientURL(to etcd.Spec) Verdict {
	if !v.Voting() || to.ClientURL == v.Spec.ClientURL {
		return Verdict{}
	}
	q, _ := v.Quorum()
	host, port := etcd.SplitURL(to.ClientURL)
	answersThere := func(p Probe) bool {
		_, theirs := etcd.SplitURL("//" + p.Address)
		return host == v.Host.Address && theirs == port && p.ClusterID == q.ClusterID && p.Answers()
	}
	if err := q.CanMove(slices.ContainsFunc(v.Probes, answersThere)); err != nil {
		return v.unlessPausing(Verdict{Waiting, err.Error(), "if it has moved, open its new port to the members, or put the configuration back; else repair or replace it"})
	}
	return Verdict{}
}

// vetPeerPort keeps a second member from a port that is shut. The first still votes there, over the connections that it opens itself.
func (in *interpreter) vetPeerPort(to etcd.Spec) Verdict {
	_, port := etcd.SplitURL(to.PeerURL)
	_, now := etcd.SplitURL(in.Spec.PeerURL)
	q, _ := in.Quorum()
	for _, voter := range q.Voters() {
		_, theirs := etcd.SplitURL(voter.PeerURL)
		if now != port && theirs == port && voter.Answers && voter.ID != in.MemberID() && in.ask(Need{Reading: ReadPeerPort, Of: voter.PeerURL}) != nil {
			return in.unlessPausing(Verdict{Waiting, fmt.Sprintf("%s has moved to %s, and cannot be reached there", voter.Label(), voter.PeerURL),
				fmt.Sprintf("open port %d between the members, or put ports.peer back", port)})
		}
	}
	return Verdict{}
}

var mustVote = Verdict{Waiting, "the member must vote first", "run 'etcdboot status'"}

// checkMinor holds a change of minor version against the other members and the data.
func (in *interpreter) checkMinor(to etcd.Version) (downgrade bool, verdict Verdict) {
	if !in.Voting() {
		return false, mustVote
	}
	q, _ := in.Quorum()
	from, c := in.Choice.Etcd.Version, in.versionsOf(q)
	var err error
	if c.Version, err = in.clusterVersion(q); err != nil {
		return false, Verdict{State: Checking, Reason: err.Error()}
	}
	if verdict = c.Allows(from, to); verdict.Stops() || to.Minor < from.Minor {
		return c.NeedsDowngrade(to), in.unlessPausing(verdict)
	}
	check := Task{Kind: CheckAuth, Key: fmt.Sprint(in.Choice.key, from), ClusterID: q.ClusterID}
	if from.Minor == 5 && in.Config.Etcd.Flags["v2-deprecation"] != "write-only-skip-check" {
		check.Kind = CheckV2
	} else if from.Minor != 4 {
		return false, Verdict{}
	}
	fit, known := in.poll(check)
	return false, cmp.Or(judged(Result{}, known, "checking the data"), Unfit(fit.Err))
}

// versionsOf is what the view shows of each member's version.
func (v *View) versionsOf(q Quorum) (c Versions) {
	for _, listed := range q.Members {
		probe, _ := v.Probe(listed.ID)
		member := MemberVersion{Name: listed.Label(), Version: probe.Version, Storage: probe.Storage, Wants: v.Messages[listed.Name].Turn.Wants}
		if listed.ID == v.MemberID() {
			member.Wants = v.Upgrade.wants
		}
		c.Members, c.DowngradeTo = append(c.Members, member), later(c.DowngradeTo, probe.DowngradeTo)
	}
	return c
}

// stale says how the running etcd differs from what a start would run now, or "".
func (in *interpreter) stale() string {
	c := in.Choice
	if !in.Self.Running || !c.Etcd.Exists() {
		return ""
	}
	if me, ok := in.Probe(in.MemberID()); ok && !c.Etcd.Reports(me.Version) {
		return fmt.Sprintf("etcd %s runs where %s should", me.Version, c.Etcd.Version)
	}
	switch started := c.State.Started; {
	case !in.hasStarted():
	case !started.Etcd.Same(c.Etcd), !sameSettings(started.Spec, in.Spec):
		return "its settings have changed"
	case started.Trust != c.trust && c.trust != "":
		return "the trusted CAs have changed"
	}
	if in.read(ReadRendered) == nil && in.seen.Tampered != "" {
		return in.seen.Tampered + " is not what this agent writes"
	}
	return ""
}

// sameSettings compares two specs as they are stored, without their programs.
func sameSettings(a, b etcd.Spec) bool {
	a.Program, a.Proof = b.Program, b.Proof
	return reflect.DeepEqual(a, b)
}

// howItDiffers is the reason for a restart from one spec to another, or "".
func howItDiffers(from, to etcd.Spec) string {
	switch {
	case sameSettings(from, to):
		return ""
	case from.PeerURL != to.PeerURL:
		return "its peer URL changes to " + to.PeerURL
	case from.ClientURL != to.ClientURL:
		return "its client URL changes to " + to.ClientURL
	}
	return "its settings have changed"
}

func listenURLs(s etcd.Spec) []string {
	urls := slices.Concat(s.ListenPeerURLs, s.ListenClientURLs, s.ListenMetricsURLs, s.ListenHTTPURLs)
	if s.MetricsURL != "" {
		urls = append(urls, s.MetricsURL)
	}
	return urls
}

func listensOn(s etcd.Spec, port uint16) bool {
	return slices.ContainsFunc(listenURLs(s), func(listen string) bool {
		_, own := etcd.SplitURL(listen)
		return own == port
	})
}
