package hostsfile

import (
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

var records = map[string]netip.Addr{"b.test": netip.MustParseAddr("fd00::2"), "a.test": netip.MustParseAddr("10.0.0.1")}

const block = begin + "\n10.0.0.1\ta.test\nfd00::2\tb.test\n" + end + "\n"

func rootWith(t *testing.T, text string) hostfs.Root {
	t.Helper()
	root := hostfs.Root(t.TempDir())
	if _, err := hostfs.WriteFile(root.Path(Path), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestUpdateChangesOnlyWhatIsOursAndKeepsTheInode(t *testing.T) {
	guarded := func(owner, lines string) string {
		return beginPrefix + owner + " - do not edit\n" + lines + endPrefix + owner + "\n"
	}
	stale := guarded("etcdboot", strings.Repeat("10.9.9.9\tgone.test\n", 20))
	for name, c := range map[string]struct{ old, want string }{
		"empty":            {"", block},
		"no last newline":  {"127.0.0.1  localhost # me", "127.0.0.1  localhost # me\n" + block},
		"stays in place":   {"# one\n" + stale + "\n# two\n", "# one\n" + block + "\n# two\n"},
		"duplicate blocks": {stale + "# one\n" + stale, block + "# one\n"},
		"end guard lost":   {begin + "\n10.9.9.9 a.test\n10.1.1.1 theirs\n", block + "10.1.1.1 theirs\n"},
		"etcd-manager's": {
			guarded("etcd-manager[etcd]", "10.9.9.9\ta.test\n10.9.9.8\tb.test other.test\n") + guarded("kops", "10.9.9.7 a.test\n"),
			guarded("etcd-manager[etcd]", "10.9.9.8\tother.test\n") + guarded("kops", "10.9.9.7 a.test\n") + block,
		},
	} {
		root := rootWith(t, c.old)
		// A second link stands for a container's bind mount.
		if err := os.Link(root.Path(Path), root.Path("/mounted")); err != nil {
			t.Fatal(err)
		}
		for _, wantChanged := range []bool{true, false} {
			changed, err := Update(root, records)
			if got, _ := os.ReadFile(root.Path("/mounted")); err != nil || changed != wantChanged || string(got) != c.want {
				t.Errorf("%s: changed %t, error %v, text\n%s\nwant changed %t and\n%s", name, changed, err, got, wantChanged, c.want)
			}
		}
	}
}

func TestUpdateCreatesAMissingFile(t *testing.T) {
	root := hostfs.Root(t.TempDir())
	_, err := Update(root, records)
	if got, _ := os.ReadFile(root.Path(Path)); err != nil || string(got) != block {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestUpdateRefusesWhatIsNotOneNameAndOneAddress(t *testing.T) {
	root, good := rootWith(t, "# mine\n"), records["a.test"]
	for name, address := range map[string]netip.Addr{
		"a\n10.9.9.9 b": good, "a b": good, "a#": good, "a\n": good, "": good, "10.0.0.1": good,
		"unset": {}, "zoned": records["b.test"].WithZone("x\n10.9.9.9 b"),
	} {
		_, err := Update(root, map[string]netip.Addr{name: address})
		if got, _ := os.ReadFile(root.Path(Path)); err == nil || string(got) != "# mine\n" {
			t.Errorf("%q: error %v, text %q", name, err, got)
		}
	}
}
