package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/provider/aws/awsfake"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

func TestAnEditOfKubernetesIsTakenUpAsItIsSaved(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Loopback: true})
	c.WriteFile("/etc/kubeconfig", "[")
	c.Start()
	for _, name := range []string{"first", "second"} {
		c.Layer("20-kubernetes", "kubernetes: {kubeconfig: /etc/kubeconfig, nodeName: "+name+"}")
		c.Node("a").WaitLog("node=" + name)
	}
}

func TestAnEditOfTheRegionIsTakenUpAsItIsSaved(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Config: `pki: {caCert: "ssm:///ca"}`})
	a, cloud := c.Node("a"), awsfake.New(t, awsfake.Options{Listen: c.Listen})
	a.Env = cloud.Launch(awsfake.Machine{Address: a.Address, Root: a.Root, TagsInMetadata: true, Tags: map[string]string{"Name": "a"}}).Env()
	cloud.PutParameter("/ca", a.ReadFile(lab.CACertFile))
	c.Layer("20-region", "aws: {region: eu-west-1}")
	a.Start()
	a.WaitLog("only with 'platform: aws'")
	c.Layer("15-platform", "platform: aws")
	// With the instance's role the request gets as far as being turned down for its region.
	a.WaitLog("StatusCode: 400")

	c.Layer("20-region", "aws: {region: "+awsfake.Region+"}")
	c.WaitHealthy()
}

func TestTheLoopOfAClusterThatWasNeverFoundedEndsWithItsName(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 2, Loopback: true})
	a := c.Node("a")
	a.WriteFile(lab.ConfigFile, strings.Replace(c.Configuration(c.Nodes...), "name: main", "name: mian", 1))
	a.Start()
	a.WaitLog("b is silent")
	c.SetMembers(c.Nodes...)
	a.WaitLog("no longer configured")
	c.Start()
	c.WaitHealthy()
}

func TestACloneThatIsNoMemberIsIdleWhateverItsImageRecords(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 1})
	a, clone := c.Node("a"), c.AddNode("worker")
	a.Stop()
	c.Shell(`mkdir -p "$2/var/lib"; cp -a "$1/var/lib/etcdboot" "$2/var/lib/"`, a.Root, clone.Root)
	clone.WriteFile("/etc/etcdboot/config.d/50-once.yaml", "clusters: [{name: main, etcd: {runtime: static-pod, version: 3.7.4}}]")
	expectExit(t, clone.Run("run", "--once"), 0)
}

func TestAnIntactMemberOnAWSOutlivesAnotherClustersVolumeAndWrongTags(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{})
	cloud, n := awsfake.New(t, awsfake.Options{Listen: c.Listen}), c.AddNode("master")
	configuration := fmt.Sprintf("version: 1\npki: {caCert: %s, caKey: %s}\naws: {hostsFile: true}\nclusters:\n", lab.CACertFile, lab.CAKeyFile)
	volumes := map[string]*awsfake.Device{}
	for cluster, ports := range map[string]string{"main": "{client: 2379, peer: 2380}", "events": "{client: 4002, peer: 2381}"} {
		configuration += fmt.Sprintf(`  - {name: %s, ports: %s, discovery: {namePrefix: %[1]s-, domain: lab.test}, volume: {tags: {k8s.io/etcd/%[1]s: ""}, mountPoint: /mnt/%[1]s}}`+"\n", cluster, ports)
		disk := c.NewDisk(lab.VolumeSize)
		n.Attach(disk, "/dev/lab-"+cluster)
		volumes[cluster] = cloud.Create(awsfake.Device{Tags: map[string]string{"k8s.io/etcd/" + cluster: "a/a"}, Number: disk.Number})
	}
	c.WriteFile(lab.ConfigFile, configuration)
	n.Env = cloud.Launch(awsfake.Machine{Address: n.Address, Root: n.Root, Tags: map[string]string{"k8s.io/role/master": "1"}}).Env()
	n.Start()
	n.WaitLog("msg=voting cluster=events")
	c.WriteKeys(5, n)

	t.Log("the events volume is gone, and cannot be attached")
	n.PowerCut()
	volumes["events"].Detach()
	mend := cloud.Break(awsfake.Fault{Action: "ec2:AttachVolume", Code: "UnauthorizedOperation"})
	n.Start()
	c.CheckKeys(n)
	expectExit(t, n.Run("plan"), 0, "the disk is intact", "no-disk")
	logged := len(n.Log())
	mend()
	c.Eventually("events is back", func() error {
		if !strings.Contains(n.Log()[logged:], "msg=voting cluster=events") {
			return fmt.Errorf("it is held by %q", volumes["events"].Holder())
		}
		return nil
	})

	for keys, warning := range map[string]string{"volume: {tags: {stage: test}}": "volume.tags of", "discovery: {namePrefix: x-}": "discovery of"} {
		n.PowerCut()
		mistake(c, keys)()
		n.Start()
		c.CheckKeys(n)
		n.WaitLog(warning)
	}
}
