package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

func TestAdoptSharesTheAgentsLockAndLeavesNoneBehind(t *testing.T) {
	s := newOldSite(t, "3.5.36")
	for _, n := range s.Nodes {
		s.add(n, s.member(n, "main").Protokube("main", "/mnt/master-1"))
	}
	s.waitHealthy()
	s.waitForClusterVersion()
	var leader *lab.Node
	s.Try("a member leads", func(ctx context.Context) error {
		for _, n := range s.Nodes {
			c := s.Client(n)
			if status, err := c.Status(ctx, c.Endpoints()[0]); err == nil && status.Leader == status.Header.MemberId {
				leader = n
				return nil
			}
		}
		return errors.New("none does")
	})
	other := s.Others(leader)[0]
	expectKeys := func(when string, want ...string) {
		t.Helper()
		var got []string
		s.Try("the locks are read", func(ctx context.Context) error {
			got = nil
			for _, key := range []string{client.AdoptionKey, decide.LockKey} {
				response, err := s.Client(other).Get(ctx, key)
				if err != nil {
					return err
				} else if response.Count > 0 {
					got = append(got, key)
				}
			}
			return nil
		})
		if strings.Join(got, " ") != strings.Join(want, " ") {
			t.Fatalf("%s, etcd holds %q, want %q", when, got, want)
		}
	}

	s.mustAdopt(leader, "--from", "kops")
	expectKeys("after the leader was adopted")
	s.mustAdopt(leader, "--revert")
	s.waitHealthy()

	// The first kill that leaves the manifest aside comes after the lock was taken. No kubelet has seen that yet.
	for effect := 1; !strings.Contains(leader.Shell(`ls -a "$ROOT$1"`, staticPodDir), "before-etcdboot"); effect++ {
		s.mustAdopt(leader, "--revert")
		expectKeys("after a revert")
		leader.Env = []string{fmt.Sprint(crashpoint.Variable, "=", effect)}
		if r := runAdopt(leader, "--from", "kops"); !strings.Contains(r.Stderr, "crash point") {
			t.Fatal(r)
		}
		leader.Env = nil
	}
	expectKeys("after a kill", client.AdoptionKey, decide.LockKey)
	expectExit(t, runAdopt(other, "--from", "kops"), 1, leader.Name+" holds the lock", "finish or revert")
	s.mustAdopt(leader, "--revert")
	expectKeys("after a revert")
	s.waitHealthy()
	s.mustAdopt(other, "--from", "kops")
}
