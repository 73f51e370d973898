package kube_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/node/kube"
)

const (
	role      = "node-role.kubernetes.io/control-plane"
	roleTaint = "taint " + role + "=:NoSchedule"
	machine   = "annotation cluster.x-k8s.io/machine=cp-abc"

	controlPlane = `{apiVersion: v1, kind: Node, spec: {taints: [{key: ` + role + `, effect: NoSchedule}]},
		metadata: {name: %s, labels: {` + role + `: "", team: blue}, annotations: {cluster.x-k8s.io/machine: cp-abc}}}`
	registeredAnew = `{apiVersion: v1, kind: Node, metadata: {name: %s}, spec: {taints: [{key: busy, effect: NoExecute}]}}`

	listMarks = `-o=go-template={{range $k, $v := .metadata.labels}}label {{$k}}={{$v}};{{end}}` +
		`{{range $k, $v := .metadata.annotations}}annotation {{$k}}={{$v}};{{end}}` +
		`{{range .spec.taints}}taint {{.key}}={{or .value ""}}:{{.effect}};{{end}}`
)

// keep runs Keep until stop is called or the test ends, and returns the file that it logs to.
func keep(t *testing.T, root string, k config.Kubernetes, name string) (logFile string, stop func()) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		kube.Keep(ctx, hostfs.Root(root), k, name, slog.New(slog.NewTextHandler(log, nil)))
		_ = log.Close()
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return log.Name(), stop
}

func awaitFile(t *testing.T, path string, holds bool, want string) (content string) {
	t.Helper()
	eventually(t, func() error {
		data, err := os.ReadFile(path)
		if content = string(data); err == nil && strings.Contains(content, want) != holds {
			return fmt.Errorf("holding %q should be %t of:\n%s", want, holds, data)
		}
		return err
	})
	return content
}

func (s apiServer) awaitMarks(t *testing.T, name string, wanted ...string) (marks string) {
	t.Helper()
	eventually(t, func() error {
		marks = s.kubectl(t, "", "get", "node", name, listMarks)
		for _, want := range wanted {
			if !strings.Contains(marks, want+";") {
				return fmt.Errorf("no %q in %s", want, marks)
			}
		}
		return nil
	})
	return marks
}

func TestAgainstARealAPIServer(t *testing.T) {
	s := startAPIServer(t)
	admin := config.Kubernetes{Kubeconfig: "/admin.conf"}
	record := filepath.Join(s.dir, kube.RecordFile)

	t.Run("a Node registered anew while the agent was down gets its own marks back", func(t *testing.T) {
		s.kubectl(t, fmt.Sprintf(controlPlane, "anew"), "create", "-f-")
		_, stop := keep(t, s.dir, admin, "anew")
		awaitFile(t, record, true, "cp-abc")
		stop()
		s.kubectl(t, "", "delete", "node", "anew")
		keep(t, s.dir, admin, "anew")
		s.kubectl(t, fmt.Sprintf(registeredAnew, "anew"), "create", "-f-")
		marks := s.awaitMarks(t, "anew", "label "+role+"=", roleTaint, machine, "taint busy=:NoExecute")
		if strings.Contains(marks, "team") {
			t.Errorf("a label that is no control-plane mark came back: %s", marks)
		}
	})

	t.Run("a taint that the operator removed stays removed", func(t *testing.T) {
		s.kubectl(t, fmt.Sprintf(controlPlane, "untainted"), "create", "-f-")
		keep(t, s.dir, admin, "untainted")
		awaitFile(t, record, true, "untainted")
		s.kubectl(t, "", "taint", "node", "untainted", role+"-")
		awaitFile(t, record, false, "NoSchedule")
		s.kubectl(t, "", "patch", "node", "untainted", "--type=merge", `-p={"metadata":{"labels":null,"annotations":null}}`)
		if marks := s.awaitMarks(t, "untainted", "label "+role+"=", machine); strings.Contains(marks, roleTaint) {
			t.Errorf("the taint came back: %s", marks)
		}
	})

	t.Run("configured marks are enforced, and another Node's are not applied", func(t *testing.T) {
		k := config.Kubernetes{
			Kubeconfig: "/admin.conf", NodeName: "named", Taints: []string{"dedicated=etcd:NoSchedule"},
			Labels: map[string]string{"zone": "a"}, Annotations: map[string]string{"note": `"quoted": text`},
		}
		wanted := []string{"label zone=a", `annotation note="quoted": text`, "taint dedicated=etcd:NoSchedule"}
		s.kubectl(t, fmt.Sprintf(registeredAnew, "named"), "create", "-f-")
		keep(t, s.dir, k, "member")
		s.awaitMarks(t, "named", wanted...)
		s.kubectl(t, "", "label", "node", "named", "zone=b", "--overwrite")
		s.kubectl(t, "", "taint", "node", "named", "dedicated=other:NoSchedule", "--overwrite")
		if marks := s.awaitMarks(t, "named", wanted...); strings.Contains(marks, machine) {
			t.Errorf("the Node got the marks of another: %s", marks)
		}
	})

	t.Run("a kubeconfig without rights is named, and its token is not", func(t *testing.T) {
		log, _ := keep(t, s.dir, config.Kubernetes{Kubeconfig: "/nobody.conf"}, "named")
		if text := awaitFile(t, log, true, "admin.conf"); !strings.Contains(text, "403") || !strings.Contains(text, "if this lasts") || strings.Contains(text, "nobody-secret") {
			t.Errorf("log: %s", text)
		}
	})

	t.Run("the StatefulSet example passes the restricted pod security standard", func(t *testing.T) {
		example, err := os.ReadFile("../../../../images/kubernetes/statefulset.yaml")
		if err != nil {
			t.Fatal(err)
		}
		s.kubectl(t, "", "create", "namespace", "etcd")
		s.kubectl(t, "", "label", "namespace", "etcd", "pod-security.kubernetes.io/warn=restricted")
		out := s.kubectl(t, string(example), "create", "--validate=strict", "--warnings-as-errors", "-f-")
		if !strings.Contains(out, "statefulset.apps/etcd created") {
			t.Errorf("kubectl create: %s", out)
		}
	})
}

func TestAnUnusableKubeconfigIsExplainedWithoutItsSecrets(t *testing.T) {
	const frame = `{current-context: c, contexts: [{name: c, context: {cluster: k, user: u}}],
		clusters: [{name: k, cluster: {server: "%s://127.0.0.1:1"}}], users: [{name: %s, user: %s}]}`
	for want, content := range map[string]string{
		"is not a kubeconfig":            "users: [{user: {token: hunter2",
		"is not an https:// URL":         fmt.Sprintf(frame, "http", "u", "{token: hunter2}"),
		"no user is named":               fmt.Sprintf(frame, "https", "other", "{token: hunter2}"),
		"credential plugins are not run": fmt.Sprintf(frame, "https", "u", "{exec: {command: hunter2}}"),
		"gone.crt: no such file":         fmt.Sprintf(frame, "https", "u", "{client-certificate: gone.crt}"),
	} {
		t.Run(want, func(t *testing.T) {
			root := t.TempDir()
			write(t, filepath.Join(root, "conf"), content)
			log, _ := keep(t, root, config.Kubernetes{Kubeconfig: "/conf"}, "a")
			if text := awaitFile(t, log, true, want); strings.Contains(text, "hunter2") {
				t.Errorf("the log holds a secret: %s", text)
			}
		})
	}
}
