package staticpod

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	goruntime "runtime"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/internal/fixture"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

const insideVariable = "ETCDBOOT_TEST_INSIDE_MACHINE"

// serveImage adds an image whose /bin/etcd is program to the repository "etcd" of a registry.
func serveImage(t *testing.T, registry map[string][]byte, tag string, program []byte) {
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	fixture.Must(t, archive.WriteHeader(&tar.Header{Name: "bin/etcd", Mode: 0o755, Size: int64(len(program))}))
	_, err := archive.Write(program)
	fixture.Must(t, err)
	fixture.Must(t, archive.Close())
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: goruntime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		// A bare etcd makes a pause container too.
		Config: v1.Config{Env: []string{"PATH=/bin"}, Cmd: []string{"etcd", "--data-dir=/dev/shm/pause"}},
	})
	fixture.Must(t, err)
	image, err = mutate.AppendLayers(image, static.NewLayer(files.Bytes(), types.DockerUncompressedLayer))
	fixture.Must(t, err)
	manifest, err := image.RawManifest()
	fixture.Must(t, err)
	config, err := image.RawConfigFile()
	fixture.Must(t, err)
	registry[tag] = manifest
	for _, blob := range [][]byte{manifest, config, files.Bytes()} {
		registry[fmt.Sprintf("sha256:%x", sha256.Sum256(blob))] = blob
	}
}

// The test runs itself again in a machine with no route out, beside a real containerd and a registry on loopback.
func TestImagesArePulledAndTriedOnRealContainerd(t *testing.T) {
	if os.Getenv(insideVariable) == "" {
		t.Parallel()
		self, err := os.Executable()
		fixture.Must(t, err)
		m := nspawn.NewNetwork(t).Machine("a")
		m.Options = append(m.Options, "--tmpfs=/var/lib/containerd")
		m.Options = append(m.Options, nspawn.Containers...)
		for _, program := range []string{"containerd", "ctr", "containerd-shim-runc-v2"} {
			m.Copy(need.Program(t, program), "/usr/bin/"+program)
		}
		m.Copy(need.Etcd(t, "3.5.36"), "/root/etcd")
		m.Copy(self, "/root/runtime.test")
		m.Boot()
		m.Run("env", insideVariable+"=1", "/root/runtime.test", "-test.timeout=150s", "-test.run=^"+t.Name()+"$")
		return
	}
	binary, err := os.ReadFile("/root/etcd")
	fixture.Must(t, err)
	registry := map[string][]byte{}
	serveImage(t, registry, "v3.5.36", binary)
	serveImage(t, registry, "v3.5.1", []byte("for another processor"))
	registry["v3.6.1"] = registry["v3.5.36"]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		blob, ok := registry[path.Base(request.URL.Path)]
		if !ok {
			http.NotFound(w, request)
			return
		}
		w.Header().Set("Content-Type", string(types.DockerManifestSchema2))
		http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(blob))
	}))
	defer server.Close()
	repository := strings.TrimPrefix(server.URL, "http://") + "/etcd"

	// The machine has no cgroup controllers, and may not lower an OOM score.
	fixture.Must(t, os.WriteFile("/root/containerd.toml", []byte(`version = 2
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "`+repository+`:v3.5.36"
		disable_cgroup = true
		disable_apparmor = true
		restrict_oom_score_adj = true`), 0o644))
	fixture.Must(t, exec.Command("systemd-run", "--service-type=notify", "--property=Delegate=yes", "containerd", "--config=/root/containerd.toml").Run())

	m := fixture.New(t, "/")
	var logged strings.Builder
	r := New(m.Root, m.Cluster, fixture.Logger(t, &logged)).(*podRuntime)
	prove := func(version string, flags map[string]string) error {
		m.Spec.Program = etcd.Program{Image: repository, Flags: flags}
		m.Spec.Program.Version, err = etcd.ParseVersion(version)
		fixture.Must(t, err)
		return r.Prove(t.Context(), m.Spec)
	}
	fixture.Eventually(t, func() error { return prove("3.5.36", map[string]string{"enable-v2": "true"}) })
	if said := logged.String(); !strings.Contains(said, "pulling the image") || strings.Contains(said, "but ") {
		t.Errorf("the image was not pulled and run:\n%s", said)
	}
	fixture.WantError(t, prove("3.5.36", map[string]string{"enable-v2": "perhaps"}), `invalid boolean value "perhaps"`)
	fixture.WantError(t, prove("3.5.99", nil), "pull "+repository+":v3.5.99", "not found")
	fixture.WantError(t, prove("3.5.1", nil), "exec format error")
	fixture.WantError(t, prove("3.6.1", nil), "holds etcd 3.5.36, expected 3.6.1")

	// A pod as the kubelet starts it; and the kubelet is down.
	host := findContainerRuntime(m.Root)
	defer host.close()
	_, err = cri.NewRuntimeServiceClient(host.conn).RunPodSandbox(t.Context(), &cri.RunPodSandboxRequest{Config: &cri.PodSandboxConfig{
		Metadata:    &cri.PodSandboxMetadata{Name: "etcd-a", Namespace: namespace, Uid: "1"},
		Labels:      map[string]string{"component": "etcd", "io.kubernetes.pod.namespace": namespace},
		Annotations: map[string]string{"kubernetes.io/config.source": "file"},
		Linux: &cri.LinuxPodSandboxConfig{SecurityContext: &cri.LinuxSandboxSecurityContext{
			NamespaceOptions: &cri.NamespaceOption{Network: cri.NamespaceMode_NODE},
		}},
	}})
	fixture.Must(t, err)
	for _, c := range []struct {
		force bool
		want  string
	}{{false, "its pod is still there"}, {true, "its pod is being stopped"}, {false, ""}} {
		if sign, err := r.signOfLife(t.Context(), host, "", c.force); err != nil || sign != c.want {
			t.Fatalf("got %q, %v; want %q", sign, err, c.want)
		}
	}
}
