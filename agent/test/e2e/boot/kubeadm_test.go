package boot

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

const (
	// kubeadmEtcd is of the series that kubeadm's flags are written for.
	kubeadmEtcd  = "3.6.17"
	etcdManifest = "/etc/kubernetes/manifests/etcd.yaml"
	roleMark     = "node-role.kubernetes.io/control-plane"
)

func bindProgram(path, name string) string { return "--bind-ro=" + path + ":/usr/local/bin/" + name }

// standInKubelet has the machine keep the commands of these static pods running, from its next boot on.
func standInKubelet(m *nspawn.Machine, pods ...string) {
	m.Copy(nspawn.Checkout("agent/test/e2e/boot/testdata/run-manifest"), "/usr/local/bin/run-manifest")
	m.Write("/etc/systemd/system/pod@.service", "[Service]\nExecStart=/usr/local/bin/run-manifest /etc/kubernetes/manifests/%i.yaml\n", 0o644)
	for _, pod := range pods {
		m.Write("/etc/systemd/system/multi-user.target.d/"+pod+".conf", "[Unit]\nWants=pod@"+pod+".service\n", 0o644)
	}
}

func kubeadmConfiguration(m *nspawn.Machine, all []*nspawn.Machine) string {
	var peers []string
	for _, peer := range all {
		peers = append(peers, fmt.Sprintf("%s=https://%s:2380", peer.Name, peer.Address))
	}
	return fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %s}
