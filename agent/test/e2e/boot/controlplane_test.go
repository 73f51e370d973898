//go:build vm

package boot

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// release is a Kubernetes release, and the etcd and pause that its kubeadm asks for.
type release struct{ kubernetes, etcd, pause string }

var (
	// testdata/vm-kubeadm/etc/kubeadm/init.yaml names this one.
	oldRelease = release{"1.33.4", "3.5.21", "3.10"}
	newRelease = release{"1.34.3", "3.6.5", "3.10.1"}
)

// patchedEtcd is what the agent upgrades to.
const patchedEtcd = "3.5.36"

func (r release) directory() string { return "/opt/kubernetes-" + r.kubernetes }

func addEtcdImage(files vmFiles, version string) {
	files.addProgramImage("registry.k8s.io/etcd:"+version+"-0", need.Etcd(files.t, version))
}

// kubeadmImage has both releases' programs and container images, and an agent with no configuration.
func kubeadmImage(t *testing.T) string {
	files, pause := newVMFiles(t), buildPause(t)
	files.copy("testdata/vm-kubeadm", "/")
	for _, r := range []release{oldRelease, newRelease} {
		programs := need.Kubernetes(t, r.kubernetes)
		for _, program := range []string{"kubeadm", "kubelet", "kubectl"} {
			files.copy(filepath.Join(programs, program), filepath.Join(r.directory(), program))
		}
		for _, program := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
			files.addProgramImage("registry.k8s.io/"+program+":v"+r.kubernetes, filepath.Join(programs, program))
		}
		// kubeadm wants these two at hand, and neither is run.
		files.addProgramImage("registry.k8s.io/kube-proxy:v"+r.kubernetes, pause)
		files.addProgramImage("registry.k8s.io/pause:"+r.pause, pause)
		addEtcdImage(files, r.etcd)
	}
	addEtcdImage(files, patchedEtcd)
	return files.build()
}

// controlPlane is a VM for kubeadm, with one volume.
type controlPlane struct {
	*vm
	name, address string
}

// bootControlPlane boots cp-1 or cp-2 from a copy of the image, and takes step 1 of docs/start/kubeadm.md.
func bootControlPlane(t *testing.T, image string, number int, network []string) controlPlane {
	own := t.TempDir()
	run(t, "cp", "--recursive", "--sparse=always", "--no-target-directory", image, own)
	// The machine's clock counts its instructions. So on a busy host it runs slower, and nothing in it times out.
	v := bootWithDevices(t, own, append(network, "-smp", "1", "-icount", "shift=0"), blankDisk(t, volumeSerial))
	c := controlPlane{v, fmt.Sprint("cp-", number), fmt.Sprint("192.0.2.1", number)}
	c.patience = 45 * time.Minute
	// kubeadm insists on a default route. This one leads nowhere.
	c.write("/etc/systemd/network/cable.network", "[Match]\nDriver=virtio_net\n[Network]\nGateway=192.0.2.1\nAddress="+c.address+"/24\n")
	c.sh(fmt.Sprintf("hostnamectl hostname %s; echo %s %[1]s >>/etc/hosts; systemctl enable --now systemd-networkd", c.name, c.address))
	c.sh(`mkdir -p /etc/etcdboot
sed -e 's/^platform: cloud-init/platform: none/' -e 's,device: /dev/xvdv,serial: ` + volumeSerial + `,' \
  $(find /usr/share/doc/etcdboot -name kubeadm-external.yaml) >/etc/etcdboot/config.yaml
systemctl start etcdboot`)
	return c
}

func (c controlPlane) install(r release, programs ...string) {
	for _, program := range programs {
		c.sh(fmt.Sprintf("ln -sf %s/%s /usr/local/bin/", r.directory(), program))
	}
}

// step runs what a user would type, once, and logs how long it took.
func (c controlPlane) step(script string) {
	c.t.Helper()
	began := time.Now()
	c.sh(script)
	c.t.Logf("%s: %s: %s", c.name, script, time.Since(began).Round(time.Second))
}

