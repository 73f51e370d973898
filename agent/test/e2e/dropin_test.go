package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/test/lab/kopslab"
)

func TestKopsGoesToTheDropInAndBackUnderLoad(t *testing.T) {
	s := newKopsSite(t, kopslab.Options{Etcd: "3.6.12", RoleForStore: true}, kopslab.ManagerImage)
	before := s.WaitAllHealthy()
	s.roll(dropIn, "a", "b", "c")
	s.Machine("a").Shell(`test -d "$1"/etcdboot-data/member/wal`, s.main.Volume("a").MountPoint())

	// The leader has compacted its log by then, and must find the new address to send a snapshot.
	s.Machine("b").Destroy()
	var floods []func()
	for _, e := range s.Etcds() {
		floods = append(floods, s.flood(e, 20_000))
	}
	b := s.Launch("b", dropIn)
	if after := s.WaitAllHealthy(); !reflect.DeepEqual(after, before) {
		t.Fatalf("the members are %v, want %v", after, before)
	}
	for _, e := range s.Etcds() {
		// etcd's output reaches the file through the agent.
		s.Eventually("b has applied a snapshot of "+string(e.Key), func() error {
			return b.TryShell(`grep -q 'applied snapshot' /var/log/etcdboot-kops/"$1"/etcd-"$1".log`, string(e.Key))
		})
	}

	s.waitQuiet()
	s.roll(kopslab.ManagerImage, "a", "b", "c")
	for _, check := range floods {
		check()
	}
	if denied := s.Denied(); len(denied) > 0 {
		t.Errorf("kops's role denied %v", denied)
	}
}

func TestEtcdManagerTakesOverAClusterThatTheDropInFounded(t *testing.T) {
	s := newKopsSite(t, kopslab.Options{Form: kopslab.Kops130, Etcd: "3.5.21", Clusters: mainOnly, Env: map[string]string{
		"ETCD_LISTEN_METRICS_URLS": "http://0.0.0.0:8081", "ETCD_LISTEN_CLIENT_HTTP_URLS": "https://0.0.0.0:8443", "ETCD_QUOTA_BACKEND_BYTES": "300000000",
	}}, dropIn)
	founded := s.WaitHealthy()
	s.WriteKeys(10)
	s.waitVersion("3.5.36")
	a := s.Machine("a")
	web := http.Client{Transport: &http.Transport{DialContext: s.Dial, TLSClientConfig: s.TLS.Clone(), DisableKeepAlives: true}}
	web.Transport.(*http.Transport).TLSClientConfig.ServerName = s.main.Host("a")
	for _, url := range []string{"http://" + net.JoinHostPort(a.Address, "8081"), "https://" + net.JoinHostPort(a.Address, "8443")} {
		response, err := web.Get(url + "/metrics")
		if err != nil {
			t.Fatal(err)
		}
		if body, _ := io.ReadAll(response.Body); response.Body.Close() != nil || !strings.Contains(string(body), "etcd_server_quota_backend_bytes 3e+08") {
			t.Errorf("%s does not show the quota of manager.env", url)
		}
	}
	if log := a.ReadFile("/var/log/etcd.log"); !strings.Contains(log, "action=found") || strings.Contains(log, kopslab.SecretKey) {
		t.Errorf("kops's log file holds:\n%s", log)
	}

	s.Machine("c").Destroy()
	s.main.BlankVolume("c")
	s.Launch("c", dropIn)
	if now := s.WaitHealthy(); now.ClusterID != founded.ClusterID || now.IDs["c"] == founded.IDs["c"] {
		t.Fatalf("after a lost volume the members are %v, and were %v", now, founded)
	}
	s.main.DeleteObject(kopslab.CreatedKey)
	s.Eventually("the marker is back", func() error {
		if s.main.Objects()[kopslab.CreatedKey] == "" {
			return errors.New("it is missing")
		}
		return nil
	})
	s.waitQuiet()
	s.roll(kopslab.ManagerImage, "a", "b", "c")
}

