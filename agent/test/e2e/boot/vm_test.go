//go:build vm

package boot

import (
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const volumeSerial = "vol0123456789abcdef0"

// staticPodImage is a cluster of one, whose etcd the kubelet runs.
func staticPodImage(t *testing.T) string {
	files, ca := newVMFiles(t), newCA(t)
	files.copy("testdata/vm-static-pod", "/")
	files.copy(ca, clientDir)
	files.copy(ca, "/etc/etcdboot/pki")
	files.addProgramImage("registry.k8s.io/etcd:"+kubeadmEtcd+"-0", need.Etcd(t, kubeadmEtcd))
	return files.build()
}

func TestVMKeepsItsKeysOnAnNVMeDiskUnderARealKubelet(t *testing.T) {
	need.Root(t)
	image := staticPodImage(t)
	volume, decoy := blankDisk(t, volumeSerial), blankDisk(t, "vol0fedcba9876543210")

	t.Log("first boot")
	v := bootVM(t, image, volume, decoy)
	v.awaitPod()
	members := voters(t, v, "a")
	writeKeys(t, v)
	v.await("voting", "systemctl", "show", "--property=StatusText", "etcdboot")
	// From now on the volume is there before the agent is.
	v.await("", "sh", "-ec", `systemctl disable etcdboot; echo "UUID=$(findmnt -no UUID $0) $0 auto nofail,x-systemd.device-timeout=0" >>/etc/fstab`, mountPoint)
	v.powerOff()

	t.Log("with its disk and no agent, the kubelet starts no etcd; it does once the agent has come")
	v = bootVM(t, image, volume, decoy)
	v.await("", "test", "-d", mountPoint+"/data/member/wal")
	v.startKubelet()
	v.await("", "sh", "-c", "pgrep --exact etcd || journalctl --boot --unit=kubelet --grep='hostPath type check failed.*etcdboot-permits'")
	if out, err := v.Try("pgrep", "--list-full", "--exact", "etcd"); err == nil {
		t.Fatalf("etcd runs: %s", out)
	}
	v.await("", "systemctl", "enable", "--now", "etcdboot")
	v.await("voting", "systemctl", "show", "--property=StatusText", "etcdboot")
	expectVoters(t, v, members)
	etcd := v.await("", "pgrep", "--exact", "etcd")
	v.await("", "systemctl", "restart", "etcdboot", "kubelet")
	v.await("voting", "systemctl", "show", "--property=StatusText", "etcdboot")
	v.awaitPod()
	if now := v.await("", "pgrep", "--exact", "etcd"); now != etcd {
		t.Errorf("etcd was process %s, and after a restart of the agent and the kubelet is %s", etcd, now)
	}
	v.await("", "sed", "-i", "$d", "/etc/fstab")
	v.powerOff()

	t.Log("without its disk, the kubelet has the manifest and starts no etcd")
	v = bootVM(t, image, decoy)
	v.startKubelet()
	v.await(volumeSerial, "systemctl", "show", "--property=StatusText", "etcdboot")
	v.await("", "journalctl", "--boot", "--unit=kubelet", "--grep=hostPath type check failed")
	if out, err := v.Try("pgrep", "--list-full", "--exact", "etcd"); err == nil {
		t.Errorf("etcd runs: %s", out)
	}
	if out := v.await("", "find", mountPoint, "-mindepth", "1"); out != "" {
		t.Errorf("the root disk holds:\n%s", out)
	}
	v.cutPower()

	t.Log("with the disks in the other order, it is the same member with the same keys")
	v = bootVM(t, image, decoy, volume)
	v.awaitPod()
	expectVoters(t, v, members)
	expectKeys(t, v)
	run(t, "cmp", "--bytes=1048576", decoy, "/dev/zero")
}