// provision is steps 3 and 4 of docs/start/kubeadm.md.
func (c controlPlane) provision(r release, kubeadm string) {
	c.t.Helper()
	c.install(r, "kubeadm", "kubelet", "kubectl")
	c.step("etcdboot is-new")
	c.step(kubeadm)
	c.sh(fmt.Sprintf(`mkdir -p %s; cd %[1]s; pki=/etc/kubernetes/pki
ln -sf $pki/etcd/ca.crt; ln -sf $pki/apiserver-etcd-client.crt client.crt; ln -sf $pki/apiserver-etcd-client.key client.key`, clientDir))
	c.await("", "etcdboot", "status")
}

// kubectl asks the machine's own API server.
func (c controlPlane) kubectl(args ...string) []string {
	return append([]string{"kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", "--server=https://" + c.address + ":6443"}, args...)
}

// awaitAPI is for after a restart of etcd, which the API server takes a while to notice.
func (c controlPlane) awaitAPI() {
	c.t.Helper()
	c.await("ok", "curl", "--silent", "--fail", "--cacert", "/etc/kubernetes/pki/ca.crt", "https://"+c.address+":6443/readyz")
	c.await("", c.kubectl("wait", "--for=condition=Ready", "node/"+c.name)...)
}

// initControlPlane founds a cluster of the old release, and stores keys and a ConfigMap in it.
func initControlPlane(t *testing.T, image string, network []string) controlPlane {
	c := bootControlPlane(t, image, 1, network)
	c.provision(oldRelease, "kubeadm init --config /etc/kubeadm/init.yaml")
	writeKeys(t, c)
	c.sh(strings.Join(c.kubectl("create", "configmap", "from-before"), " "))
	return c
}

// joinControlPlane adds cp-2, with the new release.
func joinControlPlane(first controlPlane, image string, network []string) controlPlane {
	first.awaitAPI()
	first.step("kubeadm init phase upload-certs --upload-certs --config /etc/kubeadm/init.yaml")
	c := bootControlPlane(first.t, image, 2, network)
	// Each clock falls behind the host's at its own pace.
	c.sh("date --set @" + first.sh("date +%s"))
	c.provision(newRelease, "kubeadm join --config /etc/kubeadm/join.yaml")
	return c
}

// upgrade takes the control plane to the new release.
func (c controlPlane) upgrade(flags string) {
	c.t.Helper()
	c.awaitAPI()
	c.install(newRelease, "kubeadm")
	// There is no CoreDNS to check, and kubeadm's trial Job needs a pod network.
	const ignored = " --ignore-preflight-errors=CreateJob,CoreDNSUnsupportedPlugins,CoreDNSMigration "
	c.step("kubeadm upgrade apply v" + newRelease.kubernetes + " --yes --patches /etc/kubeadm/patches" + ignored + flags)
}

// upgradeKubelet comes after upgrade. The new kubelet may restart every static pod.
func (c controlPlane) upgradeKubelet() {
	c.t.Helper()
	c.install(newRelease, "kubelet", "kubectl")
	c.step("systemctl restart kubelet")
}

// adopt is "Handing etcd to the agent" in docs/start/kubeadm.md.
func (c controlPlane) adopt() {
	c.t.Helper()
	c.write("/etc/etcdboot/config.d/local.yaml", `platform: none
kubernetes: {kubeconfig: /etc/kubernetes/admin.conf}
clusters:
  - name: main
    backup: {store: "file:///var/backups/etcd"}
    volume: {device: null, serial: `+volumeSerial+"}\n")
	c.sh("systemctl stop etcdboot && mv /etc/etcdboot/config.yaml /root/")
	c.step("etcdboot adopt --from kubeadm --allow-downtime")
	expectContains(c.t, c.sh("cat "+etcdManifest), "Written by etcdboot")
	c.await("", "etcdboot", "status")
}

// awaitEtcd waits until the machine's etcd is of this version, and its agent is content.
func (c controlPlane) awaitEtcd(version string) {
	c.t.Helper()
	c.await(`"etcdserver":"`+version+`"`, "curl", "--silent", "--cacert", clientDir+"/ca.crt",
		"--cert", clientDir+"/client.crt", "--key", clientDir+"/client.key", "https://127.0.0.1:2379/version")
	c.await(version, "etcdboot", "status")
}