nodeRegistration: {name: %s, criSocket: "unix:///run/none.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: KUBEADM_VERSION
controlPlaneEndpoint: %s:6443
etcd:
  local:
    dataDir: %s/data
    imageTag: %s-0
    extraArgs: [{name: initial-cluster, value: %q}]
`, m.Address, m.Name, all[0].Address, mountPoint, kubeadmEtcd, strings.Join(peers, ","))
}

// firstBoot is the provisioning that must not run twice.
const firstBoot = `#!/bin/sh
set -e
echo cloud-init >>/var/log/first-boot
etcdboot is-new || exit 0
ls -A /mnt/etcd-main/data >/var/log/before-kubeadm 2>/dev/null || true
echo kubeadm >>/var/log/first-boot
for phase in "certs all" "kubeconfig all" "etcd local" "control-plane apiserver"; do
	kubeadm init phase $phase --config /root/kubeadm.yaml
done
`

// controlPlanes boots machines that kubeadm provisions. Only the first runs the API server.
// Those after the founders get their certificates, and no etcd.
func controlPlanes(t *testing.T, count, founders int) []*nspawn.Machine {
	n := nspawn.NewNetwork(t)
	var disks []string
	for range count {
		disks = append(disks, n.Disk(diskSize))
	}
	bakeImage(t, n, read(t, nspawn.Checkout("images/kubernetes/kubeadm-external.yaml")))
	var machines []*nspawn.Machine
	for i := range count {
		machines = append(machines, n.Machine(fmt.Sprint("cp-", i+1)))
	}
	release := strings.TrimSpace(run(t, need.Program(t, "kubeadm"), "version", "--output=short"))
	release, _, _ = strings.Cut(release, "-")
	for i, m := range machines {
		m.Options = []string{attach(disks[i], dataDevice), bindProgram(need.Etcd(t, kubeadmEtcd), "etcd"), "--capability=CAP_NET_ADMIN"}
		for _, program := range []string{"kubeadm", "kubectl", "kube-apiserver"} {
			m.Options = append(m.Options, bindProgram(need.Program(t, program), program))
		}
		m.Write("/root/kubeadm.yaml", strings.Replace(kubeadmConfiguration(m, machines[:founders]), "KUBEADM_VERSION", release, 1), 0o644)
		if i < founders {
			m.Seed("i-"+m.Name, firstBoot)
		} else {
			m.Seed("i-"+m.Name, strings.Replace(firstBoot, `"etcd local"`, "", 1))
		}
		standInKubelet(m, "etcd")
		// kubeadm insists on a default route. This one leads nowhere.
		m.Provision("ip", "route", "add", "default", "via", nspawn.Gateway)
	}
	standInKubelet(machines[0], "kube-apiserver")

	// Cluster API hands every control plane the same CAs.
	machines[0].Provision("sh", "-ec", "for ca in ca etcd-ca front-proxy-ca; do kubeadm init phase certs $ca --config /root/kubeadm.yaml; done")
	shared := t.TempDir()
	must(t, os.CopyFS(shared, os.DirFS(machines[0].Root.Path("/etc/kubernetes/pki"))))
	for _, m := range machines {
		m.Copy(shared, "/etc/kubernetes/pki")
	}
	issueClient(t, shared+"/etcd")
	for _, m := range machines {
		m.Copy(shared+"/etcd", clientDir)
		m.Boot()
	}
	return machines
}

func kubectl(args ...string) []string {
	return append([]string{"kubectl", "--kubeconfig=/etc/kubernetes/super-admin.conf", "--request-timeout=20s"}, args...)
}

// registerNode does what a kubelet does, which may not include control-plane marks.
func registerNode(api *nspawn.Machine, name string) {
	api.Write("/root/node.yaml", fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {kubernetes.io/hostname: %[1]s}}}", name), 0o644)
	api.Await("/"+name, kubectl("apply", "--filename=/root/node.yaml")...)
}

// mirrorPod publishes one of the machine's static pods, as a kubelet does.
func mirrorPod(t *testing.T, m *nspawn.Machine, manifest string) {
	t.Helper()
	var pod corev1.Pod
	must(t, yaml.UnmarshalStrict([]byte(m.Run("cat", manifest)), &pod))
	pod.Name, pod.Spec.NodeName = pod.Name+"-"+m.Name, m.Name
	pod.Annotations[corev1.MirrorPodAnnotationKey] = "mirror"
	mirror, err := yaml.Marshal(pod)
	must(t, err)
	m.Write("/root/mirror.yaml", string(mirror), 0o644)
	m.Await(pod.Name, kubectl("apply", "--validate=strict", "--filename=/root/mirror.yaml")...)
}

// handOver takes a machine from external to managed membership.
func handOver(t *testing.T, m *nspawn.Machine, flags ...string) {
	t.Helper()
	m.Run("systemctl", "stop", "etcdboot")
	m.Run("mv", "/etc/etcdboot/config.yaml", "/root/")
	m.Write("/etc/etcdboot/config.d/site.yaml", "platform: cloud-init\nkubernetes: {kubeconfig: /etc/kubernetes/admin.conf}\n", 0o644)
	m.Run(append([]string{"etcdboot", "adopt", "--from", "kubeadm"}, flags...)...)
	expectContains(t, m.Run("cat", etcdManifest), "Written by etcdboot")
	m.Await("", "etcdboot", "status")
}

func removeMember(t *testing.T, through shell, id string) {
	t.Helper()
	nspawn.Eventually(t, func() error {
		out, err := curlEtcd(through, "cluster/member/remove", fmt.Sprintf(`{"ID":%q}`, id))
		if strings.Contains(out, "member not found") {
			return nil
		}
		return err
	})
}

func TestARebootDuringNetworkTroubleIsNoFirstBoot(t *testing.T) {
	t.Parallel()
	machines := controlPlanes(t, 3, 3)
	api, troubled := machines[0], machines[2]
	names := []string{"cp-1", "cp-2", "cp-3"}

	t.Log("kubeadm builds the cluster on the volumes that the agents mounted")
	members := voters(t, api, names...)
	if found := api.Run("cat", "/var/log/before-kubeadm"); found != "" {
		t.Errorf("kubeadm's preflight check wants an empty data directory, and it held %s", found)
	}
	api.Await("ok", kubectl("get", "--raw=/readyz")...)
	api.Await("", "kubeadm", "init", "phase", "upload-config", "kubeadm", "--config=/root/kubeadm.yaml")
	registerNode(api, troubled.Name)
	troubled.Run("kubeadm", "init", "phase", "mark-control-plane", "--config=/root/kubeadm.yaml")
	api.Await("", kubectl("annotate", "--overwrite", "node", troubled.Name, "cluster.x-k8s.io/machine=cp-xyz")...)
	troubled.Await("cp-xyz", "cat", "/var/lib/etcdboot/kubernetes-node.json")
	writeKeys(t, api)
	nspawn.Eventually(t, func() error {
		out, err := api.Try("etcdboot", "status")
		if err == nil && (strings.Contains(out, "no agent") || strings.Contains(out, "its agent")) {
			err = fmt.Errorf("with no 'members', the agents do not find each other:\n%s", out)
		}
		return err
	})
	api.Await("", "etcdboot", "snapshot", "save")
	kubeadms := troubled.Run("cat", etcdManifest)

	t.Log("cloud-init takes a reboot with no network for a first boot, and the agent knows better")
	rebootInTrouble := func(instanceID string) {
		troubled.Run("sync", "--file-system", "/")
		troubled.CutPower(mountPoint)
		troubled.Plug(false)
		troubled.Seed(instanceID, firstBoot)
		troubled.Boot()
		troubled.Await("done", "cloud-init", "status")
	}
	rebootInTrouble("i-unknown")
	if log := troubled.Run("cat", "/var/log/first-boot"); log != "cloud-init\nkubeadm\ncloud-init" {
		t.Fatalf("first-boot provisioning went: %q", log)
	}
	if manifest := troubled.Run("cat", etcdManifest); manifest != kubeadms {
		t.Errorf("kubeadm's manifest became:\n%s", manifest)
	}
	troubled.Plug(true)
	expectVoters(t, troubled, members)

	t.Log("with no volume and no agent, kubeadm's manifest starts no etcd")
	troubled.Run("systemctl", "stop", "etcdboot", "pod@etcd")
	troubled.Run("umount", mountPoint)
	troubled.Run("systemctl", "start", "pod@etcd")
	troubled.Await(mountPoint+"/data is not a directory", "journalctl", "--boot", "--unit=pod@etcd")
	if out, err := troubled.Try("etcdboot", "is-new"); err == nil {
		t.Errorf("without its volume the node is %s", out)
	}
	troubled.Run("systemctl", "start", "etcdboot")
	expectVoters(t, troubled, members)

	t.Log("the agents take over the members and the manifests")
	for _, m := range machines {
		handOver(t, m)
	}
	expectVoters(t, api, members)

	t.Log("a member that was removed meanwhile rejoins, and its new Node gets its marks back")
	rebootInTrouble("i-unknown-again")
	removeMember(t, api, members[troubled.Name])
	api.Await("", kubectl("delete", "--ignore-not-found", "node", troubled.Name)...)
	troubled.Plug(true)
	rejoined := voters(t, api, names...)
	if rejoined[troubled.Name] == members[troubled.Name] {
		t.Fatal("the removed member has its old ID")
	}
	expectKeys(t, troubled)
	registerNode(api, troubled.Name)
	node := api.Await("cp-xyz", kubectl("get", "node", troubled.Name, "--output=yaml")...)
	expectContains(t, node, roleMark+`: ""`, "key: "+roleMark, "exclude-from-external-load-balancers")
	if runs := troubled.Run("grep", "--count", "kubeadm", "/var/log/first-boot"); runs != "1" {
		t.Errorf("kubeadm ran %s times", runs)
	}

	t.Log("when something keeps removing the member, the agent stops and says so")
	nspawn.Eventually(t, func() error {
		status := property(troubled, "etcdboot", "StatusText")
		if strings.Contains(status, "refus") && strings.Contains(status, "remov") {
			return nil
		}
		for _, member := range callEtcd[memberList](t, api, "cluster/member/list", "{}").Members {
			if member.Name == troubled.Name && !member.IsLearner {
				removeMember(t, api, member.ID)
			}
		}
		return fmt.Errorf("the agent's status is %q", status)
	})
	voters(t, api, "cp-1", "cp-2")

	t.Log("kubeadm finds a member through the agent's manifest, and removes it")
	leaving := machines[1]
	mirrorPod(t, api, etcdManifest)
	mirrorPod(t, leaving, etcdManifest)
	mirrorPod(t, leaving, "/etc/kubernetes/manifests/kube-apiserver.yaml")
	leaving.Run("systemctl", "stop", "etcdboot")
	registerNode(api, leaving.Name)
	leaving.Write("/var/lib/kubelet/instance-config.yaml", "containerRuntimeEndpoint: unix:///run/none.sock\n", 0o644)
	leaving.Run("kubeadm", "init", "phase", "upload-config", "kubelet", "--config=/root/kubeadm.yaml")
	expectContains(t, leaving.Run("kubeadm", "reset", "phase", "remove-etcd-member"), mountPoint+"/data")
	voters(t, api, "cp-1")
}
