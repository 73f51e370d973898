package providertest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/provider/claim"
	"github.com/etcdboot/etcdboot/agent/internal/provider/cloudfake"
)

// withEachDamage gives a test what makes a host path unreadable. A directory in its place cannot be written either.
func withEachDamage(t *testing.T, test func(s *site, damage func(h *Host, hostPath string))) {
	for name, damage := range map[string]func(string) error{
		"later":      func(file string) error { return os.WriteFile(file, []byte(`{"format": 99}`), 0o644) },
		"torn":       func(file string) error { return os.WriteFile(file, []byte(`{"form`), 0o644) },
		"read fails": func(file string) error { return os.Mkdir(file, 0o755) },
	} {
		t.Run(name, func(t *testing.T) {
			onEveryCloud(t, cloudfake.Options{}, "a b", func(s *site) {
				test(s, func(h *Host, hostPath string) {
					file := h.Root.Path(hostPath)
					if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.RemoveAll(file), damage(file)); err != nil {
						s.Fatal(err)
					}
				})
			})
		})
	}
}

func TestARecordThatCannotBeReadBeginsNoClaim(t *testing.T) {
	withEachDamage(t, func(s *site, damage func(*Host, string)) {
		h := s.launch(cloudfake.Machine{})
		files := []string{claim.IntentPath, claim.HeldPath(h.Identity.Platform)}
		for _, file := range files {
			damage(h, file)
			h.WaitsFor(s.cfg, file, "claims no member", "delete")
			s.expectNoAttach()
			if err := os.Remove(h.Root.Path(file)); err != nil {
				s.Fatal(err)
			}
		}
		s.expectWhole(h, h.Prepare(s.cfg))
	})
}

func TestAMemberThatIsHeldOutlivesItsRecords(t *testing.T) {
	withEachDamage(t, func(s *site, damage func(*Host, string)) {
		h := s.launch(cloudfake.Machine{})
		member, held := h.Prepare(s.cfg).Members["main"], claim.HeldPath(h.Identity.Platform)
		expect := func(when string) {
			s.Helper()
			if p, err := h.Try(s.cfg); err != nil || p.Members["main"] != member {
				s.Errorf("%s it is %v, %v; want %s", when, p.Members, err, member)
			}
		}
		damage(h, claim.IntentPath)
		damage(h, held)
		mend := s.cloud.Break(cloudfake.Fault{})
		expect("with the cloud down,")

		h.Restart()
		if _, err := h.Claim.Cached(s.cfg); !strings.Contains(fmt.Sprint(err), held) {
			s.Errorf("a command would say %v", err)
		}
		h.WaitsFor(s.cfg, held, "no answer")
		mend()
		h.Prepare(s.cfg)
		s.cloud.Break(cloudfake.Fault{})
		expect("once the cloud has answered,")
	})
}
