package e2e

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// Opening a pipe that nobody writes to hangs, as a file on a dead disk does.
func TestAHungLastGoodFileHoldsUpNoEdit(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	file := a.Path("/var/lib/etcdboot/last-good.json")
	must(t, errors.Join(syscall.Mkfifo(file+".pipe", 0o600), os.Rename(file+".pipe", file)))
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
	file := a.Path("/var/lib/etcdboot/last-good.json")
	must(t, errors.Join(syscall.Mkfifo(file+".pipe", 0o600), os.Rename(file+".pipe", file)))
	defer func() { must(t, os.Remove(file)) }()
	c.Layer("20-backup", `clusters: [{name: main, backup: {store: "file:///store"}}]`)
	c.Eventually("the member writes to the store", func() error {
		_, err := os.Stat(a.Path("store", "main"))
		return err
	})

	a.Stop()
	a.WaitLog("ending without")
}
