package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

func TestEtcdsOwnAuthenticationWorksOnceTheAgentHasTheRootRole(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true, Config: `clusters: [{name: main, backup: {store: "file:///backup", every: 24h}}]`})
	enableAuthentication(c, "etcdboot")
	b := c.Node("b")
	b.Wipe()
	b.Start()
	expectHealed(t, c, before, b)
	b.MustRun("snapshot", "save")
}

func enableAuthentication(c *lab.Cluster, admins ...string) {
	client := c.Client()
	// etcd takes a certificate's common name as the user; the test's own is "lab".
	for _, user := range append(admins, "root", "lab") {
		c.Try(user+" has the root role", func(ctx context.Context) error {
			_, err := client.UserAddWithOptions(ctx, user, "", &clientv3.UserAddOptions{NoPassword: true})
			if err == nil || errors.Is(err, rpctypes.ErrUserAlreadyExist) {
				_, err = client.UserGrantRole(ctx, user, "root")
			}
			return err
		})
	}
	c.Try("authentication is enabled", func(ctx context.Context) error {
		_, _ = client.AuthEnable(ctx)
		status, err := client.AuthStatus(ctx)
		if err == nil && !status.Enabled {
			err = fmt.Errorf("it is off at revision %d", status.AuthRevision)
		}
		return err
	})
}
