package pki

import (
	"encoding/base64"
	"os/exec"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// openssl runs a script in /ca, in which `sign NAME ISSUER DAYS` makes an intermediate CA.
func (n *node) openssl(script string) {
	n.t.Helper()
	need.Program(n.t, "openssl")
	cmd := exec.Command("sh", "-ec", `
		request() { openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $1.key -subj /CN=$1 -out $1.csr; }
		sign() {
			echo basicConstraints=critical,CA:TRUE >extensions
			request $1; openssl x509 -req -in $1.csr -CA $2.crt -CAkey $2.key -days $3 -extfile extensions -out $1.crt
		}
		root() {
			echo basicConstraints=critical,CA:TRUE >extensions
			request $1; openssl x509 -req -in $1.csr -signkey $1.key -days 3000 -extfile extensions -out $1.crt
		}
		`+script)
	cmd.Dir = n.root.Path("/ca")
	if output, err := cmd.CombinedOutput(); err != nil {
		n.t.Fatalf("%v: %s", err, output)
	}
}

func TestAVersion1RootIsACA(t *testing.T) {
	n := newNode(t)
	// From 3.2 on, openssl makes version 1 only on request.
	n.openssl(`if openssl req -help 2>&1 | grep -q x509v1; then
			openssl req -new -x509v1 -key ca.key -subj /CN=old -days 1000 -config /dev/null -out ca.crt
		else
			request ca; openssl x509 -req -in ca.csr -signkey ca.key -days 1000 -out ca.crt
		fi`)
	if version := n.cert("/ca/ca.crt").Version; version != 1 {
		t.Fatalf("openssl made a root of version %d", version)
	}
	n.ensure(n.manager(), memberA, true)
	_, err := handshake(t, peerTLS(t, n.manager()), peerTLS(t, n.manager()), "a.example.com")
	must(t, err)
	_, err = n.manager().Issue(t.Context(), Request{Name: "ca", Cert: n.root.Path("/ca/ca.crt"), Key: n.root.Path("/ca/ca.key")})
	wantError(t, err, "is a CA, which is never overwritten")
}

func TestAClientThatTrustsOnlyTheRootAcceptsWhatAnIntermediateSigned(t *testing.T) {
	for name, test := range map[string]struct {
		script, chain string
	}{
		"alone":           {"sign ca root 1000", "a ca"},
		"after its root":  {"sign ca root 1000; cat root.crt ca.crt >all; mv all ca.crt", "a ca"},
		"below another":   {"sign upper root 2000; sign ca upper 1000; cat root.crt upper.crt >>ca.crt", "a ca upper"},
		"the root itself": {"cp root.crt ca.crt; cp root.key ca.key", "a"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.openssl("root root; " + test.script)
			check := func() {
				t.Helper()
				shown, err := readBundle(n.root.Path("/leaves/server.crt"))
				must(t, err)
				var names []string
				for _, cert := range shown {
					names = append(names, cert.Subject.CommonName)
				}
				if got := strings.Join(names, " "); got != test.chain {
					t.Errorf("the chain is %q, want %q", got, test.chain)
				}
				// In both directions: the other end may be a member that another tool still runs.
				outsider := peerTLS(t, n.manager())
				outsider.RootCAs = bundle{n.cert("/ca/root.crt")}.pool()
				outsider.ClientCAs = outsider.RootCAs
				_, err = handshake(t, outsider, outsider.Clone(), "a.example.com")
				must(t, err)
			}
			n.ensure(n.manager(), memberA, true)
			check()

			t.Log("certificates without a chain, as the last release wrote them, get one and keep their keys")
			key := n.read("/leaves/server.key")
			for _, file := range []string{"/leaves/server.crt", "/leaves/peer.crt", "/leaves/client.crt"} {
				n.write(file, string(encodeCertificate(n.cert(file).Raw)))
			}
			member := memberA
			member.InCluster = true
			n.ensure(n.manager(), member, test.chain != "a")
			check()
			n.ensure(n.manager(), member, false)
			if n.read("/leaves/server.key") != key {
				t.Error("the key was replaced")
			}
		})
	}
}

func TestAnIntermediateIsNotMistakenForItsRoot(t *testing.T) {
	n := newNode(t)
	n.openssl("root root; sign ca root 1000; sign next root 2000; cp ca.crt first.crt; cat root.crt >>ca.crt")
	member := memberA
	member.InCluster = true
	m := n.manager()
	n.ensure(m, member, true)
	must(t, m.Served("/"))
	if _, end, err := m.Expiry(); err != nil || !end.Equal(n.cert("/ca/first.crt").NotAfter) {
		t.Errorf("the CA is said to end at %s, %v", end, err)
	}

	t.Log("a member may trust only the first intermediate, so the next one waits for its word")
	n.openssl("cat next.crt >>ca.crt; cp next.key ca.key")
	for range 2 {
		_, err := m.Ensure(t.Context(), member)
		must(t, err)
	}
	if issuer := n.cert("/leaves/peer.crt").Issuer.CommonName; issuer != "ca" || !m.Asks() {
		t.Errorf("the peer certificate is of %q, and the members are asked: %v", issuer, m.Asks())
	}
}

func TestAFileThatIsNotQuitePEMIsToldWhatItMustLookLike(t *testing.T) {
	for file, want := range map[string]string{"/ca/ca.crt": "-----BEGIN CERTIFICATE-----", "/ca/ca.key": "-----BEGIN PRIVATE KEY-----"} {
		for form, convert := range map[string]func(string) string{
			"DER":          func(text string) string { return string(pemBlocks([]byte(text))[0].Bytes) },
			"base64":       func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) },
			"indented":     func(text string) string { return "  " + strings.ReplaceAll(text, "\n", "\n  ") },
			"one line":     func(text string) string { return strings.ReplaceAll(text, "\n", " ") },
			"run together": func(text string) string { return strings.TrimSpace(text) + text },
		} {
			t.Run(file+" "+form, func(t *testing.T) {
				n := newNode(t)
				n.write(file, convert(n.read(file)))
				_, err := n.manager().Ensure(t.Context(), memberA)
				wantError(t, err, file, want, "lines of their own", "not indented", "DER", "base64")
			})
		}
	}
}
