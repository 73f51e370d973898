package e2e

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// hangLastGood puts a pipe in the file's place. Opening one that nobody writes to hangs, as a file on a dead disk does.
func hangLastGood(t *testing.T, c *lab.Cluster, n *lab.Node) (file string) {
	t.Helper()
	file = n.Path("/var/lib/etcdboot/last-good.json")
	// The member does not wait for the first write, which would replace the pipe.
	c.Eventually("the last good configuration is kept", func() error {
		_, err := os.Stat(file)
		return err
	})
	must(t, errors.Join(syscall.Mkfifo(file+".pipe", 0o600), os.Rename(file+".pipe", file)))
	return file
}

func TestAHungLastGoodFileHoldsUpNoEdit(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	file := hangLastGood(t, c, a)
	defer func() {
		pipe, err := os.OpenFile(file, os.O_RDWR, 0)
		must(t, errors.Join(err, os.Remove(file), pipe.Close()))
	}()

	for _, store := range []string{"first", "second"} {
		c.Layer("20-backup", `clusters: [{name: main, backup: {store: "file:///`+store+`"}}]`)
		c.Eventually("the member writes to the store "+store, func() error {
			_, err := os.Stat(a.Path(store, "main"))
			return err
		})
	}
}

func TestAHungLastGoodFileKeepsNoAgentFromEnding(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	file := hangLastGood(t, c, a)
	defer func() { must(t, os.Remove(file)) }()
	c.Layer("20-backup", `clusters: [{name: main, backup: {store: "file:///store"}}]`)
	c.Eventually("the member writes to the store", func() error {
		_, err := os.Stat(a.Path("store", "main"))
		return err
	})

	a.Stop()
	a.WaitLog("ending without")
}
