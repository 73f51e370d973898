package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestAClientAndTheAPIServerConnectByTheBook(t *testing.T) {
	t.Parallel()
	const page = "start/clients.md"
	examples := yamlIn(t, page, 2)
	c := lab.Up(t, lab.Options{Members: 3, Systemd: true})
	a, app := c.Node("a"), c.AddNode("app")
	// etcd may drop a write during an election.
	put := scriptsIn(t, page, "On a member", 1)[0]
	c.Eventually("a member takes the write", func() error { return a.TryShell(put) })

	remote := scriptsIn(t, page, "From another machine", 2)
	a.Shell("cd /root\n" + remote[0])
	for _, file := range []string{"/root/ca.crt", "/root/app.crt", "/root/app.key"} {
		app.WriteFile(file, a.ReadFile(file))
	}
	expectOutput(t, app, "cd /root\n"+withLabAddresses(c, remote[1]), "greeting\nhello")

	c.Layer("20-apiserver", examples[0])
	c.Eventually("the agent issues the API server's certificate", func() error { return a.TryShell("test -s /etc/kubernetes/pki/apiserver-etcd-client.crt") })
	a.Shell(scriptsIn(t, page, "kube-apiserver", 1)[0])
	flags := regexp.MustCompile(`(?m)^--etcd-.*`).FindAllString(withLabAddresses(c, checkoutFile(t, "docs/"+page)), -1)
	if len(flags) != 4 {
		t.Fatalf("the page has the flags %q, want four", flags)
	}
	for _, program := range []string{"kube-apiserver", "kubeadm"} {
		a.Install(need.Program(t, program), "/usr/bin/"+program)
	}
	// Without a version, kubeadm asks the internet for one.
	a.WriteFile("/root/kubeadm.yaml", withLabAddresses(c, examples[1])+"kubernetesVersion: "+a.Shell("kubeadm version -o short")+
		"\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nlocalAPIEndpoint: {advertiseAddress: "+a.Address+"}\n")
	a.Shell("kubeadm init phase control-plane apiserver --config /root/kubeadm.yaml")
	for _, flag := range flags {
		if manifest := a.ReadFile("/etc/kubernetes/manifests/kube-apiserver.yaml"); !strings.Contains(manifest, flag+"\n") {
			t.Errorf("kubeadm does not write %s:\n%s", flag, manifest)
		}
	}
	a.Spawn("/usr/bin/kube-apiserver", append(flags, "--bind-address=127.0.0.1", "--advertise-address="+a.Address, "--cert-dir=/root", "--service-cluster-ip-range=10.96.0.0/24",
		// The serving key, which it makes first, will do for service accounts.
		"--service-account-issuer=test", "--service-account-key-file=/root/apiserver.key", "--service-account-signing-key-file=/root/apiserver.key")...)
	c.Eventually("the API server stores its namespaces", func() error {
		return a.TryShell("etcdboot etcdctl get --keys-only /registry/namespaces/default | grep -q default")
	})
}
