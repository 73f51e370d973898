package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdboot/etcdboot/agent/internal/provider/aws/awsfake"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const (
	updating    = "UPDATE_IN_PROGRESS"
	rollingBack = "UPDATE_ROLLBACK_IN_PROGRESS"
)

// expectSame waits for the same cluster, with the same member IDs and every key.
func (s *stack) expectSame(before lab.Membership) {
	s.t.Helper()
	if after := s.WaitHealthy(s.nodes()...); after.ClusterID != before.ClusterID || !maps.Equal(after.IDs, before.IDs) {
		s.t.Fatalf("the cluster is now %x, was %x", after, before)
	}
	s.CheckKeys(s.nodes()...)
}

// expectCaughtUp looks once at what the member itself holds, so call it right after a signal.
func (s *stack) expectCaughtUp(i *instance) {
	s.t.Helper()
	var held int64
	s.Try(i.Name+" answers", func(ctx context.Context) error {
		response, err := s.Client(i.Node).Get(ctx, lab.KeyPrefix, clientv3.WithPrefix(), clientv3.WithSerializable(), clientv3.WithCountOnly())
		if err == nil {
			held = response.Count
		}
		return err
	})
	if learner := i.Status().IsLearner; learner || held < int64(s.Written()) {
		s.t.Fatalf("%s signalled with %d of %d keys, learner: %t", i.Name, held, s.Written(), learner)
	}
}

func TestAStackIsCreatedAndRolledUnderLoadWithNoLostWrite(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	before := s.create()
	load := s.StartLoad(s.nodes()...)
	for _, member := range stackMembers {
		old := s.instances[member]
		next := s.launch(member, updating)
		next.Start()
		next.WaitLog("held by " + old.ec2.ID)
		expectExit(t, next.Run("run", "--cluster", "mistyped"), 2, "mistyped")
		if signals := next.ec2.Signals(); len(signals) > 0 {
			t.Fatalf("%s signalled %v while the old instance held its volume", member, signals)
		}
		s.terminate(old)
		s.WriteKeys(5, s.nodes()...)
		s.expectSignal(next, "SUCCESS")
		s.expectCaughtUp(next)
	}
	load.Stop()
	if load.Acknowledged() == 0 {
		t.Error("the load wrote nothing")
	}
	s.expectSame(before)

	// An intact member needs neither metadata nor the APIs, not even for its CA or its address.
	s.cloud.Break(awsfake.Fault{})
	a := s.instances["a"]
	a.ec2.SilenceMetadata(true)
	a.Attach(s.disks["a"], "/dev/claimed")
	a.PowerCut()
	a.Shell("ip link set eth1 down; ip address flush dev eth1")
	a.Start()
	s.expectSame(before)
}

func TestARollToABrokenImageFailsAndItsRollbackSucceeds(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	before := s.create()
	const version = `version: "3.7"`
	for _, fault := range []struct {
		edits    []string
		evidence string
	}{
		{[]string{version, "binary: /usr/local/bin/broken"}, "libmissing.so"},
		{[]string{version, `version: "vv3.7.4"`}, "vv3.7.4"},
		// The image's etcd runs, but it is not the one that was asked for.
		{[]string{version, `version: "3.7.99"`}, "3.7.99"},
	} {
		s.terminate(s.instances["a"])
		broken := s.launch("a", updating, fault.edits...)
		broken.WriteFile("/usr/local/bin/broken", "#!/bin/sh\necho 'cannot open libmissing.so' >&2\nexit 127\n")
		if err := os.Chmod(broken.Path("/usr/local/bin/broken"), 0o755); err != nil {
			t.Fatal(err)
		}
		broken.Start()
		// The template's deadline is far beyond the lab's patience, so this is not it.
		s.expectSignal(broken, "FAILURE")
		s.expectBundle(broken, fault.evidence)
		s.WriteKeys(5, s.nodes()[1:]...)
		// An agent that cannot read its configuration leaves the hook to its time-out.
		if fault.evidence != "vv3.7.4" {
			broken.ec2.BeginTermination(s.hook())
			s.Eventually("the rollback may terminate it", letGo(broken))
		}
	}
	s.terminate(s.instances["a"])
	restored := s.launch("a", rollingBack)
	restored.Start()
	s.expectSignal(restored, "SUCCESS")
	s.expectCaughtUp(restored)
	s.expectSame(before)
}

