package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdboot/etcdboot/agent/internal/admin/adopt/adopttest"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// podRunner stands in for one node's kubelet: it runs the real etcd that the manifest's image names.
type podRunner struct {
	t        *testing.T
	node     *lab.Node
	manifest string
	etcd     *lab.Process
	// images are all that it has run.
	images []string
}

func (k *podRunner) sync() {
	text, _ := os.ReadFile(k.node.Path(staticPodDir, "etcd.yaml"))
	if string(text) == k.manifest {
		return
	}
	if k.manifest != "" {
		k.etcd.Signal(syscall.SIGTERM)
		k.etcd.Wait()
	}
	if k.manifest = string(text); k.manifest == "" {
		return
	}
	var pod corev1.Pod
	if err := yaml.Unmarshal(text, &pod); err != nil {
		k.t.Fatal(err)
	}
	container, flags := pod.Spec.Containers[0], map[string]string{}
	for _, argument := range container.Command[1:] {
		name, value, _ := strings.Cut(strings.TrimPrefix(argument, "--"), "=")
		flags[name] = value
	}
	version, _ := etcd.ImageVersion(container.Image)
	k.images = append(k.images, container.Image)
	k.etcd = k.node.SpawnPod(pod, need.Etcd(k.t, version.String()), adopttest.Etcd{Flags: flags}.Args(k.node.Root)...)
}

func TestAStaticPodGoesUpAndDownOneMinorAndSkipsNone(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1})
	a := c.Node("a")
	kubelet := &podRunner{t: t, node: a}
	setEtcd("runtime: static-pod, version: 3.5.36", a)
	a.Start()
	waitPod := func(version string, state decide.ChangeState) {
		c.Eventually(fmt.Sprintf("the pod runs %s, and its change is %q", version, state), func() error {
			kubelet.sync()
			message, err := agentSays(c, a)
			if s := message.Status; err == nil && (s.Phase != record.Voting || s.Settling || s.Change.State != state || !strings.Contains(kubelet.manifest, version)) {
				err = fmt.Errorf("the status is %+v", s)
			}
			return err
		})
	}
	waitPod("3.5.36", "")
	c.WriteKeys(20)
	before := c.WaitHealthy()

	// A new root disk has no manifest, and the volume names the image.
	setEtcd("runtime: static-pod, version: 3.7.4", a)
	a.Stop()
	a.Shell(`rm "$ROOT$1/etcd.yaml"`, staticPodDir)
	kubelet.sync()
	a.Start()
	waitPod("3.5.36", decide.Refused)

	setEtcd("runtime: static-pod, version: 3.6.17", a)
	waitPod("3.6.17", "")
	a.Kill()
	a.Start()
	waitPod("3.6.17", "")
	setEtcd("runtime: static-pod, version: 3.5.36", a)
	waitPod("3.5.36", "")
	expectHealed(t, c, before)
	if got := strings.ReplaceAll(strings.Join(kubelet.images, " "), etcd.DefaultImage+":", ""); got != "3.5.36-0 3.5.36-0 3.6.17-0 3.5.36-0" {
		t.Errorf("the kubelet ran %s", got)
	}
}

func TestADowngradeThatFailsIsNoFailureOfTheRollbackAndIsCancelled(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	installTreacherousEtcd(t, c, "3.6.17")
	setEtcd(`binary: /opt/treacherous, version: "3.6"`, a)
	expectChange(t, c, a, decide.Failed, false, "not on this data")
	a.WaitLog("cancelled etcd's downgrade")
	setEtcd("", a)
	waitRolled(t, c, "3.7.4")
	c.Eventually("etcd is back at 3.7", func() error {
		if s := a.Status(); s.DowngradeInfo.GetEnabled() || s.StorageVersion != "3.7.0" {
			return fmt.Errorf("its status is %v", s)
		}
		return nil
	})
	expectHealed(t, c, before)
}

func TestAMinorAloneGivesAStaticPodASoundPatch(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	setEtcd(`runtime: static-pod, version: "3.5"`, a)
	a.Start()
	a.WaitLog(`msg="start etcd"`)
	if manifest := a.ReadFile(staticPodDir + "/etcd.yaml"); !strings.Contains(manifest, "image: registry.k8s.io/etcd:3.5.32-0\n") {
		t.Errorf("the manifest is\n%s", manifest)
	}
}
