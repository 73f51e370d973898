package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

func TestListenersAndVariablesAreProvedAndThenRolledOut(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	takePort(4000, c.Nodes...)
	untouched := expectUntouched(t, c.Nodes...)
	for settings, mention := range map[string]string{
		`listen: {metrics: ["http://{address}:4000"]}`: "address already in use",
		`etcd: {env: {GOMEMLIMIT: 2GB}}`:               "malformed GOMEMLIMIT",
	} {
		setCluster(c, settings)
		for _, n := range c.Nodes {
			n.WaitLog(mention)
			expectChange(t, c, n, decide.Refused, true, mention)
		}
	}
	untouched()

	setCluster(c, `listen: {metrics: ["http://{address}:4002"]}, etcd: {env: {GOMEMLIMIT: 2GiB}}`)
	for _, n := range c.Nodes {
		waitFlag(c, "--listen-metrics-urls=http://"+n.Address+":4002", n)
	}
	waitKept(c)
	expectHealed(t, c, before)
	expectRestarts(t, c, 3)
	if environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", c.Nodes[0].EtcdPIDs()[0])); !strings.Contains(string(environment), "GOMEMLIMIT=2GiB") {
		t.Errorf("etcd's environment is %q (%v)", environment, err)
	}
}
