package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/kopslab"
)

const kopsStoreKeys = "/etc/etcdboot/kops-store.env"

// startWithStoreKeys does what the agent's unit would: the lab's machines have no systemd.
func startWithStoreKeys(m *kopslab.Machine) {
	m.Env = append(m.Env, strings.Fields(m.ReadFile(kopsStoreKeys))...)
	m.Start()
}

func waitAgentsHealthy(s *kopslab.Site) {
	for _, m := range s.Machines() {
		waitIdle(s.Cluster, m.Node)
		s.Eventually(m.Name+" reports healthy clusters", func() error {
			if result := m.Run("status"); result.Code != 0 {
				return errors.New(result.String())
			}
			return nil
		})
	}
}

// expectRefusalsChangeNothing tries what docs/start/moving-from-kops.md says adopt refuses, and its dry run.
func expectRefusalsChangeNothing(t *testing.T, s *kopslab.Site, m *kopslab.Machine) {
	look := func() string {
		return m.Shell(`cat /etc/hosts; ls -A /etc/kubernetes/manifests; ls -A /etc/etcdboot || true`)
	}
	before := look()
	dryRun := runAdopt(m.Node, "--from", "kops", "--dry-run")
	expectExit(t, dryRun, 0, "endpoint: ", s.Cloud.URL, "region: us-east-1", "k8s.io/etcd/events", "Would copy the members' names", "--stop-manager")
	if strings.Contains(dryRun.String(), kopslab.SecretKey) {
		t.Errorf("the dry run shows the store's secret: %s", dryRun)
	}
	expectExit(t, m.Run("adopt", "--from", "kops"), 1, "etcd-manager still runs", "--stop-manager")
	mend := s.BreakStore("AccessDenied")
	expectExit(t, runAdopt(m.Node, "--from", "kops", "--stop-manager"), 1, "could not use the backup store", kopslab.Bucket)
	mend()
	if after := look(); after != before {
		t.Errorf("the host had\n%s\nand has\n%s", before, after)
	}
}

// interruptAdoption kills adopt once it has set the manifests aside, and waits until the pods, which alone knew the names, are gone.
func interruptAdoption(s *kopslab.Site, m *kopslab.Machine) {
	adopt := m.Begin("adopt", "--from", "kops", "--stop-manager")
	s.Eventually("the manifests are aside", func() error { return m.TryShell(`test -z "$(ls /etc/kubernetes/manifests)"`) })
	adopt.Signal(syscall.SIGKILL)
	adopt.Wait()
	s.Eventually("etcd-manager is gone", func() error {
		if m.Pod(kopslab.Main).Running() || m.Pod(kopslab.Events).Running() {
			return errors.New("a pod runs")
		}
		return nil
	})
}

// skippedCompactions grows for 30 s after a leader has sent a snapshot, as it may to a member that was just adopted.
func skippedCompactions(machines ...*kopslab.Machine) (count int) {
	for _, m := range machines {
		count += strings.Count(m.PodNamed("etcd").Log()+m.PodNamed("etcd-events").Log(), "skip compaction")
	}
	return count
}

