package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store/storetest"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

func TestSnapshotsInOtherCloudsStores(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) config.Backup{"gs": storetest.FakeGCSServer, "azureblob": storetest.Azurite, "swift": storetest.Swift} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := lab.New(t, lab.Options{Members: 1, Loopback: true, Env: []string{"AZURE_STORAGE_KEY=" + storetest.AzureKey}})
			a, store := c.Node("a"), start(t)
			use := func(url string) {
				c.Layer("20-backup", fmt.Sprintf("platform: none\nclusters: [{name: main, backup: {store: %q, endpoint: %q, every: 24h}}]", url, store.Endpoint))
			}
			use(strings.Replace(store.Store, "/backups/", "/nonesuch/", 1))
			expectExit(t, a.Run("snapshot", "list"), 1, "or correct backup.store")
			use(store.Store)
			c.Start()
			a.WaitLog("saved a snapshot")
			c.WriteKeys(20)
			revision := a.Revision()
			saved := strings.TrimSpace(a.MustRun("snapshot", "save"))
			if all := snapshotEntries(t, a); len(all) < 2 || all[0].Name != saved || all[0].Revision < revision {
				t.Fatalf("saved %s at revision %d, listed %+v", saved, revision, all)
			}
			expectExit(t, a.Run("snapshot", "verify"), 0, "ok "+saved+": revision")
		})
	}
}
