package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// One kind is named like the namespace, and is cluster-wide: its keys look like those of a built-in object in it.
const customKinds = `
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com}, spec: {group: example.com, scope: Namespaced,
  names: {plural: widgets, kind: Widget}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: shop.example.com}, spec: {group: example.com, scope: Cluster,
  names: {plural: shop, kind: Store}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
`

const shopObjects = `
{apiVersion: v1, kind: List, items: [
  {apiVersion: v1, kind: Namespace, metadata: {name: shop}},
  {apiVersion: v1, kind: Namespace, metadata: {name: shop-2}},
  {apiVersion: v1, kind: Namespace, metadata: {name: stuck, finalizers: [example.com/never]}},
  {apiVersion: v1, kind: ConfigMap, metadata: {name: shop, namespace: shop-2}},
  {apiVersion: example.com/v1, kind: Store, metadata: {name: shop}},
  {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: shop}, data: {colour: green}},
  {apiVersion: v1, kind: Secret, metadata: {name: password, namespace: shop}, stringData: {password: sesame}},
  {apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {selector: {app: web}, ports: [{port: 80}]}},
  {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web, namespace: shop}, spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}},
  {apiVersion: example.com/v1, kind: Widget, metadata: {name: one, namespace: shop}},
  {apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop}, spec: {replicas: 2, selector: {matchLabels: {app: web}},
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}}}]}
`

// runbookCommands returns the words of the commands in a page's last section.
func runbookCommands(t *testing.T, page string) (commands [][]string) {
	data, err := os.ReadFile("../../../docs/" + page)
	if err != nil {
		t.Fatal(err)
	}
	section := string(data)[strings.LastIndex(string(data), "\n## "):]
	for _, line := range regexp.MustCompile(`(?m)^ +(kubectl|etcdboot) .*`).FindAllString(section, -1) {
		commands = append(commands, strings.Fields(line))
	}
	return commands
}

