package staticpod

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/internal/fixture"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestMain(m *testing.M) { fixture.Main(m) }

func setUp(t *testing.T) (*fixture.Member, runtime.Runtime) {
	t.Parallel()
	m := fixture.New(t, hostfs.Root(t.TempDir()))
	return m, New(m.Root, m.Cluster, m.Log)
}

func render(t *testing.T, r runtime.Runtime, spec etcd.Spec) (pod corev1.Pod) {
	t.Helper()
	files, err := r.Render(spec)
	fixture.Must(t, err)
	fixture.Must(t, yaml.UnmarshalStrict(files[0].Data, &pod))
	return pod
}

func TestManifestHasWhatKubeadmsOwnHas(t *testing.T) {
	need.Root(t)
	kubeadm := need.Program(t, "kubeadm")
	m, r := setUp(t)
	_, err := hostfs.WriteFile(m.Root.Path("/kubeadm.yaml"), []byte(`
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.11}
nodeRegistration: {name: a, criSocket: "unix:///none"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
`), 0o644)
	fixture.Must(t, err)
	// kubeadm insists on a default route; this one leads nowhere.
	cmd := exec.Command("sh", "-ec", `ip link add eth0 type veth peer name eth1; ip address add 192.0.2.11/24 dev eth0
		ip link set eth0 up; ip link set eth1 up; ip route add default via 192.0.2.1
		mkdir "$1/proc"; mount -t proc proc "$1/proc"
		exec "$0" --rootfs "$1" init phase etcd local --config /kubeadm.yaml`, kubeadm, string(m.Root))
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	theirs, err := readPod(m.Root.Path(m.Cluster.Etcd.Manifest))
	fixture.Must(t, err)

	const dir = "/etc/kubernetes/pki/etcd/"
	m.Spec.DataDir, m.Spec.ClientURL = "/var/lib/etcd", "https://192.0.2.11:2379"
	m.Spec.ClientTLS = etcd.TLSFiles{CA: dir + "ca.crt", Cert: dir + "server.crt", Key: dir + "server.key"}
	m.Spec.PeerTLS = etcd.TLSFiles{CA: dir + "ca.crt", Cert: dir + "peer.crt", Key: dir + "peer.key"}
	m.Spec.Program.Version, _ = etcd.ImageVersion(theirs.Spec.Containers[0].Image)
	ours := render(t, r, m.Spec)

	facts := func(pod corev1.Pod) string {
		container, volumes := pod.Spec.Containers[0], map[string]string{}
		for _, v := range pod.Spec.Volumes {
			volumes[v.Name] = v.HostPath.Path
		}
		return fmt.Sprintln(pod.TypeMeta, pod.Namespace, pod.Name, pod.Labels, pod.Annotations, pod.Spec.HostNetwork,
			pod.Spec.PriorityClassName, *pod.Spec.Priority, *pod.Spec.SecurityContext.SeccompProfile,
			container.Name, container.Image, container.Command[0], container.Resources.Requests.Cpu(), container.Resources.Requests.Memory(),
			volumes[dataVolume], volumes[certsVolume], flagValue(pod, "data-dir"), flagValue(pod, "peer-cert-file"))
	}
	if facts(ours) != facts(theirs) {
		t.Errorf("ours:   %skubeadm: %s", facts(ours), facts(theirs))
	}
}

func TestManifestCreatesNoDirectoryAndMountsNoFileButHosts(t *testing.T) {
	m, r := setUp(t)
	m.Spec.Program.Flags = map[string]string{"client-crl-file": "/etc/crl/clients.crl", "cors": "$(HOME)"}
	pod := render(t, r, m.Spec)
	paths := map[string]corev1.HostPathType{}
	for _, v := range pod.Spec.Volumes {
		paths[v.HostPath.Path] = *v.HostPath.Type
	}
	want := map[string]corev1.HostPathType{
		m.Spec.DataDir: "Directory", m.Spec.DataDir + "/member/wal": "Directory", m.Cluster.PKI.Dir: "Directory", "/etc/crl": "Directory",
		permitOf(pod): "Directory", "/etc/hosts": "File",
	}
	// The kubelet checks only the volumes that a container mounts.
	if !maps.Equal(paths, want) || len(pod.Spec.Containers[0].VolumeMounts) != len(want) {
		t.Errorf("volumes are %v, mounts %v", paths, pod.Spec.Containers[0].VolumeMounts)
	}
	if !slices.Contains(pod.Spec.Containers[0].Command, "--cors=$$(HOME)") {
		t.Errorf("the kubelet would expand a flag in %q", pod.Spec.Containers[0].Command)
	}

	m.Cluster.Name, m.Cluster.Etcd.Manifest = "events", "/etc/kubernetes/manifests/etcd-events.yaml"
	if pod := render(t, New(m.Root, m.Cluster, m.Log), m.Spec); pod.Name != "etcd-events" || pod.Labels["component"] == "etcd" {
		t.Errorf("kubeadm would take %s with %v for the main cluster", pod.Name, pod.Labels)
	}
}

