// Command fetch fills the lab's cache ahead of the tests, and prints each program's path.
// An argument is a program's name, etcd-VERSION, or "released" for the last release of etcdboot.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func main() {
	status := 0
	for _, name := range os.Args[1:] {
		path, err := find(name)
		if err != nil {
			fmt.Fprintln(os.Stderr, "fetch:", err)
			status = 1
			continue
		}
		fmt.Println(path)
	}
	os.Exit(status)
}

func find(name string) (string, error) {
	if name == "released" {
		return need.FindReleased()
	}
	if version, ok := strings.CutPrefix(name, "etcd-"); ok {
		return need.FindEtcd(version)
	}
	return need.FindProgram(name)
}