// The real namespace controller deletes it, and the garbage collector and the workloads' controllers run while it comes back.
func TestADeletedNamespaceComesBackWhileKubernetesServes(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 1, Config: apiServerClient + `clusters: [{name: main, backup: {store: "file:///backup", every: 24h, stream: 1s}}]`})
	a := c.Node("a")
	k := startKubeAPI(t, c, a)
	k.node.WriteFile("/k8s/config", `{apiVersion: v1, kind: Config, current-context: lab, contexts: [{name: lab, context: {cluster: lab, user: admin}}],
  clusters: [{name: lab, cluster: {server: "https://127.0.0.1:6443", certificate-authority: apiserver.crt}}], users: [{name: admin, user: {token: admin-secret}}]}`)
	kubeconfig := "--kubeconfig=" + k.node.Root + "/k8s/config"
	kubectl := func(input string, arguments ...string) string {
		t.Helper()
		cmd := exec.Command(need.Program(t, "kubectl"), append([]string{kubeconfig, "--cache-dir=" + k.node.Root + "/k8s/cache"}, arguments...)...)
		cmd.Stdin = strings.NewReader(input)
		result := k.node.Exec(cmd)
		expectExit(t, result, 0)
		return result.Stdout
	}
	kubectl(customKinds, "create", "-f", "-")
	kubectl("", "wait", "--for=condition=Established", "crd", "--all")
	k.node.Spawn(filepath.Join(filepath.Dir(need.Program(t, "kube-apiserver")), "kube-controller-manager"), kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=500", "--kube-api-burst=500", "--controllers=namespace,garbagecollector,serviceaccount,deployment,replicaset,endpoint,endpointslice")
	kubectl(shopObjects, "create", "-f", "-")
	// An owner may be younger than what it has adopted.
	kubectl("", "patch", "--namespace=shop", "secret/password", "--type=merge", "--patch", fmt.Sprintf(
		`{"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "adopter", "uid": %q}]}}`,
		kubectl("", "create", "--namespace=shop", "configmap", "adopter", "-o=jsonpath={.metadata.uid}")))
	objects := func() []string {
		const kinds = "deployments,replicasets,pods,services,endpoints,endpointslices,ingresses,configmaps,secrets,serviceaccounts,widgets"
		list := kubectl("", "get", kinds, "--namespace=shop", `-o=jsonpath={range .items[*]}{.kind}/{.metadata.name}/{.metadata.uid}/{.data}/{.spec.clusterIP}{"\n"}{end}`)
		return strings.Fields(list)
	}
	var before []string
	c.Eventually("the controllers have made their objects", func() error {
		if before = objects(); len(before) != 13 {
			return fmt.Errorf("there are %q", before)
		}
		return nil
	})

	// One connection sees the deletion and the return: this watch is never opened again.
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	watch, err := k.call(ctx, http.MethodGet, "/api/v1/namespaces/shop/configmaps?watch=1&fieldSelector=metadata.name=settings", "")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = watch.Close() }()
	whole := waitRestorable(c, a, a.Revision())
	var terminating struct {
		Metadata struct {
			ResourceVersion int64 `json:",string"`
		}
	}
	if err := json.Unmarshal([]byte(kubectl("", "delete", "--raw=/api/v1/namespaces/shop")), &terminating); err != nil {
		t.Fatal(err)
	}
	kubectl("", "delete", "namespace/shop-2", "namespace/stuck", "store/shop", "--wait=false")
	deleting := waitRestorable(c, a, terminating.Metadata.ResourceVersion)
	expectExit(t, a.Run("snapshot", "restore-keys", "--namespace=stuck", "--at", whole, "--yes"), 1, "is still Terminating")
	expectExit(t, a.Run("snapshot", "restore-keys", "--namespace=shop", "--at", deleting, "--yes"), 1, "already Terminating at this point",
		fmt.Sprintln("use --at", terminating.Metadata.ResourceVersion-1))
	expectExit(t, a.Run("snapshot", "restore-keys", "--namespace=shpo", "--yes"), 1, "no namespace shpo")

	runbook := runbookCommands(t, "operate/restoring-keys.md")
	if len(runbook) != 4 {
		t.Fatalf("the runbook has the commands %q", runbook)
	}
	kubectl("", runbook[0][1:]...)
	if left := objects(); len(left) != 0 {
		t.Fatalf("the deletion has left %q", left)
	}
	waitRestorable(c, a, a.Revision())
	asked := a.Run(runbook[1][1:]...)
	expectExit(t, asked, 1, "no namespace shop at this point", "use --at ")
	_, revision, _ := strings.Cut(strings.TrimSpace(asked.Stderr), "use --at ")
	restored := restoreKeysAfter(t, a, "true", append(runbook[2][3:len(runbook[2])-1], revision)...)
	expectExit(t, restored, 0, "/registry/services/specs/shop/web", "/registry/example.com/widgets/shop/one", "expires in 1h")
	if listed := kubectl("", runbook[3][1:]...); !strings.Contains(listed, "deployment.apps/web") {
		t.Errorf("the namespace holds %s", listed)
	}

	events := json.NewDecoder(watch)
	for _, want := range []string{"ADDED", "DELETED", "ADDED"} {
		var event struct {
			Type   string
			Object struct{ Metadata kubeMetadata }
		}
		if err := events.Decode(&event); err != nil || event.Type != want || event.Object.Metadata.Name != "settings" {
			t.Fatalf("the watch got %+v, want %s: %v", event, want, err)
		}
	}
	if strays := kubectl("", "get", "store,configmaps", "--all-namespaces", "--field-selector=metadata.name=shop", "-o=name"); strays != "" || strings.Contains(restored.Stdout, "shop-2") {
		t.Errorf("more than the namespace has come back: %s\n%s", strays, restored)
	}

	// Once the controllers have acted on it, they have seen all that came back, and have replaced none of it.
	kubectl("", "scale", "--namespace=shop", "deployment/web", "--replicas=3")
	c.Eventually("the same objects are there, and one more pod", func() error {
		now := objects()
		if len(now) != len(before)+1 || slices.ContainsFunc(before, func(object string) bool { return !slices.Contains(now, object) }) {
			return fmt.Errorf("there were %q, and are %q", before, now)
		}
		return nil
	})
	kubectl("", "wait", "--for=create", "ipaddress/"+kubectl("", "get", "service/web", "--namespace=shop", "-o=jsonpath={.spec.clusterIP}"))
}