func TestTheDropInFollowsTheSpecOnceEveryMemberHasAnAgent(t *testing.T) {
	s := newKopsSite(t, kopslab.Options{Etcd: "3.5.36", Clusters: mainOnly}, kopslab.ManagerImage)
	s.WaitHealthy()
	// etcd-manager reads the spec only when it begins to lead, and then upgrades no cluster that has a member without a manager.
	s.main.SetSpec(3, "3.7.4")
	s.roll(dropIn, "a")
	if kopslab.RealManager() {
		s.Machine("b").Pod(kopslab.Main).WaitLog(`unable to find peer for "etcd-a"`)
	}
	s.roll(dropIn, "b")
	s.Machine("a").Pod(kopslab.Main).WaitLog("stays on 3.5 until every member runs etcdboot")
	s.waitVersion("3.5.36")
	s.roll(dropIn, "c")
	load := s.StartLoad()
	s.waitVersion("3.7.4")
	load.Stop()
	s.waitQuiet()
	// It starts the binary that the state names.
	s.roll(kopslab.ManagerImage, "c")
	s.waitVersion("3.7.4")
}

func TestTheDropInTakesItsSizeFromTheSpec(t *testing.T) {
	s := newKopsSite(t, kopslab.Options{Members: []string{"a"}, Clusters: mainOnly}, dropIn)
	one := s.WaitHealthy()
	s.WriteKeys(5)
	s.main.SetSpec(3, "3.6.17")
	for _, member := range []string{"b", "c"} {
		s.AddVolumes(member)
	}
	b, c := s.Launch("b", dropIn), s.Launch("c", dropIn)
	if three := s.WaitHealthy(); three.ClusterID != one.ClusterID {
		t.Fatalf("the members are %v, and were %v", three, one)
	}

	// kops no longer tags the volumes that it has dropped.
	a := s.Machine("a")
	s.main.SetSpec(1, "3.6.17")
	s.main.Volume("a").SetTag("k8s.io/etcd/main", "a/a")
	s.WaitHealthy(a.Node)
	for _, m := range []*kopslab.Machine{b, c} {
		m.Pod(kopslab.Main).WaitLog("memberCount 1, and the volumes' tags name 3")
	}
	s.WriteKeys(5, a.Node)

	s.main.SetSpec(3, "3.6.17")
	s.Retag("a", "b", "c")
	if back := s.WaitHealthy(); back.ClusterID != one.ClusterID || back.IDs["a"] != one.IDs["a"] {
		t.Fatalf("the members are %v, and were %v", back, one)
	}
	s.CheckKeys()
}

func TestTheDropInObeysOnlyANewRestoreCommand(t *testing.T) {
	s := newKopsSite(t, kopslab.Options{Clusters: mainOnly, Flags: []string{"--backup-interval=5s"}}, kopslab.ManagerImage)
	before := s.WaitHealthy()
	s.WriteKeys(5)
	backup := s.main.WaitBackup()
	commands := func() (keys []string) {
		for key := range s.main.Objects() {
			if strings.HasSuffix(key, "/_command.json") {
				keys = append(keys, key)
			}
		}
		return keys
	}
	relaunch := func(between func()) {
		for _, m := range s.Machines() {
			m.Sync()
			m.Destroy()
		}
		between()
		for _, member := range s.Options.Members {
			s.Launch(member, dropIn)
		}
	}
	restored := func(old uint64) (now uint64) {
		t.Helper()
		s.Eventually("the backup is restored, and the command gone", func() error {
			m, err := s.Healthy()
			if now = m.ClusterID; err == nil && (now == old || len(commands()) > 0) {
				err = fmt.Errorf("cluster %x runs, with the commands %q", now, commands())
			}
			return err
		})
		s.CheckKeys()
		return now
	}

	relaunch(func() { s.main.RestoreBackup(backup) })
	s.Machine("a").Pod(kopslab.Main).WaitLog("is not obeyed")
	if now := s.WaitHealthy(); !reflect.DeepEqual(now, before) {
		t.Fatalf("after a command from etcd-manager's time the members are %v, want %v", now, before)
	}
	s.main.DeleteObject(commands()[0])

	s.Try("a later key is written", func(ctx context.Context) error { _, err := s.Client().Put(ctx, "/later", "x"); return err })
	s.main.RestoreBackup("2020-01-01T00:00:00Z-000001")
	s.Machine("a").Pod(kopslab.Main).WaitLog("waits, and nothing has been changed")
	// A command is named after its second.
	time.Sleep(time.Second)
	s.main.RestoreBackup(backup)
	s.Machine("a").Pod(kopslab.Main).WaitLog("restoring a backup")
	s.Machine("a").Pod(kopslab.Main).Kill()
	first := restored(before.ClusterID)
	if read, err := s.Client().Get(t.Context(), "/later"); err != nil || read.Count != 0 {
		t.Errorf("a key from after the backup: got %v, %v", read, err)
	}

	relaunch(func() {
		for _, member := range s.Options.Members {
			s.main.BlankVolume(member)
		}
	})
	s.Machine("a").Pod(kopslab.Main).WaitLog("but there was one")
	s.main.RestoreBackup(backup)
	restored(first)
	s.waitQuiet()
	s.roll(kopslab.ManagerImage, "b")
}