func TestThePodGetsItsVariablesAndListeners(t *testing.T) {
	m, r := setUp(t)
	m.Spec.Env, m.Spec.ListenMetricsURLs = map[string]string{"GOMAXPROCS": "2"}, []string{"http://0.0.0.0:2381"}
	c := render(t, r, m.Spec).Spec.Containers[0]
	if !slices.Contains(c.Env, corev1.EnvVar{Name: "GOMAXPROCS", Value: "2"}) || !slices.Contains(c.Command, "--listen-metrics-urls=http://0.0.0.0:2381") {
		t.Errorf("the container has %v and %q", c.Env, c.Command)
	}
}

func TestProbesDoNotKillAMemberWithoutQuorum(t *testing.T) {
	for _, release := range []string{"3.5.36", "3.6.17", "3.7.4"} {
		t.Run(release, func(t *testing.T) {
			m, r := setUp(t)
			m.Use(need.Etcd(t, release))
			m.Spec.Program.Image = etcd.DefaultImage
			container := render(t, r, m.Spec).Spec.Containers[0]
			m.RunWithoutQuorum()
			for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe} {
				fixture.Eventually(t, func() error {
					get := probe.HTTPGet
					response, err := http.Get(fmt.Sprintf("http://%s:%d%s", get.Host, get.Port.IntVal, get.Path))
					if err != nil {
						return err
					}
					if response.StatusCode != http.StatusOK {
						t.Errorf("%s answers %s", get.Path, response.Status)
					}
					return response.Body.Close()
				})
			}
		})
	}
}

func TestStartWritesOnceAndStopWaitsForEtcd(t *testing.T) {
	m, r := setUp(t)
	manifest := m.Root.Path(m.Cluster.Etcd.Manifest)
	fixture.WantError(t, r.Start(t.Context(), m.Spec), "without its log")
	m.Found()
	fixture.Must(t, r.Start(t.Context(), m.Spec))
	first, err := os.Stat(manifest)
	fixture.Must(t, err)
	fixture.Must(t, r.Start(t.Context(), m.Spec))
	if second, err := os.Stat(manifest); err != nil || !os.SameFile(first, second) {
		t.Errorf("an unchanged manifest was rewritten: %v", err)
	}

	// The test is the kubelet, and a slow one.
	if state, err := r.State(t.Context()); err != nil || !state.Pending {
		t.Errorf("before the kubelet has acted the state is %+v, %v", state, err)
	}
	child, _ := m.Run()
	m.AwaitServing()
	if state, err := r.State(t.Context()); err != nil || state.Pending {
		t.Errorf("once the kubelet has acted the state is %+v, %v", state, err)
	}
	impatient, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	fixture.WantError(t, r.Stop(impatient), "database is locked", "kubelet")
	if entries, _ := os.ReadDir(filepath.Dir(manifest)); len(entries) > 0 {
		t.Errorf("Stop left %v", entries)
	}
	r = New(m.Root, m.Cluster, m.Log)
	if state, err := r.State(t.Context()); err != nil || !state.Active {
		t.Errorf("with etcd still running the state is %+v, %v", state, err)
	}
	child.Signal(syscall.SIGTERM)
	fixture.Must(t, r.Stop(t.Context()))
	if state, err := r.State(t.Context()); err != nil || state.Active {
		t.Errorf("after Stop the state is %+v, %v", state, err)
	}
}

func TestOnlyTheManifestThatWasStartedInThisBootIsPermitted(t *testing.T) {
	m, r := setUp(t)
	m.Found()
	expect := func(when string, active bool, permits ...string) {
		t.Helper()
		found, _ := filepath.Glob(m.Root.Path(permitDir, "main") + "/*")
		for i, permit := range permits {
			permits[i] = m.Root.Path(permit)
		}
		if state, err := r.State(t.Context()); err != nil || state.Active != active || !slices.Equal(found, permits) {
			t.Errorf("%s the state is %+v, %v, and the permits are %q", when, state, err, found)
		}
	}
	fixture.Must(t, r.Start(t.Context(), m.Spec))
	first := permitOf(render(t, r, m.Spec))
	expect("after a start", true, first)

	fixture.Must(t, os.RemoveAll(m.Root.Path("/run")))
	expect("after a reboot", false)
	child, _ := m.Run()
	m.AwaitServing()
	expect("while etcd runs without its permit", true)
	child.Signal(syscall.SIGTERM)

	fixture.Must(t, r.Start(t.Context(), m.Spec))
	m.Spec.Program.Flags = map[string]string{"snapshot-count": "5000"}
	fixture.Must(t, r.Start(t.Context(), m.Spec))
	second := permitOf(render(t, r, m.Spec))
	if second == first {
		t.Errorf("two manifests share the permit %s", first)
	}
	expect("after a change", true, second)
	fixture.Must(t, r.Stop(t.Context()))
	expect("after a stop", false)
}

