package kopslab_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/kopslab"
)

func TestEtcdManagerKeepsBothClustersThroughReplacedMachines(t *testing.T) {
	t.Parallel()
	s := kopslab.Up(t, kopslab.Options{Grace: time.Second, Flags: []string{"--backup-interval=2s"}}, kopslab.ManagerImage)
	before, main := s.WaitAllHealthy(), s.Etcd(kopslab.Main)
	for _, e := range s.Etcds() {
		e.WriteKeys(5)
	}
	a := s.Machine("a")
	if name := main.Host("b"); strings.Contains(a.ReadFile("/etc/hosts"), name) || !strings.Contains(a.Pod(kopslab.Main).ReadFile("/etc/hosts"), name) {
		t.Errorf("expected %s in the pod's hosts file alone", name)
	}
	if files := a.Shell(`ls "$1" | xargs`, main.Volume("a").MountPoint()); files != "data lost+found pki state" {
		t.Errorf("the host sees %q on the volume", files)
	}

	s.Machine("b").Terminate()
	s.Launch("b", kopslab.ManagerImage)
	s.WaitAllHealthy()
	s.Machine("c").Destroy()
	s.Launch("c", kopslab.ManagerImage)
	if after := s.WaitAllHealthy(); !reflect.DeepEqual(after, before) || before[kopslab.Main].ClusterID == before[kopslab.Events].ClusterID {
		t.Fatalf("the clusters were %v, and are %v", before, after)
	}
	for _, e := range s.Etcds() {
		e.CheckKeys()
	}

	backup := main.WaitBackup()
	main.RestoreBackup(backup)
	var command struct {
		Timestamp     string
		RestoreBackup struct {
			Backup      string
			ClusterSpec struct{ MemberCount int }
		}
	}
	for key, content := range main.Objects() {
		if strings.HasPrefix(key, "control/") && strings.HasSuffix(key, "Z-000000/_command.json") {
			_ = json.Unmarshal([]byte(content), &command)
		}
	}
	if r := command.RestoreBackup; command.Timestamp == "" || r.Backup != backup || r.ClusterSpec.MemberCount != 3 {
		t.Errorf("the command to restore %s is %+v", backup, command)
	}
	if denied := s.Denied(); len(denied) > 0 {
		t.Errorf("kops's role denied %v", denied)
	}
}

func TestEtcdManagerFoundsAnEmptyClusterWhenItsMarkerIsGone(t *testing.T) {
	t.Parallel()
	s := kopslab.Up(t, kopslab.Options{Form: kopslab.Kops130, Etcd: "3.5.21", Members: []string{"a"}, Clusters: []kopslab.Key{kopslab.Main}}, kopslab.ManagerImage)
	a, main := s.Machine("a"), s.Etcd(kopslab.Main)
	if version := a.Status().Version; version != "3.5.36" {
		t.Errorf("the spec's 3.5.21 runs etcd %s, want the newest patch", version)
	}
	key := s.WriteValue("kept")
	a.Pod(kopslab.Main).Restart()
	s.CheckKeys()

	old := s.WaitHealthy()
	main.DeleteObject(kopslab.CreatedKey)
	s.Eventually("another cluster runs", func() error {
		now, err := s.Healthy()
		if err == nil && now.ClusterID == old.ClusterID {
			err = errors.New("it is the old one")
		}
		return err
	})
	if read, err := s.Client().Get(t.Context(), key); err != nil || read.Count != 0 {
		t.Errorf("the new cluster has %v (%v), want nothing", read, err)
	}
	a.Shell(`test -d "$1"/data-trashcan/*/member`, main.Volume("a").MountPoint())
}

