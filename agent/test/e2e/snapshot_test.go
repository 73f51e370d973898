package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

type snapshotEntry struct {
	Name, Reason, Damage string
	Revision             int64
}

func snapshotEntries(t *testing.T, n *lab.Node) []snapshotEntry {
	t.Helper()
	var output struct{ Snapshots []snapshotEntry }
	if err := json.Unmarshal([]byte(n.MustRun("snapshot", "list", "--json")), &output); err != nil {
		t.Fatal(err)
	}
	return output.Snapshots
}

func TestSnapshotCommands(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	for command, code := range map[string]int{"save": 2, "list": 0, "verify": 1} {
		expectExit(t, a.Run("snapshot", command), code, "set backup.store")
	}
	c.Layer("20-backup", `clusters: [{name: main, backup: {store: "file:///backup", every: 24h, keep: {last: 2, hourly: 0, daily: 0, weekly: 0}}}]`)
	expectExit(t, a.Run("snapshot", "list", "--json"), 0, `"snapshots": []`)
	expectExit(t, a.Run("snapshot", "verify"), 1, "holds no snapshot")
	expectExit(t, a.Run("snapshot", "save"), 1, "no etcd of cluster main answers")
	c.Start()
	a.WaitLog("saved a snapshot")
	c.WriteKeys(20)

	// A save that is killed at any point leaves only good snapshots listed.
	for effect, code := 1, -1; code != 0; effect++ {
		a.Env = []string{fmt.Sprint(crashpoint.Variable, "=", effect)}
		code = a.Run("snapshot", "save").Code
		if a.Env = nil; code > 0 || code == 0 && effect < 4 {
			t.Fatalf("save exited %d at crash point %d", code, effect)
		}
		a.MustRun("snapshot", "verify")
	}
	revision := a.Revision()
	name := strings.TrimSpace(a.MustRun("snapshot", "save"))
	if all := snapshotEntries(t, a); len(all) != 2 || all[0].Name != name || all[0].Revision < revision || all[0].Reason != "manual" {
		t.Fatalf("saved %s at revision %d, listed %+v", name, revision, all)
	}
	expectExit(t, a.Run("snapshot", "list"), 0, "REVISION", name)
	expectExit(t, a.Exec(exec.Command(need.Program(t, "script"), "-qec", need.Agent(t)+" --root $ROOT snapshot save", os.DevNull)), 0, "saving a snapshot of main", "% |", "%")

	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	c.Layer("30-age", fmt.Sprintf("clusters: [{name: main, backup: {ageRecipients: [%s], ageIdentity: /backup.key}}]", identity.Recipient()))
	// The agent saves one for the new key. Stopped before it has pruned, it would leave three.
	c.Eventually("the agent has saved a snapshot", func() error {
		if all := snapshotEntries(t, a); all[0].Reason != "schedule" {
			return fmt.Errorf("the store holds %+v", all)
		}
		return nil
	})
	sealed := strings.TrimSpace(a.MustRun("snapshot", "save"))
	a.Stop()
	expectExit(t, a.Run("snapshot", "verify", sealed), 0, "not opened")
	a.WriteFile("/backup.key", identity.String())
	expectExit(t, a.Run("snapshot", "verify", sealed), 0, "ok "+sealed+": revision")

	file := filepath.Join("/backup/main/snapshots", sealed+".db.zst.age")
	a.WriteFile(file, a.ReadFile(file)[:100])
	expectExit(t, a.Run("snapshot", "verify"), 1, "FAILED snapshot "+sealed, "1 of 2 snapshots failed")
	expectExit(t, a.Run("snapshot", "list"), 0, "DAMAGED")
	expectExit(t, a.Run("snapshot", "verify", a.Path(file)), 1, "damaged")
	expectExit(t, a.Run("snapshot", "verify", "nonesuch"), 1, "neither a file nor a snapshot")
}
