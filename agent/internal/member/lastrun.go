package member

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// stayPut puts an intact member where its etcd last ran, in place of where the configuration wants it.
func (p *programs) stayPut(ctx context.Context, m *Member, v *View) {
	f := &v.Facts
	if f.External || f.Self.Disk == decide.Unavailable {
		return
	}
	p.load(m, v)
	v.choice.wantedIsLocal = f.AddressIsLocal
	if f.Self.Disk != decide.Intact || p.rec.Started.Member != v.memberID() {
		return
	}
	last := p.rec.Started.Spec
	address, here := hostOf(last.PeerURL), locality{f.AddressIsLocal, v.own}
	if address != v.Address {
		here = m.lookUp(ctx, address)
	}
	stays := here.answer
	for _, listen := range last.ListenPeerURLs {
		// A name may have come to lead to another of this machine's addresses than the one that etcd binds.
		if ip, err := netip.ParseAddr(hostOf(listen)); err == nil && !isFixed(address) && stays == decide.Yes && !ip.IsUnspecified() && !slices.Contains(here.own, ip) {
			stays = decide.No
		}
	}
	if decide.HasMoved(stays, f.AddressIsLocal) {
		return
	}
	v.choice.last, v.Address, v.own = &last, address, here.own
	f.AddressIsLocal, f.FixedAddress, f.Self.PeerURL = here.answer, isFixed(address), last.PeerURL
}

// asLastStarted is the last spec, but for what says where things are now.
func (m *Member) asLastStarted(last, wanted etcd.Spec) etcd.Spec {
	last.Cluster, last.Name, last.DataDir, last.Proof = wanted.Cluster, wanted.Name, wanted.DataDir, wanted.Proof
	gone := func(file string) bool {
		_, err := os.Stat(m.root.Path(file))
		return errors.Is(err, fs.ErrNotExist)
	}
	c, p := last.ClientTLS, last.PeerTLS
	if (c != wanted.ClientTLS || p != wanted.PeerTLS) && slices.ContainsFunc([]string{c.CA, c.Cert, c.Key, p.CA, p.Cert, p.Key}, gone) {
		last.ClientTLS, last.PeerTLS = wanted.ClientTLS, wanted.PeerTLS
	}
	return last
}

// sameSettings compares two specs as they are stored, without their programs.
func sameSettings(a, b etcd.Spec) bool {
	a.Program, b.Program = etcd.Program{}, etcd.Program{}
	x, _ := json.Marshal(a)
	y, _ := json.Marshal(b)
	return bytes.Equal(x, y)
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
	urls := slices.Concat(s.ListenPeerURLs, s.ListenClientURLs)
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

// largestDatabase is the largest that is known, since the members hold the same data.
func (v View) largestDatabase() (size int64) {
	for _, probe := range v.Probes {
		size = max(size, probe.Size)
	}
	return size
}

// vet finds what a trial run on scratch data and spare ports cannot.
func (m *Member) vet(ctx context.Context, v *View, to etcd.Spec) decide.Verdict {
	const stays = "; the member stays as it is meanwhile"
	if address := hostOf(to.PeerURL); address != v.Address && v.choice.wantedIsLocal != decide.Yes {
		return decide.Verdict{
			State: decide.Refused, Reason: fmt.Sprintf("the configured address %s does not lead to this machine, and %s is in use", address, v.Address),
			Next: "check the member's address in 'members' against 'ip address' and DNS" + stays,
		}
	}
	for _, listen := range listenURLs(to) {
		host, port := etcd.SplitURL(listen)
		if listensOn(v.Spec, port) {
			continue
		}
		listener, err := net.Listen("tcp", hostPort(host, port))
		if err != nil {
			return decide.Verdict{State: decide.Refused, Reason: "etcd could not " + err.Error(), Next: "free the port, or correct 'ports' in the configuration" + stays}
		}
		_ = listener.Close()
	}
	if size, quota := v.largestDatabase(), decide.Quota(to.Program.Flags); !decide.QuotaFits(size, decide.Quota(v.choice.etcd.Flags), quota) {
		return decide.Verdict{
			State: decide.Refused, Reason: fmt.Sprintf("a quota of %s leaves the database of %s no room, and would stop the cluster's writes", text.Bytes(quota), text.Bytes(size)),
			Next: "raise quota-backend-bytes in etcd.flags, or compact and defragment first" + stays,
		}
	}
	if verdict := v.vetClientURL(to); verdict.Stops() {
		return verdict
	}
	return m.vetPeerPort(ctx, v, to)
}

func (v View) vetClientURL(to etcd.Spec) decide.Verdict {
	if !v.Voting() || to.ClientURL == v.Spec.ClientURL {
		return decide.Verdict{}
	}
	q, _ := v.Quorum()
	host, port := etcd.SplitURL(to.ClientURL)
	answersThere := func(p decide.Probe) bool {
		_, theirs := etcd.SplitURL("//" + p.Address)
		return host == v.Address && theirs == port && p.ClusterID == q.ClusterID && p.Answers()
	}
	if err := q.CanMove(slices.ContainsFunc(v.Probes, answersThere)); err != nil {
		return v.unlessPausing(decide.Verdict{
			State: decide.Waiting, Reason: err.Error(),
			Next: "if it has moved, open its new port to the members, or put the configuration back; else repair or replace it",
		})
	}
	return decide.Verdict{}
}

// vetPeerPort keeps a second member from a port that is shut. The first still votes there, over the connections that it opens itself.
func (m *Member) vetPeerPort(ctx context.Context, v *View, to etcd.Spec) decide.Verdict {
	_, port := etcd.SplitURL(to.PeerURL)
	if _, now := etcd.SplitURL(v.Spec.PeerURL); now == port {
		return decide.Verdict{}
	}
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	q, _ := v.Quorum()
	for _, voter := range q.Voters() {
		if _, theirs := etcd.SplitURL(voter.PeerURL); theirs != port || !voter.Answers || voter.ID == v.memberID() {
			continue
		}
		config, err := m.PKI.PeerTLS()
		if err == nil {
			_, err = m.Etcd.ClusterVersion(ctx, voter.PeerURL, config)
		}
		if err != nil {
			return v.unlessPausing(decide.Verdict{
				State: decide.Waiting, Reason: fmt.Sprintf("%s has moved to %s, and cannot be reached there", voter.Label(), voter.PeerURL),
				Next: fmt.Sprintf("open port %d between the members, or put ports.peer back", port),
			})
		}
	}
	return decide.Verdict{}
}
