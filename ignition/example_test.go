package ignition_test

import (
	"fmt"
	"log"

	"github.com/etcdboot/etcdboot/ignition"
)

func ExampleNode_Ignition() {
	node := ignition.Node{NoRebootLock: true, Files: []ignition.File{
		{Path: "/etc/etcdboot/config.d/platform.yaml", Data: []byte("platform: aws\n"), Mode: 0o644},
	}}
	config, err := node.Ignition(ignition.DefaultSpec)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", config)
	// Output:
	// {"ignition":{"config":{"replace":{"verification":{}}},"proxy":{},"security":{"tls":{}},"timeouts":{},"version":"3.3.0"},"kernelArguments":{},"passwd":{},"storage":{"files":[{"group":{},"overwrite":true,"path":"/etc/etcdboot/config.d/platform.yaml","user":{},"contents":{"source":"data:;base64,cGxhdGZvcm06IGF3cwo=","verification":{}},"mode":420}]},"systemd":{"units":[{"enabled":true,"name":"etcdboot.service"}]}}
}

func ExampleNode_CloudConfig() {
	node := ignition.Node{Files: []ignition.File{
		{Path: "/etc/etcdboot/config.d/platform.yaml", Data: []byte("platform: aws\n"), Mode: 0o644},
	}}
	config, err := node.CloudConfig()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", config)
	// Output:
	// #cloud-config
	// merge_how: list(append)+dict(no_replace,recurse_list)+str()
	// write_files:
	//   - path: /etc/etcdboot/config.d/platform.yaml
	//     permissions: "0644"
	//     content: |
	//       platform: aws
	// runcmd:
	//   - - systemctl
	//     - enable
	//     - --now
	//     - --no-block
	//     - etcdboot.service
}
