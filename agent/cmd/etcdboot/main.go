// Command etcdboot turns a machine into a correct member of its etcd cluster, and keeps it one.
package main

import (
	"os"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/process"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/staticpod"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/systemd"

	"go.etcd.io/etcd/server/v3/etcdmain"

	"github.com/etcdboot/etcdboot/agent/internal/cli"
)

func main() {
	// etcd's flags must reach it untouched by the agent's own.
	if len(os.Args) > 1 && os.Args[1] == "etcd" {
		os.Args = os.Args[1:]
		etcdmain.Main(os.Args)
		return
	}
	os.Exit(cli.Main(os.Args[1:], runtime.List{config.RuntimeSystemd: systemd.New, config.RuntimeStaticPod: staticpod.New, config.RuntimeProcess: process.New}))
}
