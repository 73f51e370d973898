// Command helper is every program that kopslab puts on a machine or into an image. Its name says which.
package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/etcdboot/etcdboot/agent/test/lab/kopslab/host"
	"github.com/etcdboot/etcdboot/agent/test/lab/kopslab/imitation"
)

var programs = map[string]func(arguments []string) error{
	"init":          host.Init,
	"kubelet":       host.Kubelet,
	"shim":          host.Shim,
	"enter":         host.Enter,
	"exec":          host.Exec,
	"etcd-manager":  imitation.Manager,
	"go-runner":     imitation.GoRunner,
	"kops-utils-cp": imitation.Copy,
}

// No other goroutine may take the main thread into another namespace.
func init() { runtime.LockOSThread() }

func main() {
	argv := os.Args
	if programs[filepath.Base(argv[0])] == nil && len(argv) > 1 {
		argv = argv[1:]
	}
	name := filepath.Base(argv[0])
	if programs[name] == nil {
		fmt.Fprintf(os.Stderr, "the lab has no program %q\n", name)
		os.Exit(2)
	}
	if err := programs[name](argv[1:]); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}
