package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

const (
	// faultStore is the store's directory within the shared one, and faultStream how often changes go to it.
	faultStore  = "/store"
	faultStream = time.Second
)

// streamCards try the change stream, and what is restored from it.
var streamCards = []faultCard{
	{"stream: the store is down", storeFault((*faultLab).takeStoreAway)},
	{"stream: the store hangs", storeFault((*faultLab).hangStore)},
	{"stream: the store is full", storeFault((*faultLab).fillStore)},
	{"stream: kill -9 the leader's agent in mid-segment", inMidSegment((*lab.Node).Kill)},
	{"stream: cut the leader's power in mid-segment", inMidSegment((*lab.Node).PowerCut)},
	{"stream: lose every disk", (*faultLab).loseEveryDisk},
	{"stream: recover to a revision", (*faultLab).recoverToRevision},
	{"stream: export a revision", func(l *faultLab, r *faultRound) func() {
		l.waitCaughtUp()
		then := l.present()
		r.check = func() {
			file := r.victim.Shell(`echo "$ROOT$1"`, fmt.Sprint(lab.SharedDir, "/export-", then.Header.Revision))
			l.fromStore(r.victim, "export", "--at", then.at(), file)
			l.expectSame(then, r.other.Run("snapshot", "get", "--json", "--prefix", r.other.Shell(`echo "$ROOT$1"`, lab.SharedDir+"/"+filepath.Base(file)), ""))
		}
		return func() {}
	}},
}

// moment is every key at one revision, as `etcdctl get -w json` prints it.
type moment struct {
	Header struct{ Revision int64 }
	Kvs    []*mvccpb.KeyValue
}

func (m moment) at() string { return fmt.Sprint(m.Header.Revision) }

func (l *faultLab) present() (now moment) {
	l.Try("every key is read", func(ctx context.Context) error {
		response, err := l.Client().Get(ctx, "", clientv3.WithPrefix())
		if err == nil {
			now.Header.Revision, now.Kvs = response.Header.Revision, response.Kvs
		}
		return err
	})
	return now
}

// fromStore repeats a snapshot command until the stream has brought what it needs.
func (l *faultLab) fromStore(n *lab.Node, arguments ...string) (result lab.Result) {
	l.Eventually(fmt.Sprintf("%s runs snapshot %q", n.Name, arguments), func() error {
		if result = n.Run(append([]string{"snapshot"}, arguments...)...); result.Code != 0 {
			time.Sleep(faultStream)
			return errors.New(result.String())
		}
		return nil
	})
	return result
}

// expectRestorable waits until the store reaches a moment. What it then restores must be right at once.
func (l *faultLab) expectRestorable(then moment) {
	l.expectSame(then, l.fromStore(l.members[0], "get", "--json", "--at", then.at(), "--prefix", ""))
}

func (l *faultLab) waitCaughtUp() moment {
	now := l.present()
	time.Sleep(faultStream)
	l.expectRestorable(now)
	return now
}

func (l *faultLab) expectSame(want moment, printed lab.Result) {
	var got moment
	if err := json.Unmarshal([]byte(printed.Stdout), &got); err != nil || got.Header != want.Header {
		l.t.Fatalf("revision %s was restored as %s (%v): %s", want.at(), got.at(), err, printed.Stderr)
	}
	row := func(m moment, i int) string {
		if i >= len(m.Kvs) {
			return "nothing"
		}
		kv := m.Kvs[i]
		return fmt.Sprintf("%q=%q, made at %d, changed at %d, version %d, lease %x", kv.Key, kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease)
	}
	for i := range max(len(want.Kvs), len(got.Kvs)) {
		if row(got, i) != row(want, i) {
			l.t.Fatalf("at revision %s the store has %s, where the cluster had %s", want.at(), row(got, i), row(want, i))
		}
	}
}

// storeFault expects the cluster to serve, and to get over any other fault, without its store. The stream must leave no gap.
func storeFault(begin func(*faultLab) (end func())) func(*faultLab, *faultRound) func() {
	return func(l *faultLab, r *faultRound) func() {
		l.waitCaughtUp()
		end := begin(l)
		l.WriteKeys(1)
		during := l.present()
		time.Sleep(2 * faultStream)
		segments, _ := filepath.Glob(fmt.Sprintf("%s%s/main/changes/*%x/*/[0-9]*", l.Shared, faultStore, l.membership.ClusterID))
		for _, segment := range segments {
			var first, last int64
			if _, err := fmt.Sscanf(filepath.Base(segment), "%d-%d-", &first, &last); err != nil || last >= during.Header.Revision {
				l.t.Fatalf("the store should take nothing from revision %s on, and has %s (%v)", during.at(), segment, err)
			}
		}
		r.check = func() { l.expectRestorable(during) }
		return func() {
			l.WaitHealthy()
			waitProgress(l.Cluster, l.load)
			end()
		}
	}
}