func TestARecoveryByHandEndsARestoreCommandThatWasWaiting(t *testing.T) {
	s := newKopsSite(t, kopslab.Options{Clusters: mainOnly}, dropIn)
	s.WaitHealthy()
	s.WriteKeys(5)
	s.waitQuiet()
	// Names from one second sort at random, and the agent's own snapshot may lack the keys.
	saved := s.etcdboot("b", "snapshot", "save")
	expectExit(t, saved, 0)
	name := strings.TrimSpace(saved.Stdout)
	s.Machine("a").Destroy()
	s.main.RestoreBackup(name)
	s.Machine("b").Pod(kopslab.Main).WaitLog("recover --lost etcd-a --snapshot " + name)
	expectExit(t, s.etcdboot("b", "recover", "--lost", "etcd-a", "--snapshot", name, "--yes"), 0)
	recovered := s.WaitHealthy()
	s.WriteKeys(5)

	s.Launch("a", dropIn)
	s.waitQuiet()
	if now := s.WaitHealthy(); now.ClusterID != recovered.ClusterID {
		t.Errorf("cluster %x runs, want %x", now.ClusterID, recovered.ClusterID)
	}
	for key := range s.main.Objects() {
		if strings.HasSuffix(key, "/_command.json") {
			t.Errorf("%s is still there", key)
		}
	}
	s.CheckKeys()
}

func TestTheDropInRefusesBeforeItTouchesTheVolumeAndNeedsNoStore(t *testing.T) {
	s := newKopsSite(t, kopslab.Options{Members: []string{"a"}, Clusters: mainOnly}, kopslab.ManagerImage)
	before := s.WaitHealthy()
	s.WriteKeys(5)
	s.Machine("a").Terminate()

	usual := s.Options.Flags
	s.Options.Flags = append([]string{"--etcd-insecure=true"}, usual...)
	a := s.Launch("a", dropIn)
	a.Pod(kopslab.Main).WaitLog("--etcd-insecure is not supported")
	if holder := s.main.Volume("a").Holder(); holder != "" {
		t.Errorf("%s holds the volume", holder)
	}

	const settings = "/etc/etcdboot/kops/main/own.yaml"
	a.WriteFile(settings, `clusters: [{name: main, backup: {store: "s3://elsewhere"}}]`)
	s.Options.Flags = usual
	a.SetImage(dropIn)
	a.Pod(kopslab.Main).WaitLog("must be etcd-manager's store")
	if holder := s.main.Volume("a").Holder(); holder != "" {
		t.Errorf("%s holds the volume", holder)
	}

	s.BreakStore("AccessDenied")
	a.WriteFile(settings, "clusters: [{name: main, replaceAfter: 1m}]")
	// Until the member runs, the pod's container may be one that is about to exit.
	s.WaitHealthy()
	expectExit(t, s.etcdboot("a", "validate", "--partial", settings), 0)
	for range 2 {
		if now := s.WaitHealthy(); !reflect.DeepEqual(now, before) {
			t.Fatalf("the members are %v, want %v", now, before)
		}
		s.CheckKeys()
		s.Eventually("status tells of the store", func() error {
			if status := s.etcdboot("a", "status"); !strings.Contains(status.Stdout, "version and size stay as they are") {
				return errors.New(status.String())
			}
			return nil
		})
		// The host keeps its mount, and the next container makes its own.
		a.Pod(kopslab.Main).Kill()
	}
	if mounts := a.Shell(`grep -c " $1 " /proc/1/mountinfo`, s.main.Volume("a").MountPoint()); mounts != "1" {
		t.Errorf("the host has the volume mounted %s times", mounts)
	}
	if left := a.Shell(`ls /var/lib/etcdboot /etc/etcdboot/config.yaml 2>/dev/null || grep etcd-a /etc/hosts || true`); left != "" {
		t.Errorf("the host has %q", left)
	}
}
