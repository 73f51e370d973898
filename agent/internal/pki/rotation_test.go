package pki

import (
	"os"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
)

// established returns a node whose member has voted with its certificates, a way to restart its agent, and its subject.
func established(t *testing.T) (n *node, restart func() *Manager, s Subject) {
	n, s = newNode(t), memberA
	s.InCluster = true
	restart = func() *Manager {
		m := ForCluster(n.root, config.Cluster{Name: "main", PKI: n.config}, nil)
		m.now = func() time.Time { return time.Now().Add(n.offset) }
		return m
	}
	m := restart()
	n.ensure(m, s, true)
	must(t, m.Served("/data"))
	return n, restart, s
}

func (n *node) takeCAOf(other *node) {
	n.write("/ca/ca.crt", other.read("/ca/ca.crt"))
	n.write("/ca/ca.key", other.read("/ca/ca.key"))
}

func TestAReplacedCAIsHeldBackWhileTheCertificatesWork(t *testing.T) {
	n, restart, s := established(t)
	trusted := n.read("/leaves/peer-ca.crt")
	n.takeCAOf(newNode(t))
	n.offset = 300 * day
	_, err := restart().Ensure(t.Context(), s)
	wantError(t, err, "no overlap", "append /leaves/client-ca.crt")
	if n.read("/leaves/peer-ca.crt") != trusted {
		t.Error("the trust changed")
	}
	n.offset = 400 * day
	n.ensure(restart(), s, true)
}

func TestDeletingTheCopiesTakesAnyCA(t *testing.T) {
	n, restart, s := established(t)
	n.takeCAOf(newNode(t))
	must(t, os.Remove(n.root.Path("/leaves/client-ca.crt")))
	must(t, os.Remove(n.root.Path("/leaves/peer-ca.crt")))
	n.ensure(restart(), s, true)
	must(t, n.cert("/leaves/peer.crt").CheckSignatureFrom(n.cert("/ca/ca.crt")))
}

func TestADroppedCAMayComeBackForAWeek(t *testing.T) {
	n, restart, s := established(t)
	old, fresh := newNode(t), newNode(t)
	old.takeCAOf(n)
	n.write("/ca/ca.crt", old.read("/ca/ca.crt")+fresh.read("/ca/ca.crt"))
	m := restart()
	n.ensure(m, s, true)
	n.takeCAOf(fresh)
	// It asks, reissues, asks again, and drops the old CA.
	for _, changed := range []bool{false, true, false, true} {
		n.ensure(m, s, changed)
		m.Survey(t.Context(), nil, nil)
	}
	if m.Asks() || n.read("/leaves/peer-ca.crt") != fresh.read("/ca/ca.crt") {
		t.Fatal("a lone member did not finish its rotation")
	}
	n.takeCAOf(old)
	n.offset = 8 * day
	_, err := restart().Ensure(t.Context(), s)
	wantError(t, err, "no overlap")
	n.offset = 6 * day
	n.ensure(restart(), s, true)
}

func TestTheSameCAWithWrongDatesIsHeldBack(t *testing.T) {
	n := newNode(t)
	key, err := readKey(n.root.Path("/ca/ca.key"))
	must(t, err)
	n.writeCA(key, -day, 3000*day)
	m := n.manager()
	n.ensure(m, memberA, true)
	n.writeCA(key, day, 3000*day)
	_, err = m.Ensure(t.Context(), memberA)
	wantError(t, err, "is not valid until")
	must(t, m.Usable())
	n.writeCA(key, -day, 4000*day)
	n.ensure(m, memberA, true)
}

func TestAPreIssuedPairThatWasReadInPlaceIsCopiedWhateverTheCA(t *testing.T) {
	n := newNode(t)
	_, err := n.manager().Issue(t.Context(), Request{Name: "a", Hosts: []string{"10.0.0.11"}, Cert: n.root.Path("/a.crt"), Key: n.root.Path("/a.key")})
	must(t, err)
	n.write("/leaves/client-ca.crt", n.read("/ca/ca.crt"))
	n.write("/leaves/peer-ca.crt", n.read("/ca/ca.crt"))
	n.config.CAKey, n.config.Server = "", config.KeyPair{Cert: "/a.crt", Key: "/a.key"}
	n.takeCAOf(newNode(t))
	m, s := n.manager(), memberA
	s.InCluster = true
	_, err = m.Ensure(t.Context(), s)
	wantError(t, err, "no overlap")
	must(t, m.Usable())
}
