package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"filippo.io/age"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestARecoveryFromFilesAsPeopleKeepThem(t *testing.T) {
	t.Parallel()
	need.Program(t, "zstd")
	c, before := upWithKeys(t, lab.Options{Members: 1, Volumes: true})
	a, dir := c.Node("a"), t.TempDir()
	tgz, sealed, later := filepath.Join(dir, "member.tgz"), filepath.Join(dir, "old.db.zst.age"), filepath.Join(dir, "later.gz")

	key, err := age.GenerateX25519Identity()
	must(t, err)
	f, err := os.Create(sealed)
	must(t, err)
	w, err := age.Encrypt(f, key.Recipient())
	must(t, err)
	compress := exec.Command("zstd", "-c", plainSnapshot(t, c))
	compress.Stdout = w
	must(t, compress.Run())
	must(t, w.Close())
	must(t, f.Close())
	a.Stop()
	a.Shell(`tar czf "$1" -C "$ROOT$2" member`, tgz, c.DataDir())
	a.Start()
	c.WaitHealthy()
	putAfterSnapshot(c)
	a.Shell(`gzip -c "$1" > "$2"`, plainSnapshot(t, c), later)

	expectExit(t, a.Run("snapshot", "verify", tgz), 0, `entry "member/snap/db"; a bare database`, "WAL")
	expectExit(t, a.Run("snapshot", "verify", need.Agent(t)), 1, "not a snapshot")
	expectExit(t, a.Run("recover", "--yes", "--snapshot", sealed), 1, "set backup.ageIdentity", "age --decrypt")

	// The file is replaced while the question is open.
	const swap = `cd "$1"; cp member.tgz shown; : > out
		{ until grep -q "Type yes" out; do sleep 0.1; done; cp later.gz shown; echo yes; } | "$2" --root "$ROOT" recover --snapshot shown > out 2>&1
		code=$?; cat out; exit $code`
	expectExit(t, a.Exec(exec.Command("timeout", "60", "sh", "-c", swap, "sh", dir, need.Agent(t))), 1, "Warning:  this is a bare database", "the file has changed")
	expectHealed(t, c, before)

	a.MustRun("recover", "--yes", "--snapshot", tgz)
	expectRestored(t, c, before)

	before = c.WaitHealthy()
	putAfterSnapshot(c)
	a.WriteFile("/backup.key", key.String())
	c.Layer("30-age", fmt.Sprintf("clusters: [{name: main, backup: {store: 'file:///backup', ageRecipients: [%s], ageIdentity: /backup.key}}]", key.Recipient()))
	c.Eventually("the agent has the new configuration", func() error { return a.TryShell(`ls "$ROOT"/backup/main/snapshots/*.json`) })
	expectExit(t, a.Run("snapshot", "verify", sealed), 0, "ok old.db.zst.age: revision")
	a.MustRun("recover", "--yes", "--snapshot", sealed)
	expectRestored(t, c, before)
}
