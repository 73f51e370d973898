package e2e

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/provider/cloudfake"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/kopslab"
	"github.com/etcdboot/etcdboot/agent/test/lab/kopslab/kopscloud"
)

func TestOnOtherCloudsAdoptFromKopsServesAReplacementAndReverts(t *testing.T) {
	onOtherClouds(t, true, func(t *testing.T, cloud string) {
		t.Parallel()
		s := kopslab.Up(t, kopslab.Options{Cloud: cloud, Clusters: mainOnly, Grace: 2 * time.Second}, kopslab.ManagerImage)
		a, b := s.Machine("a"), s.Machine("b")
		before := s.WaitHealthy()
		expectSame := func() {
			t.Helper()
			if now := s.WaitHealthy(); !reflect.DeepEqual(now, before) {
				t.Fatalf("the members are %v, and were %v", now, before)
			}
			s.WriteKeys(5)
			s.CheckKeys()
		}
		adopt := []string{"--from", "kops", "--stop-manager"}
		var printed string
		expectRefusal := func(why string) {
			t.Helper()
			result := runAdopt(a.Node, adopt...)
			expectExit(t, result, 1, "would not find this node's member", why)
			a.Shell(`! grep internal /etc/hosts && test -e "$1" && ! test -e "$2"`, a.ManifestPath(kopslab.Main), kopsStoreKeys)
			printed += result.String()
		}
		mend := s.Other.Break(cloudfake.Fault{Kind: cloudfake.List, Trouble: cloudfake.Denied})
		expectRefusal("403")
		mend()
		const own = "/etc/etcdboot/config.d/own.yaml"
		a.WriteFile(own, cloud+": {network: 198.51.100.0/24}")
		expectRefusal(cloud + ".network")
		a.Shell(`rm "$1"`, own)

		attaches := s.Other.Calls(cloudfake.Attach)
		for _, m := range s.Machines() {
			result := runAdopt(m.Node, adopt...)
			expectExit(t, result, 0)
			printed += result.String()
			startWithStoreKeys(m)
			expectSame()
		}
		if own, other := a.ReadFile(lab.ConfigFile), b.ReadFile(lab.ConfigFile); own != other || s.Other.Calls(cloudfake.Attach) != attaches {
			t.Errorf("adopt has attached a volume, or one file does not serve every node:\n%s\n%s", own, other)
		}
		for name, token := range kopscloud.Named(cloud).Env {
			if !strings.HasSuffix(name, "_TOKEN") {
				continue
			}
			holders := a.Shell(`grep -rl "$1" /etc/etcdboot /etc/systemd /var/lib/etcdboot | xargs stat -c '%n %a'`, token)
			if holders != kopsStoreKeys+" 600" || strings.Contains(printed, token) {
				t.Errorf("%s is in %s, and adopt printed %s", name, holders, printed)
			}
		}

		b.Sync()
		b.Destroy()
		b = s.Launch("b", "")
		for _, file := range []string{lab.ConfigFile, kopsStoreKeys} {
			b.WriteFile(file, a.ReadFile(file))
		}
		startWithStoreKeys(b)
		expectSame()
		waitAgentsHealthy(s)

		a.Stop()
		expectExit(t, runAdopt(a.Node, "--revert"), 0)
		expectSame()
		if a.Shell(`! grep internal /etc/hosts && ! test -e "$1"`, kopsStoreKeys); !a.Pod(kopslab.Main).Running() {
			t.Error("etcd-manager does not run")
		}
	})
}
