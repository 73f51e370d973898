package adopt

import (
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/admin/adopt/adopttest"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostsfile"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// adoptEtcdadm leaves a host that is adopted, and on which nothing runs.
func adoptEtcdadm(t *testing.T) (*host, Options) {
	h := newHost(t)
	h.start(h.Etcdadm())()
	o := h.options(Etcdadm)
	o.DryRun, o.Binary = false, "/etcd"
	h.must(exec.Command("cp", need.Etcd(t, version), h.Root.Path(o.Binary)).Run())
	_, err := Run(t.Context(), o)
	h.must(err)
	return h, o
}

func TestARevertTakesTheAgentsNamesOutOfTheHostsFile(t *testing.T) {
	h, o := adoptEtcdadm(t)
	const own = "127.0.0.1 localhost\n"
	h.Write(hostsfile.Path, own)
	_, err := hostsfile.Update(h.Root, map[string]netip.Addr{"etcd-b.internal": netip.MustParseAddr("192.0.2.12")})
	h.must(err)
	_, err = Revert(t.Context(), o)
	h.must(err)
	text, err := os.ReadFile(h.Root.Path(hostsfile.Path))
	h.must(err)
	wantEqual(t, string(text), own)
}

func TestARevertNeedsOldCertificatesThatStillWork(t *testing.T) {
	h, o := adoptEtcdadm(t)
	for _, file := range []string{"/etc/etcd/pki/server.crt", "/etc/etcd/pki/peer.crt"} {
		good, err := os.ReadFile(h.Root.Path(file))
		h.must(err)
		for want, text := range map[string]string{
			"expired on":     h.CA.Resign(t, string(good), time.Now().Add(-time.Hour)),
			"no longer trus": adopttest.NewCA(t).Resign(t, string(good), time.Now().Add(time.Hour)),
			"cannot be read": "",
		} {
			h.Write(file, text)
			if _, err := Revert(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), file) || !exists(h.Root, guardPath("etcd.service")) {
				t.Fatalf("%s: error = %v, want one that mentions %q", file, err, want)
			}
		}
		h.Write(file, string(good))
	}
	_, err := Revert(t.Context(), o)
	h.must(err)
}