// takeStoreAway leaves a link to nowhere, as a share that is not mounted does.
func (l *faultLab) takeStoreAway() (end func()) {
	store := l.Shared + faultStore
	swap := func() {
		must(l.t, unix.Renameat2(unix.AT_FDCWD, store, unix.AT_FDCWD, store+".away", unix.RENAME_EXCHANGE))
	}
	must(l.t, os.Symlink("nowhere", store+".away"))
	swap()
	return func() {
		swap()
		must(l.t, os.Remove(store+".away"))
	}
}

// hangStore covers the store with a FUSE mount that nobody serves. As on a dead NFS server, only a kill ends a call.
func (l *faultLab) hangStore() (end func()) {
	var servers []*os.File
	hangUp := func() {
		for _, server := range servers {
			_ = server.Close()
		}
	}
	l.t.Cleanup(hangUp)
	for _, n := range l.members {
		server, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
		must(l.t, err)
		servers = append(servers, server)
		mount := exec.Command("sh", "-c", `mount -i -c -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung "$ROOT$0"`, lab.SharedDir+faultStore)
		mount.ExtraFiles = []*os.File{server}
		expectExit(l.t, n.Exec(mount), 0)
	}
	return func() {
		hangUp()
		l.uncoverStore()
	}
}

// fillStore covers the store with an overlay that shows all it holds, and has no room for more.
func (l *faultLab) fillStore() (end func()) {
	for _, n := range l.members {
		n.Shell(`full=$ROOT/full; mkdir -p "$full"; mount -t tmpfs -o size=4k full "$full"
			mkdir "$full/upper" "$full/work"
			mount -t overlay -o "lowerdir=$ROOT$1,upperdir=$full/upper,workdir=$full/work" full "$ROOT$1"
			cat /dev/zero >"$full/filler" 2>/dev/null || umount -l "$full"`, lab.SharedDir+faultStore)
	}
	return l.uncoverStore
}

// uncoverStore passes over a node that has lost the mount in a power cut.
func (l *faultLab) uncoverStore() {
	for _, n := range l.members {
		n.Shell(`if grep -q " $ROOT$1 " /proc/self/mountinfo; then umount -l -c "$ROOT$1"; fi`, lab.SharedDir+faultStore)
	}
}

// inMidSegment strikes the leader while it holds changes that it has not shipped.
func inMidSegment(strike func(*lab.Node)) func(*faultLab, *faultRound) func() {
	return func(l *faultLab, r *faultRound) func() {
		l.waitCaughtUp()
		leader := l.Leader()
		l.pause(faultStream)
		unshipped := l.present()
		strike(leader)
		r.check = func() { l.expectRestorable(unshipped) }
		return l.linger
	}
}

// loseEveryDisk stops the clients and lets the stream catch up, so that every acknowledged write must come back.
func (l *faultLab) loseEveryDisk(r *faultRound) func() {
	l.stopClients()
	last := l.waitCaughtUp()
	command := []string{"recover", "--yes"}
	if l.spare != nil {
		// A drill has left a branch in the store, so the operator has to choose.
		command = append(command, "--snapshot", snapshotEntries(l.t, r.victim)[0].Name+"@"+last.at())
	}
	l.PowerCut()
	newMachines := l.random.IntN(2) == 0
	for _, n := range l.members {
		if l.wipe(n); newMachines {
			n.ReplaceRootDisk()
		}
	}
	r.recovered = true
	l.Start()
	return func() {
		switch {
		case l.policy == config.RecoveryManual:
			l.waitForOperator(r.victim)
			expectNoEtcd(l.t, l.Cluster, l.members...)
			r.victim.MustRun(command...)
		case l.spare != nil:
			l.recoverUnlessHealthy(r.victim, command...)
			l.WaitHealthy()
		}
		l.startClients()
	}
}

// recoverToRevision undoes a mistake. The clients wait, since whatever they wrote meanwhile would be undone too.
func (l *faultLab) recoverToRevision(r *faultRound) func() {
	l.waitCaughtUp()
	l.stopClients()
	good := l.present()
	applyOps(l.Cluster, clientv3.OpDelete(lab.KeyPrefix, clientv3.WithPrefix()), clientv3.OpPut(afterSnapshot, good.at()))
	l.waitCaughtUp()
	r.recovered = true
	return func() {
		old := l.WaitHealthy()
		r.victim.MustRun("recover", "--yes", "--at", good.at())
		l.Eventually("a new cluster serves", func() error {
			now, err := l.Healthy()
			if err == nil && now.ClusterID == old.ClusterID {
				err = errors.New("the old one does")
			}
			return err
		})
		if slices.ContainsFunc(l.present().Kvs, func(kv *mvccpb.KeyValue) bool { return string(kv.Key) == afterSnapshot }) {
			l.t.Fatalf("a write from after revision %s has come back", good.at())
		}
		l.startClients()
	}
}