func TestEtcdManagerStartsEtcdFromItsStateAlone(t *testing.T) {
	t.Parallel()
	s := kopslab.Up(t, kopslab.Options{Form: kopslab.Kops133, Etcd: "3.7.4", Members: []string{"a"}, Clusters: []kopslab.Key{kopslab.Main}}, kopslab.ManagerImage)
	a, main := s.Machine("a"), s.Etcd(kopslab.Main)
	s.WriteKeys(3)
	a.PowerCut()
	mend := s.BreakStore("")
	a.PowerOn()
	s.CheckKeys()
	mend()

	state := main.Volume("a").MountPoint() + "/state"
	a.Shell(`mv "$1" "$1.aside"`, state)
	a.Pod(kopslab.Main).Kill()
	s.Eventually("the manager listens", func() error {
		conn, err := s.Dial(t.Context(), "tcp", fmt.Sprint(a.Address, ":", main.ManagerPort))
		if err != nil {
			return err
		}
		return conn.Close()
	})
	s.Consistently(3*time.Second, "no etcd runs", func() error {
		if pids := a.EtcdPIDs(); pids != nil {
			return fmt.Errorf("%v does", pids)
		}
		return nil
	})
	a.Shell(`mv "$1.aside" "$1"`, state)
	a.Pod(kopslab.Main).Kill()
	s.CheckKeys()
	if pids := a.EtcdPIDs(); len(pids) != 1 {
		t.Errorf("the etcds are %v, want one", pids)
	}
}

// The first process ignores SIGTERM, and its child would note one.
const stubbornPod = `
metadata: {name: stubborn}
spec:
  hostNetwork: true
  hostPID: true
  containers:
    - name: shell
      image: etcd-manager
      securityContext: {privileged: true}
      env: [{name: WORD, value: hello}]
      volumeMounts: [{name: root, mountPath: /rootfs}, {name: gate, mountPath: /gate}]
      command:
        - sh
        - -c
        - |
          mkfifo /tmp/never
          sh -c 'trap "echo child got TERM" TERM; echo $$$$ >/gate/child; read x <>/tmp/never' &
          trap 'echo first got TERM' TERM
          echo ready
          while :; do wait; done
  volumes: [{name: root, hostPath: {path: /}}, {name: gate, hostPath: {path: /gate, type: Directory}}]
`

func TestAContainerIsCutOffFromItsHostAsUnderAKubelet(t *testing.T) {
	t.Parallel()
	const manifest = "/etc/kubernetes/manifests/stubborn.yaml"
	// The first process must note its SIGTERM within the grace, even on a busy host.
	s := kopslab.New(t, kopslab.Options{Members: []string{"a"}, Grace: 10 * time.Second})
	a := s.Launch("a", "")
	pod := a.PodNamed("stubborn")
	a.WriteFile(manifest, stubbornPod)
	pod.WaitLog("volume gate")
	a.Shell("mkdir /gate")
	pod.WaitLog("ready")

	s.Etcd(kopslab.Main).Volume("a").AttachTo(a.Instance, "/dev/xvdu")
	a.Shell(`mkdir /mnt/late; mount -t tmpfs tmpfs /mnt/late; touch /mnt/late/file; echo 192.0.2.9 late >>/etc/hosts`)
	look := func() lab.Result {
		return pod.Exec("sh", "-c", `echo $WORD /dev/nvme* /rootfs/dev/nvme* /sys/block/* /rootfs/mnt/late/* /usr/bin/mount*; cat /etc/hosts`)
	}
	if got := look(); !strings.HasPrefix(got.Stdout, "hello /dev/nvme* /rootfs/dev/nvme1n1 /sys/block/nvme1n1 /rootfs/mnt/late/* /usr/bin/mount*\n") || strings.Contains(got.Stdout, "9 late") {
		t.Errorf("the running container sees: %s", got)
	}
	pod.Kill()
	if got := look(); !strings.HasPrefix(got.Stdout, "hello /dev/nvme1n1 /rootfs/dev/nvme1n1 /sys/block/nvme1n1 /rootfs/mnt/late/file ") || !strings.Contains(got.Stdout, "9 late") {
		t.Errorf("the next container sees: %s", got)
	}

	s.Eventually("the next container is ready", func() error {
		if count := strings.Count(pod.Log(), "ready"); count != 2 {
			return fmt.Errorf("%d were", count)
		}
		return a.TryShell(`test -d "/proc/$(cat /gate/child)/fd"`)
	})
	if err := os.Remove(a.Path(manifest)); err != nil {
		t.Fatal(err)
	}
	pod.WaitLog("first got TERM")
	s.Eventually("the child is killed", func() error { return a.TryShell(`! test -d "/proc/$(cat /gate/child)"`) })
	if strings.Contains(pod.Log(), "child got TERM") {
		t.Error("SIGTERM went to more than the first process")
	}
}
