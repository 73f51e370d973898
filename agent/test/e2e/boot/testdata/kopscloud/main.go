// Command kopscloud is the fake AWS of a one-machine kops cluster, inside that machine.
// Its two volumes are attached already, and have the IDs that are the serials of the machine's disks.
package main

import (
	"log"
	"net"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/provider/aws/awsfake"
)

// forever stands for a test that never ends.
type forever struct{ testing.TB }

func (forever) Helper()        {}
func (forever) Cleanup(func()) {}

func main() {
	addresses := []string{"127.0.0.1:8100", "127.0.0.1:8101"}
	cloud := awsfake.New(forever{}, awsfake.Options{Listen: func() net.Listener {
		listener, err := net.Listen("tcp", addresses[0])
		if err != nil {
			log.Fatal(err)
		}
		addresses = addresses[1:]
		return listener
	}})
	cloud.CreateBucket("state")
	var volumes []*awsfake.Device
	for _, key := range []string{"main", "events"} {
		volumes = append(volumes, cloud.Create(awsfake.Device{Tags: map[string]string{
			"k8s.io/etcd/" + key: "a/a", "k8s.io/role/control-plane": "1", "kubernetes.io/cluster/k8s.test": "owned",
		}}))
		cloud.PutObject("state", "backups/etcd/"+key+"/control/etcd-cluster-spec", `{"memberCount": 1, "etcdVersion": "3.6.12"}`)
	}
	instance := cloud.Launch(awsfake.Machine{Address: "192.0.2.10", Tags: map[string]string{"k8s.io/role/control-plane": "1"}})
	volumes[0].AttachTo(instance, "/dev/xvdu")
	volumes[1].AttachTo(instance, "/dev/xvdv")
	select {}
}