func TestASlowReplacementSignalsOnlyOnceItVotesAndHasCaughtUp(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	before := s.create()
	for _, blank := range []bool{false, true} {
		s.terminate(s.instances["c"])
		if blank {
			s.newVolume("c")
		}
		s.WriteKeys(20, s.nodes()[:2]...)
		slow := s.launch("c", updating)
		slow.Filter("tcp dport 2380 drop")
		slow.Filter("tcp sport 2380 drop")
		slow.Start()
		s.Eventually("etcd runs", func() error {
			if len(slow.EtcdPIDs()) == 0 {
				return errors.New("no process")
			}
			return nil
		})
		s.expectNoSignal(slow)

		s.Heal()
		s.expectSignal(slow, "SUCCESS")
		s.expectCaughtUp(slow)
		if after := s.WaitHealthy(s.nodes()...); (after.IDs["c"] != before.IDs["c"]) != blank {
			t.Fatalf("with a blank volume: %t, c went from member %x to %x", blank, before.IDs["c"], after.IDs["c"])
		}
	}
	s.CheckKeys(s.nodes()...)
}

func TestAMemberWithNoQuorumFailsTheRollAtTheDeadline(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	alone := s.launch("a", updating, "deadline: 12m", "deadline: 5s")
	alone.Start()
	s.expectSignal(alone, "FAILURE")
	s.expectBundle(alone, "aws.signal.deadline", "plan.json", "agent.log")
}

func TestAConfigurationThatDoesNotParseStillSignalsFailure(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	inUserData := s.launch("a", "CREATE_IN_PROGRESS", "pki:\n", "pki: [\n")
	expectExit(t, inUserData.Run("run"), 2, "user-data")
	s.expectSignal(inUserData, "FAILURE")
	s.expectBundle(inUserData, "the configuration cannot work")

	inImage := s.launch("b", "CREATE_IN_PROGRESS")
	inImage.WriteFile(lab.ConfigFile, "version: [\n")
	expectExit(t, inImage.Run("run"), 2, "config.yaml")
	s.expectSignal(inImage, "FAILURE")
	s.expectBundle(inImage, "config.yaml")
}

func TestAnOperatorSignalsAndBundlesByHand(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	i := s.launch("a", updating)
	expectExit(t, i.Run("signal", "maybe"), 2, "maybe")
	i.MustRun("signal", "failure")
	s.expectSignal(i, "FAILURE")
	s.expectBundle(i, "an operator signalled failure")

	s.cloud.SetStack(stackName, "UPDATE_ROLLBACK_COMPLETE")
	expectExit(t, i.Run("signal", "success"), 0, "not waiting for a signal")
	expectExit(t, i.Run("bundle", "--upload"), 0, "s3://"+stackBucket+"/main/bundles/etcdboot-")
	i.Shell(`tar tzf "$1" etcdboot-bundle/config.json`, strings.TrimSpace(i.MustRun("bundle")))
}

