package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const staticPods = "clusters: [{name: main, etcd: {runtime: static-pod, version: 3.7.4}}]"

// kubelets stand in for those of a cluster. Like the real one, each starts a pod only once all its directories exist.
// They act only while the test waits.
type kubelets struct {
	t    *testing.T
	c    *lab.Cluster
	pods map[*lab.Node]*podRunner
}

func upUnderKubelets(t *testing.T, options lab.Options) (kubelets, lab.Membership) {
	options.Config = cmp.Or(options.Config, staticPods)
	k := kubelets{t, lab.New(t, options), map[*lab.Node]*podRunner{}}
	for _, n := range k.c.Nodes {
		k.pods[n] = &podRunner{t: t, node: n}
	}
	k.c.Start()
	k.settle(func() {})
	k.c.WriteKeys(20)
	return k, k.c.WaitHealthy()
}

func (k kubelets) sync() {
	for n, runner := range k.pods {
		var pod corev1.Pod
		text, _ := os.ReadFile(n.Path(staticPodDir, "etcd.yaml"))
		if err := yaml.Unmarshal(text, &pod); err != nil {
			k.t.Fatal(err)
		}
		missing := func(v corev1.Volume) bool {
			_, err := os.Stat(n.Path(v.HostPath.Path))
			return err != nil
		}
		if string(text) != runner.manifest && !slices.ContainsFunc(pod.Spec.Volumes, missing) {
			runner.sync()
		} else if string(text) == runner.manifest && runner.etcd != nil && runner.etcd.Exited() {
			runner.manifest = ""
		}
	}
}

// settle waits until every agent votes and has nothing left to change.
func (k kubelets) settle(meanwhile func()) {
	k.t.Helper()
	k.c.Eventually("the pods have settled", func() error {
		k.sync()
		meanwhile()
		for _, n := range k.c.Nodes {
			message, err := agentSays(k.c, n)
			if s := message.Status; err != nil || s.Phase != record.Voting || s.Settling || s.Change.Exists() {
				return fmt.Errorf("%s says %+v, %w", n.Name, s, err)
			}
		}
		return nil
	})
}

// reboot leaves the node with its kubelet up, and no agent.
func (k kubelets) reboot(n *lab.Node) *podRunner {
	n.PowerCut()
	n.PowerOn()
	k.pods[n] = &podRunner{t: k.t, node: n}
	return k.pods[n]
}

func (k kubelets) starts() (count int) {
	for _, runner := range k.pods {
		count += len(runner.images)
	}
	return count
}

func TestAfterARebootNoPodRunsOnDataThatTheAgentHasNotChecked(t *testing.T) {
	t.Parallel()
	k, before := upUnderKubelets(t, lab.Options{Members: 3})
	c, b := k.c, k.c.Node("b")

	t.Log("b's data is put back from a copy")
	pod := k.reboot(b)
	b.Shell(`cd "$ROOT$1"; cp -a member copy; rm -r member; mv copy member`, c.DataDir())
	if k.sync(); len(pod.images) > 0 {
		t.Fatal("the kubelet has started etcd before the agent")
	}
	b.Start()
	k.settle(func() {})
	before = expectHealed(t, c, before, b)
	if len(pod.images) != 1 {
		t.Errorf("the pod was started %d times, want once, for the new member", len(pod.images))
	}

	t.Log("'run --once' lets an intact member start, and the permit outlives it")
	pod = k.reboot(b)
	once := b.Spawn(need.Agent(t), "--root", b.Root, "run", "--once")
	c.Eventually("the agent has finished", func() error {
		if k.sync(); !once.Exited() {
			return fmt.Errorf("the pod was started %d times", len(pod.images))
		}
		return nil
	})
	if code := once.Wait(); code != 0 {
		t.Fatalf("run --once exited %d", code)
	}
	// As systemd does with a RuntimeDirectory.
	expectExit(t, b.Exec(exec.Command("rm", "-r", b.Root+"/run/etcdboot")), 0)
	pod.etcd.Signal(syscall.SIGKILL)
	pod.etcd.Wait()
	c.Eventually("the kubelet has restarted etcd with no agent", func() error {
		k.sync()
		_, err := c.Healthy()
		return err
	})
	expectHealed(t, c, before)
}

func TestTheLastReleasesManifestIsRolledOutAndBack(t *testing.T) {
	t.Parallel()
	k, before := upUnderKubelets(t, lab.Options{Members: 3, Agent: need.Released(t)})
	c, b := k.c, k.c.Node("b")
	restartAgents := func() {
		for _, n := range c.Nodes {
			n.Stop()
			n.SetAgent(need.Agent(t))
		}
		c.Start()
	}

	restartAgents()
	k.settle(func() {
		if down := slices.DeleteFunc(slices.Clone(c.Nodes), func(n *lab.Node) bool { return k.pods[n].manifest != "" }); len(down) > 1 {
			t.Fatalf("%s and %s are down at once", down[0].Name, down[1].Name)
		}
	})
	for n, pod := range k.pods {
		if !strings.Contains(pod.manifest, "/run/etcdboot-permits/") {
			t.Fatalf("the pod on %s needs no permit", n.Name)
		}
	}

	t.Log("new agents leave the pods alone")
	starts := k.starts()
	restartAgents()
	k.settle(func() {})
	c.Consistently(time.Second, "no pod is restarted", func() error {
		if k.sync(); k.starts() != starts {
			return fmt.Errorf("%d were", k.starts()-starts)
		}
		return nil
	})

	t.Log("after a reboot into the last release, which gives no permits, etcd starts all the same")
	k.reboot(b)
	b.SetAgent(need.Released(t))
	b.Start()
	c.Eventually("b is back", func() error {
		k.sync()
		_, err := c.Healthy()
		return err
	})
	expectHealed(t, c, before)
}
