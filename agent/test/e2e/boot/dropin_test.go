//go:build vm

package boot

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// kopsPod is etcd-manager's pod as kops 1.35 writes it, with the drop-in's image. /opt is filled already, and the cloud is the fake one.
const kopsPod = `apiVersion: v1
kind: Pod
metadata: {name: etcd-manager-KEY, namespace: kube-system}
spec:
  hostNetwork: true
  hostPID: true
  priorityClassName: system-cluster-critical
  containers:
    - name: etcd-manager
      image: localhost/etcdboot-kops:` + version + `
      command: COMMAND
      env:
        - {name: ETCD_MANAGER_DAILY_BACKUPS_RETENTION, value: 90d}
        - {name: AWS_ENDPOINT_URL, value: "http://127.0.0.1:8100"}
        - {name: AWS_EC2_METADATA_SERVICE_ENDPOINT, value: "http://127.0.0.1:8101"}
      securityContext: {privileged: true}
      volumeMounts:
        - {name: rootfs, mountPath: /rootfs}
        - {name: run, mountPath: /run}
        - {name: pki, mountPath: /etc/kubernetes/pki/etcd-manager}
        - {name: opt, mountPath: /opt}
        - {name: varlogetcd, mountPath: /var/log/etcd.log}
  volumes:
    - {name: rootfs, hostPath: {path: /, type: Directory}}
    - {name: run, hostPath: {path: /run, type: DirectoryOrCreate}}
    - {name: pki, hostPath: {path: /etc/kubernetes/pki/etcd-manager-KEY, type: DirectoryOrCreate}}
    - {name: opt, hostPath: {path: /opt}}
    - {name: varlogetcd, hostPath: {path: /var/log/etcd-KEY.log, type: FileOrCreate}}
`

const kopsFlags = "--backup-store=s3://state/backups/etcd/KEY --containerized=true --dns-suffix=.internal.k8s.test --v=6 --volume-name-tag=k8s.io/etcd/KEY " +
	"--volume-provider=aws --volume-tag=k8s.io/etcd/KEY --volume-tag=k8s.io/role/control-plane=1 --volume-tag=kubernetes.io/cluster/k8s.test=owned "

func kopsImage(t *testing.T) string {
	files, cloud := newVMFiles(t), filepath.Join(t.TempDir(), "kopscloud")
	run(t, "env", "CGO_ENABLED=0", "go", "build", "-o", cloud, "./testdata/kopscloud")
	files.copy(cloud, "/usr/local/bin/kopscloud")
	files.copy(need.Etcd(t, "3.6.17"), "/opt/etcd-v3.6.12/etcd")
	files.addImage(artifact(t, "kops.tar"))
	// main has the command of kops 1.35 and later, and events that of 1.30.
	for key, command := range map[string]string{
		"main": "[/go-runner, --log-file=/var/log/etcd.log, --also-stdout, /ko-app/etcd-manager, '" + strings.ReplaceAll(kopsFlags+
			"--cluster-name=etcd --client-urls=https://__name__:4001 --peer-urls=https://__name__:2380 --grpc-port=3996", " ", "', '") + "']",
		"events": "[/bin/sh, -c, 'mkfifo /tmp/pipe; (tee -a /var/log/etcd.log < /tmp/pipe & ) ; exec /etcd-manager " + kopsFlags +
			"--cluster-name=etcd-events --client-urls=https://__name__:4002 --peer-urls=https://__name__:2381 --grpc-port=3997 > /tmp/pipe 2>&1']",
	} {
		files.write("/etc/kubernetes/manifests/etcd-"+key+".manifest", strings.ReplaceAll(strings.Replace(kopsPod, "COMMAND", command, 1), "KEY", key))
		for _, name := range []string{"etcd-clients-ca", "etcd-peers-ca"} {
			ca, to := newCA(t), "/etc/kubernetes/pki/etcd-manager-"+key+"/"+name
			files.copy(ca+"/ca.crt", to+".crt")
			files.copy(ca+"/ca.key", to+".key")
		}
	}
	return files.build()
}

func TestVMRunsTheKopsDropInUnderARealKubelet(t *testing.T) {
	need.Root(t)
	image := kopsImage(t)
	disks := []string{blankDisk(t, "vol00000000000000001"), blankDisk(t, "vol00000000000000002")}
	boot := func() *vm {
		v := bootVM(t, image, disks...)
		v.sh("systemctl disable --now etcdboot; ip address add 192.0.2.10/32 dev lo; systemd-run /usr/local/bin/kopscloud")
		v.startKubelet()
		return v
	}
	// inPod is 'kubectl exec', by the runtime that the kubelet would ask.
	inPod := func(key string, argv ...string) []string {
		const script = `for id in $(ctr -n k8s.io tasks list -q); do
			if ctr -n k8s.io containers info $id | grep -q "pki/etcd-manager-$0"; then exec ctr -n k8s.io tasks exec --exec-id test-$$ $id "$@"; fi
		done; exit 1`
		return append([]string{"sh", "-c", script, key}, argv...)
	}
	// onLoopback calls main as the API server does.
	onLoopback := func(call string) []string {
		const pki = "/var/lib/etcdboot-kops/main/main/pki/"
		return []string{
			"curl", "--silent", "--fail", "--cacert", "/etc/kubernetes/pki/etcd-manager-main/etcd-clients-ca.crt", "--cert", pki + "client.crt", "--key", pki + "client.key",
			"--data", fmt.Sprintf(`{"key":%q,"value":%q}`, encode("key"), encode("kept")), "https://127.0.0.1:4001/v3/kv/" + call,
		}
	}

	t.Log("both clusters are founded, on volumes that the host has mounted")
	v := boot()
	for key, member := range map[string]string{"main": "etcd-a", "events": "etcd-events-a"} {
		v.await("voting", "cat", "/var/log/etcd-"+key+".log")
		v.await(member, inPod(key, "etcdboot", "status")...)
	}
	v.sh(`for id in 1 2; do findmnt /mnt/master-vol-0000000000000000$id; test -s /mnt/master-vol-0000000000000000$id/state; done`)
	if hosts := v.sh("cat /etc/hosts"); strings.Contains(hosts, "etcd-a") {
		t.Errorf("the host's /etc/hosts holds:\n%s", hosts)
	}
	v.await("revision", onLoopback("put")...)

	t.Log("a pod that is killed comes back, beside the host's mount")
	v.sh("pkill --signal KILL --full 'volume-name-tag=k8s.io/etcd/[m]ain'")
	v.await("2", "grep", "--count", "standing in", "/var/log/etcd-main.log")
	v.await(encode("kept"), onLoopback("range")...)
	v.cutPower()

	t.Log("so it does after a power cut")
	boot().await(encode("kept"), onLoopback("range")...)
}