// The layout is that of kops: no member is listed, no address is fixed, and a node has a volume for each of two clusters.
func TestInstancesInOneZoneFindEachOtherByVolumeTags(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{})
	cloud := awsfake.New(t, awsfake.Options{Listen: c.Listen})
	configuration := fmt.Sprintf("version: 1\npki: {caCert: %s, caKey: %s}\naws: {hostsFile: true}\nclusters:\n", lab.CACertFile, lab.CAKeyFile)
	disks := map[*awsfake.Device]*lab.Disk{}
	for cluster, ports := range map[string]string{"main": "{client: 2379, peer: 2380}", "events": "{client: 4002, peer: 2381}"} {
		configuration += fmt.Sprintf(`  - name: %s
    ports: %s
    discovery: {namePrefix: %[1]s-, domain: lab.test}
    volume: {tags: {k8s.io/etcd/%[1]s: ""}, mountPoint: "/mnt/master-{volume-id}"}
`, cluster, ports)
		for _, member := range stackMembers {
			disk := c.NewDisk(lab.VolumeSize)
			disks[cloud.Create(awsfake.Device{Tags: map[string]string{"k8s.io/etcd/" + cluster: member + "/a,b,c"}, Number: disk.Number})] = disk
		}
	}
	c.WriteFile(lab.ConfigFile, configuration)
	launch := func() *instance {
		n := c.AddNode("master")
		i := &instance{n, cloud.Launch(awsfake.Machine{Address: n.Address, Root: n.Root, Tags: map[string]string{"k8s.io/role/master": "1"}})}
		n.Env = i.ec2.Env()
		n.Start()
		return i
	}
	first, second, third := launch(), launch(), launch()
	c.WriteKeys(20, first.Node)
	c.Try("events takes a write", func(ctx context.Context) error {
		_, err := c.ClientAt(4002, third.Node).Put(ctx, "event", "kept")
		return err
	})
	c.CheckKeys(first.Node, second.Node, third.Node)
	id := first.Status().Header.MemberId

	for volume, disk := range disks {
		if volume.Holder() == first.ec2.ID {
			first.Attach(disk, "/dev/"+volume.ID)
		}
	}
	first.PowerCut()
	first.ec2.Terminate()
	next := launch()
	c.CheckKeys(next.Node)
	c.Try("events is served at the new address", func(ctx context.Context) error {
		response, err := c.ClientAt(4002, next.Node).Get(ctx, "event")
		if err == nil && response.Count != 1 {
			t.Fatal("events lost its key")
		}
		return err
	})
	if got := next.Status().Header.MemberId; got != id {
		t.Errorf("the successor is member %x, want %x", got, id)
	}
}

// Putting the EC2 client in an interface, as the SDK's paginators do, links every operation and adds half to the binary.
func TestTheAgentHoldsOnlyTheEC2OperationsThatItCalls(t *testing.T) {
	t.Parallel()
	program, err := os.ReadFile(need.Agent(t))
	if err != nil {
		t.Fatal(err)
	}
	for operation, want := range map[string]bool{"AttachVolume": true, "CreateTransitGateway": false} {
		if got := bytes.Contains(program, []byte("service/ec2.(*Client)."+operation)); got != want {
			t.Errorf("%s is linked: %t, want %t", operation, got, want)
		}
	}
}

func (s *stack) hook() string {
	return s.template.Resources["GroupA"].Properties.LifecycleHookSpecificationList[0].LifecycleHookName
}

func letGo(i *instance) func() error {
	return func() error {
		if result := i.ec2.HookResult(); result != "CONTINUE" {
			return fmt.Errorf("%s's hook has the result %q", i.Name, result)
		}
		return nil
	}
}

func TestTheGroupsTerminateOnlyWhatEtcdCanSpareUnlessTheStackGoes(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	before := s.create()
	hook := s.hook()
	expectHeld := func(i *instance) {
		t.Helper()
		i.ec2.BeginTermination(hook)
		i.WaitLog("holding it back")
		s.Consistently(quietPeriod, i.Name+" is held", func() error {
			if letGo(i)() == nil {
				return errors.New("it was let go")
			}
			return nil
		})
	}
	a, b, c := s.instances["a"], s.instances["b"], s.instances["c"]
	a.ec2.BeginTermination(hook)
	s.Eventually("a is let go", letGo(a))
	expectHeld(b)

	t.Log("an instance with no member goes at once, as in a rollback while its predecessor is held")
	spare := s.launch("b", updating)
	spare.Start()
	spare.WaitLog("held by " + b.ec2.ID)
	spare.ec2.BeginTermination(hook)
	s.Eventually("the spare is let go", letGo(spare))
	s.terminate(spare)
	s.instances["b"] = b

	t.Log("the successor gives back its predecessor's lock")
	s.terminate(a)
	s.WriteKeys(5, b.Node, c.Node)
	next := s.launch("a", updating)
	next.Start()
	s.Eventually("b is let go", letGo(b))
	s.expectCaughtUp(next)
	s.expectSame(before)

	s.terminate(b)
	expectHeld(c)
	s.cloud.SetStack(stackName, "DELETE_IN_PROGRESS")
	s.Eventually("c is let go", letGo(c))
}