func TestDuplicateManifestIsNamedAndStopsNothing(t *testing.T) {
	m, r := setUp(t)
	fixture.Must(t, os.MkdirAll(m.Root.Path(m.Spec.DataDir, "member/wal"), 0o700))
	files, err := r.Render(m.Spec)
	fixture.Must(t, err)
	ours, dir := string(files[0].Data), m.Root.Path("/etc/kubernetes/manifests")
	for name, text := range map[string]string{
		"etcd.yaml.backup":    ours,
		"renamed.json":        strings.ReplaceAll(ours, "\n  name: etcd\n", "\n  name: old\n"),
		".etcd.yaml.swp":      ours,
		"kube-apiserver.yaml": "kind: Pod\nmetadata: {name: kube-apiserver, namespace: kube-system}",
		"notes":               "{ not yaml",
	} {
		_, err := hostfs.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)
		fixture.Must(t, err)
	}
	const named = `["/etc/kubernetes/manifests/etcd.yaml.backup" "/etc/kubernetes/manifests/renamed.json"]`
	fixture.Must(t, r.Start(t.Context(), m.Spec))
	fixture.WantError(t, r.Stop(t.Context()), named)
	if state, err := r.State(t.Context()); err != nil || !state.Active || !strings.Contains(state.Warning, named) {
		t.Errorf("state is %+v, %v", state, err)
	}
	fixture.Must(t, os.Remove(filepath.Join(dir, "etcd.yaml.backup")))
	fixture.Must(t, os.Remove(filepath.Join(dir, "renamed.json")))
	if state, err := r.State(t.Context()); err != nil || state.Warning != "" {
		t.Errorf("state is %+v, %v", state, err)
	}
}

func TestAManifestThatCannotBeReadMayBeADuplicate(t *testing.T) {
	m, r := setUp(t)
	fixture.Must(t, os.MkdirAll(m.Root.Path("/etc/kubernetes/manifests"), 0o755))
	unread := m.Root.Path("/etc/kubernetes/manifests/unread.yaml")
	fixture.Must(t, os.Symlink("unread.yaml", unread))
	fixture.WantError(t, r.Stop(t.Context()), "unread.yaml")
	fixture.Must(t, os.Remove(unread))
	fixture.Must(t, os.Symlink("absent", unread))
	fixture.Must(t, r.Stop(t.Context()))
}

func TestProveWithoutAContainerRuntimeStillChecksFlags(t *testing.T) {
	m, r := setUp(t)
	m.Spec.Program = etcd.Program{Image: "quay.io/coreos/etcd:v3.5.21", Flags: map[string]string{"enable-v2": "true", "experimental-initial-corrupt-check": "true"}}
	var err error
	m.Spec.Program.Version, err = r.Resolve(t.Context(), m.Spec.Program)
	fixture.Must(t, err)
	fixture.Must(t, r.Prove(t.Context(), m.Spec))

	m.Spec.Program.Flags["qouta-backend-bytes"] = "1"
	fixture.WantError(t, r.Prove(t.Context(), m.Spec), "not defined: -qouta-backend-bytes")
	m.Spec.Program.Image = "quay.io/coreos/etcd:v3.6.1"
	fixture.WantError(t, r.Prove(t.Context(), m.Spec), "is etcd 3.6.1, expected 3.5.21")
	_, err = r.Resolve(t.Context(), etcd.Program{Image: "etcd:latest"})
	fixture.WantError(t, err, "set etcd.version")
	if version, err := r.Resolve(t.Context(), etcd.Program{}); err != nil || version.Series() != etcd.BuiltInVersion().Series() {
		t.Errorf("with neither image nor version, got %s, %v", version, err)
	}
}

func TestAStartWithAnUnchangedManifestNeedsNoRootDisk(t *testing.T) {
	t.Parallel()
	fixture.OnFreezableRoot(t, func(root hostfs.Root, freeze func()) {
		m := fixture.New(t, root)
		m.Found()
		r := New(m.Root, m.Cluster, m.Log)
		fixture.Must(t, r.Start(t.Context(), m.Spec))
		fixture.Must(t, os.RemoveAll(root.Path(permitDir)))
		freeze()
		fixture.Must(t, r.Start(t.Context(), m.Spec))
		if state, err := r.State(t.Context()); err != nil || !state.Active {
			t.Errorf("got %+v, %v", state, err)
		}
	})
}
