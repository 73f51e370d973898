package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

const ballast = "/ballast/"

// fillToTheQuota writes small values. Large ones leave so many free pages that a defragmentation alone makes room.
func fillToTheQuota(c *lab.Cluster) {
	client, value, puts := c.Client(), strings.Repeat("x", 400), make([]clientv3.Op, 128)
	for i := range puts {
		puts[i] = clientv3.OpPut(fmt.Sprint(ballast, i), value)
	}
	c.Try("the database reaches its quota", func(ctx context.Context) error {
		for {
			if _, err := client.Txn(ctx).Then(puts...).Commit(); errors.Is(err, rpctypes.ErrNoSpace) {
				return nil
			} else if err != nil {
				return err
			}
		}
	})
}

func listAlarms(c *lab.Cluster) (alarms []*pb.AlarmMember) {
	c.Try("etcd lists its alarms", func(ctx context.Context) error {
		response, err := c.Client().AlarmList(ctx)
		if err == nil {
			alarms = response.Alarms
		}
		return err
	})
	return alarms
}

func expectAlarmStays(c *lab.Cluster) {
	c.Consistently(quietPeriod, "the alarm stays", func() error {
		if len(listAlarms(c)) == 0 {
			return errors.New("it is gone")
		}
		return nil
	})
}

func waitNoAlarm(c *lab.Cluster) {
	c.Eventually("no alarm is left", func() error {
		if alarms := listAlarms(c); len(alarms) > 0 {
			return fmt.Errorf("there is %v", alarms)
		}
		return nil
	})
	c.WriteKeys(5)
}

func TestNoSpaceIsClearedOnlyOnceSpaceHasBeenFreed(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true, Etcd: "3.5.36", Config: "clusters: [{name: main, etcd: {flags: {quota-backend-bytes: 16777216}}}]"})
	a, untouched := c.Node("a"), expectUntouched(t, c.Nodes...)
	fillToTheQuota(c)
	waitWarning(c, a, "etcdctl compact")
	expectAlarmStays(c)

	c.Try("the ballast is deleted and compacted", func(ctx context.Context) error {
		deleted, err := c.Client().Delete(ctx, ballast, clientv3.WithPrefix())
		if err == nil {
			_, err = c.Client().Compact(ctx, deleted.Header.Revision)
		}
		if errors.Is(err, rpctypes.ErrCompacted) {
			return nil
		}
		return err
	})
	waitNoAlarm(c)
	for _, n := range c.Nodes {
		n.WaitLog("msg=defragmented")
		if size := n.Status().DbSize; size > 8<<20 {
			t.Errorf("the database of %s still has %d bytes", n.Name, size)
		}
	}
	if spans := expectOneAtATime(t, c, "defragmenting", "defragmented"); len(spans) != 3 {
		t.Errorf("%d defragmentations, want one for each member", len(spans))
	}
	untouched()

	// The other way out is a roll, although etcd takes no lock now.
	fillToTheQuota(c)
	setEtcd("flags: {quota-backend-bytes: 33554432}", c.Nodes...)
	waitFlag(c, "--quota-backend-bytes=33554432", c.Nodes...)
	waitRolled(t, c, "3.5.36")
	waitNoAlarm(c)
	restartsInTurn(t, c)
	expectHealed(t, c, before)
}

func TestACorruptAlarmStaysUntilItsMemberIsRecloned(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	b := c.Node("b")
	c.Try("etcd takes the alarm", func(ctx context.Context) error {
		_, err := pb.NewMaintenanceClient(c.Client().ActiveConnection()).Alarm(ctx,
			&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_CORRUPT, MemberID: before.IDs["b"]})
		return err
	})
	waitWarning(c, c.Node("a"), "run 'etcdboot reclone' on b")
	expectAlarmStays(c)
	b.MustRun("reclone", "--yes")
	waitNoAlarm(c)
	expectHealed(t, c, before, b)
}

func TestSnapshotsKeepOneScheduleWhoeverLeadsAndOldOnesArePruned(t *testing.T) {
	t.Parallel()
	const every, kept = 4 * time.Second, 2
	c := lab.Up(t, lab.Options{Members: 3, Config: fmt.Sprintf(`clusters: [{name: main, etcd: {flags: {%s}},
  backup: {store: "file:///shared/backup", every: %s, keep: {last: %d, hourly: 0, daily: 0, weekly: 0}}}]`, noChanceElections, every, kept)})
	var taken []time.Time
	// waitSnapshots waits for so many snapshots in all, of which only the last few are left.
	waitSnapshots := func(n *lab.Node, count int) {
		c.Eventually(fmt.Sprint(count, " snapshots have been taken"), func() error {
			var list struct{ Snapshots []struct{ Taken time.Time } }
			if err := json.Unmarshal([]byte(n.MustRun("snapshot", "list", "--json")), &list); err != nil {
				return err
			}
			for _, s := range list.Snapshots {
				if !slices.ContainsFunc(taken, s.Taken.Equal) {
					taken = append(taken, s.Taken)
				}
			}
			if len(taken) < count || len(list.Snapshots) != kept {
				time.Sleep(every / 8)
				return fmt.Errorf("%d were seen, and %d are there", len(taken), len(list.Snapshots))
			}
			return nil
		})
	}
	leader := c.Leader()
	waitSnapshots(leader, kept)
	leader.Stop()
	waitSnapshots(c.Others(leader)[0], len(taken)+2)

	slices.SortFunc(taken, time.Time.Compare)
	for i := 1; i < len(taken); i++ {
		if gap := taken[i].Sub(taken[i-1]); gap < every-time.Second {
			t.Errorf("two snapshots are only %s apart: %v", gap, taken)
		}
	}
}