func TestAdoptFromEtcdManagerUnderLoad(t *testing.T) {
	t.Parallel()
	// With these, a member that misses more than 110 writes can catch up only from a snapshot.
	const missed = 300
	tuning := map[string]string{"ETCD_SNAPSHOT_COUNT": "100", "ETCD_SNAPSHOT_CATCHUP_ENTRIES": "10"}
	s := kopslab.New(t, kopslab.Options{Env: tuning, Grace: 2 * time.Second})
	a, b := s.Launch("a", kopslab.ManagerImage), s.Launch("b", kopslab.ManagerImage)
	s.Options.Form = kopslab.Kops130
	c := s.Launch("c", kopslab.ManagerImage)
	before := s.WaitAllHealthy()
	underLoad := func(work func()) {
		t.Helper()
		var loads []*lab.Load
		for _, e := range s.Etcds() {
			e.WriteKeys(10)
			loads = append(loads, e.StartLoad())
		}
		work()
		for _, load := range loads {
			if load.Stop(); load.Acknowledged() == 0 {
				t.Error("a load had no write acknowledged")
			}
		}
		if after := s.WaitAllHealthy(); !reflect.DeepEqual(after, before) {
			t.Fatalf("the clusters were %v, and are %v", before, after)
		}
		for _, e := range s.Etcds() {
			e.CheckKeys()
		}
	}

	underLoad(func() {
		expectRefusalsChangeNothing(t, s, a)
		for _, m := range s.Machines() {
			if m == b {
				interruptAdoption(s, m)
			}
			expectExit(t, runAdopt(m.Node, "--from", "kops", "--stop-manager"), 0)
			startWithStoreKeys(m)
			s.WaitAllHealthy()
		}
		waitAgentsHealthy(s)
	})
	if own, other := a.ReadFile(lab.ConfigFile), b.ReadFile(lab.ConfigFile); own != other {
		t.Errorf("one file does not serve every node:\n%s\n%s", own, other)
	}
	if holders := a.Shell(`grep -rl "$1" /etc/etcdboot /etc/systemd /var/lib/etcdboot | xargs stat -c '%n %a'`, kopslab.SecretKey); holders != kopsStoreKeys+" 600" {
		t.Errorf("the store's secret is in %s", holders)
	}
	for _, e := range s.Etcds() {
		a.MustRun("snapshot", "save", "--cluster", string(e.Key))
		if objects := fmt.Sprint(slices.Collect(maps.Keys(e.Objects()))); !strings.Contains(objects, ".db.zst") {
			t.Errorf("%s has no snapshot of the agent's: %s", e.Store(), objects)
		}
	}
	expectExit(t, a.Run("adopt", "--from", "kops"), 0, "adopted already")
	a.WriteFile(a.ManifestPath(kopslab.Main), "written again by nodeup")
	expectExit(t, a.Run("adopt", "--from", "kops"), 1, a.ManifestPath(kopslab.Main)+" is back")
	if err := os.Remove(a.Path(a.ManifestPath(kopslab.Main))); err != nil {
		t.Fatal(err)
	}

	// The next machine has the adopted files in its image, and no etcd-manager.
	underLoad(func() {
		b.Sync()
		b.Destroy()
		s.Eventually("the others have dropped what b missed from their logs", func() error {
			skips := skippedCompactions(a, c)
			for _, e := range s.Etcds() {
				e.WriteKeys(missed)
			}
			if skippedCompactions(a, c) > skips {
				return errors.New("one has kept it")
			}
			return nil
		})
		b = s.Launch("b", "")
		for _, file := range []string{lab.ConfigFile, kopsStoreKeys} {
			b.WriteFile(file, a.ReadFile(file))
		}
		startWithStoreKeys(b)
		for _, pod := range []string{"etcd", "etcd-events"} {
			b.PodNamed(pod).WaitLog("applied snapshot")
		}
		s.WaitAllHealthy()
		waitAgentsHealthy(s)
	})

	underLoad(func() {
		for _, m := range []*kopslab.Machine{a, c} {
			m.Stop()
			// No etcd-manager runs yet that could miss the file, or write it.
			if m == a {
				s.Etcd(kopslab.Events).DeleteObject(kopslab.CreatedKey)
			}
			expectExit(t, runAdopt(m.Node, "--revert"), 0)
			if s.Etcd(kopslab.Events).Objects()[kopslab.CreatedKey] == "" {
				t.Fatal("etcd-manager is back, and its store does not say that the cluster exists")
			}
			s.WaitAllHealthy()
			if !m.Pod(kopslab.Main).Running() || m.PodNamed("etcd").Running() {
				t.Errorf("%s does not run etcd-manager alone", m.Name)
			}
			m.Shell(`! grep etcd /etc/hosts && ! test -e "$1"`, kopsStoreKeys)
		}
		// A machine that was never adopted goes back by being replaced.
		b.Terminate()
		s.Launch("b", kopslab.ManagerImage)
	})
	if denied := s.Denied(); len(denied) > 0 {
		t.Errorf("kops's role denied %v", denied)
	}
}
