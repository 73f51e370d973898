package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// applyOps commits one transaction, and returns its revision.
func applyOps(c *lab.Cluster, ops ...clientv3.Op) (revision int64) {
	c.Try("keys are changed", func(ctx context.Context) error {
		response, err := c.Client().Txn(ctx).Then(ops...).Commit()
		if err == nil {
			revision = response.Header.Revision
		}
		return err
	})
	return revision
}

// keysUnder reads the cluster's keys with a prefix.
func keysUnder(c *lab.Cluster, prefix string, from ...*lab.Node) map[string]*mvccpb.KeyValue {
	keys := map[string]*mvccpb.KeyValue{}
	c.Try("the keys under "+prefix+" are read", func(ctx context.Context) error {
		response, err := c.Client(from...).Get(ctx, prefix, clientv3.WithPrefix())
		if err == nil {
			for _, kv := range response.Kvs {
				keys[string(kv.Key)] = kv
			}
		}
		return err
	})
	return keys
}

// waitRestorable waits until the store can restore a revision, and returns it as an argument.
func waitRestorable(c *lab.Cluster, n *lab.Node, revision int64) string {
	at := fmt.Sprint(revision)
	c.Eventually("the store reaches revision "+at, func() error {
		if result := n.Run("snapshot", "get", "--at", at, "--prefix", "--keys-only", ""); result.Code != 0 {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
	return at
}

func TestSnapshotGetAndExportAgreeWithEtcdsOwnTools(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 1, Volumes: true,
		Config: `clusters: [{name: main, backup: {store: "file:///backup", every: 24h, stream: 1s}}]`})
	a := c.Node("a")
	a.WaitLog("saved a snapshot")
	const secret = "only-in-etcd"
	applyOps(c, clientv3.OpPut("/app/a", "old"), clientv3.OpPut("/app/gone", "x"), clientv3.OpPut("/apple", secret))
	applyOps(c, clientv3.OpDelete("/app/gone"), clientv3.OpPut("/app/empty", ""), clientv3.OpPut("/app/\x1b[2J\n", "\x1b[2J\x00\xff"))
	then := applyOps(c, clientv3.OpPut("/app/a", "two\nlines"))
	latest := waitRestorable(c, a, applyOps(c, clientv3.OpDelete("/app/", clientv3.WithPrefix())))
	at := fmt.Sprint(then)

	for _, query := range [][]string{{"/app/a"}, {"--prefix", "/app/"}, {"--prefix", "/app", "--keys-only"}, {"--prefix", "/app/", "--print-value-only"}} {
		want := a.MustRun(append([]string{"etcdctl", "get", "--rev", at}, query...)...)
		if got := a.Run(append([]string{"snapshot", "get", "--at", at}, query...)...); got.Stdout != want || !strings.Contains(got.Stderr, "At revision "+at+", of 20") {
			t.Errorf("%q: etcdctl prints %q, got %s", query, want, got)
		}
	}
	var got, want struct {
		KVs   []map[string]json.RawMessage
		Count int
	}
	if json.Unmarshal([]byte(a.MustRun("snapshot", "get", "--at", at, "--prefix", "/app/", "--json")), &got) != nil ||
		json.Unmarshal([]byte(a.MustRun("etcdctl", "get", "--rev", at, "--prefix", "/app/", "-w", "json")), &want) != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got the JSON %v, want %v", got, want)
	}
	onTerminal := func(arguments string) lab.Result {
		return a.Exec(exec.Command(need.Program(t, "script"), "-qec", need.Agent(t)+" --root $ROOT snapshot "+arguments+" 2>&1", os.DevNull))
	}
	shown := onTerminal("get --prefix /app/ --at " + at)
	if expectExit(t, shown, 0, `"/app/\x1b[2J\n"`, "?[2J?"); strings.Contains(shown.Stdout, "\x1b[2J") {
		t.Errorf("a key has cleared the screen: %q", shown.Stdout)
	}
	expectExit(t, onTerminal("export -"), 2, "not written to a terminal")
	expectExit(t, a.Run("snapshot", "get", "/app/a"), 1, `no key "/app/a" at revision `+latest, "try --at "+at)
	expectExit(t, a.Run("snapshot", "get", "/app"), 1, "--prefix")
	expectExit(t, a.Run("snapshot", "get", "nonesuch", "/app/a"), 1, "no file nonesuch", "snapshot list")
	expectExit(t, a.Run("snapshot", "get", "name", "--at", at, "/app/a"), 2, "not both")
	expectExit(t, a.Run("snapshot", "get", "--at", "", "/app/a"), 2, "not a revision")
	expectExit(t, a.Run("snapshot", "export"), 2, "FILE is missing")

	t.Log("a kill leaves no copy")
	a.WriteFile("/exports/other", "")
	file := a.Root + "/exports/a.db"
	a.Env = []string{crashpoint.Variable + "=1"}
	expectExit(t, a.Run("snapshot", "get", "/apple"), -1, "killed after unpacking")
	expectExit(t, a.Run("snapshot", "export", file), -1, "killed after unpacking")
	a.Env = nil
	// These are the places for scratch files, and the export's.
	const search = `find "$ROOT/var/lib/etcdboot" "$ROOT$2/etcdboot" "$ROOT/exports" -xdev -type f -size -4M -exec grep -l "$1" {} + 2>&1 || true`
	if copies := a.Shell(search, secret, c.DataDir()); copies != "" {
		t.Errorf("left behind: %s", copies)
	}

	expectExit(t, a.Run("snapshot", "export", "--at", at, file), 0, "At revision "+at)
	expectExit(t, a.Run("snapshot", "export", file), 1, "exists, and is left as it is")
	expectExit(t, a.Run("snapshot", "export", a.Root+"/missing/x.db"), 1, "cannot make a file", "no such file")
	if info, err := os.Stat(a.Path("/exports/a.db")); err != nil || info.Mode() != 0o600 {
		t.Errorf("got %v, %v", info, err)
	}
	etcdutl := need.Program(t, "etcdutl")
	expectExit(t, a.Exec(exec.Command(etcdutl, "snapshot", "status", "-w", "json", file)), 0, `"revision":`+at+",")
	expectExit(t, a.Exec(exec.Command(etcdutl, "snapshot", "restore", file, "--data-dir", a.Root+"/copy")), 0)
	a.Shell(`"$1" --root "$ROOT" snapshot export --at "$2" - | gzip > "$ROOT/piped.gz"`, need.Agent(t), at)
	for _, name := range []string{file, "/piped.gz", "/copy/member/snap/db"} {
		again := a.Root + "/again-" + filepath.Base(name)
		expectExit(t, a.Run("snapshot", "get", name, "/app/a"), 0, "/app/a\ntwo\nlines\n", "At revision "+at+", from the file")
		a.MustRun("snapshot", "export", name, again)
		expectExit(t, a.Exec(exec.Command(etcdutl, "snapshot", "restore", again, "--data-dir", again+".etcd")), 0)
	}

	t.Log("an export leaves etcd its room")
	var space unix.Statfs_t
	if err := unix.Statfs(a.Path(lab.MountPoint), &space); err != nil {
		t.Fatal(err)
	}
	a.Shell(`fallocate --length "$1" "$ROOT$2/ballast"`, fmt.Sprint(int64(space.Bavail)*space.Bsize-400<<20), lab.MountPoint)
	expectExit(t, a.Run("snapshot", "export", a.Root+lab.MountPoint+"/x.db"), 1, "no room", "another filesystem")
	if _, err := os.Stat(a.Path(lab.MountPoint, "x.db")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the refused export is there: %v", err)
	}
}

// restoreKeysAfter runs the command, and a script while its question is open. Then it answers yes.
func restoreKeysAfter(t *testing.T, n *lab.Node, meanwhile string, arguments ...string) lab.Result {
	script := `agent=$1; shift; etcdboot() { "$agent" --root "$ROOT" "$@"; }; said=$ROOT/said; : > "$said"
		{ until grep -q -e 'Type yes' -e ended "$said"; do sleep 0.05; done; { ` + meanwhile + `; } >&2; echo yes; } |
		{ etcdboot snapshot restore-keys "$@" 2>> "$said"; code=$?; echo ended >> "$said"; cat "$said"; exit $code; }`
	return n.Exec(exec.Command("sh", append([]string{"-c", script, "sh", need.Agent(t)}, arguments...)...))
}

func TestRestoreKeysWritesWhatItShowsAndNothingElse(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 3,
		Config: `clusters: [{name: main, backup: {store: "file:///shared/backup", every: 24h, stream: 1s}}]`})
	leader := c.Leader()
	n := c.Others(leader)[0]
	saveToStore(t, n)
	var lease clientv3.LeaseID
	c.Try("a lease is granted", func(ctx context.Context) error {
		granted, err := c.Client().Grant(ctx, 600)
		if err == nil {
			lease = granted.ID
		}
		return err
	})
	puts := []clientv3.Op{clientv3.OpPut("/app/leased", "old", clientv3.WithLease(lease))}
	for _, key := range []string{"/app/same", "/app/differs", "/app/raced", "/app/missing", "/app/appears", "/other", "/etcdboot/x"} {
		puts = append(puts, clientv3.OpPut(key, "old"))
	}
	for i := range 100 {
		puts = append(puts, clientv3.OpPut(fmt.Sprint("/many/", i), fmt.Sprint(i)))
	}
	then := applyOps(c, puts...)
	// The stream begins at the newest snapshot, and the leader's first may still be on its way.
	waitRestorable(c, n, then)
	damaged := applyOps(c, clientv3.OpDelete("/app/leased"), clientv3.OpDelete("/app/missing"), clientv3.OpDelete("/app/appears"), clientv3.OpDelete("/other"),
		clientv3.OpDelete("/etcdboot/x"), clientv3.OpDelete("/many/", clientv3.WithPrefix()),
		clientv3.OpPut("/app/differs", "new"), clientv3.OpPut("/app/raced", "new"), clientv3.OpPut("/app/later", "new"))
	waitRestorable(c, n, damaged)
	at := fmt.Sprint("--at=", then)
	restore := func(arguments ...string) lab.Result {
		return n.Run(append([]string{"snapshot", "restore-keys"}, arguments...)...)
	}
	expect := func(prefix string, want map[string]string) {
		t.Helper()
		got := map[string]string{}
		for key, kv := range keysUnder(c, prefix, n) {
			got[strings.TrimPrefix(key, prefix)] = string(kv.Value)
		}
		if !maps.Equal(got, want) {
			t.Fatalf("under %s: got %v, want %v", prefix, got, want)
		}
	}

	expectExit(t, restore(at), 2, "--prefix or --namespace")
	expectExit(t, restore(at, "--prefix=/nonesuch", "--yes"), 1, "no key has such a prefix")
	expectExit(t, restore("--prefix=/app/", "--yes"), 0, "Nothing to write", fmt.Sprint("try --at ", then))
	expectExit(t, restore(at, "--prefix=/app/", "--prefix=/typo", "--dry-run", "--yes"), 0,
		"create   /app/missing (3 B)", "/app/leased (3 B, expires in 10m0s)", "differs  /app/differs", "To create: 3. To replace: 0", `no key begins with "/typo"`)
	expectExit(t, restore(at, "--prefix=/app/"), 1, "not confirmed")
	expect("/app/", map[string]string{"same": "old", "differs": "new", "raced": "new", "later": "new"})

	expectExit(t, restoreKeysAfter(t, n, "etcdboot etcdctl put /app/appears theirs", at, "--prefix=/app/"), 1, "skipped  /app/appears: it has changed", "wrote 2 of 3")
	expect("/app/", map[string]string{"same": "old", "differs": "new", "raced": "new", "later": "new", "missing": "old", "leased": "old", "appears": "theirs"})
	renewed := keysUnder(c, "/app/leased")["/app/leased"].Lease
	if renewed == int64(lease) {
		t.Error("the key has its old lease, which its holder may renew for ever")
	}
	expectExit(t, n.Run("etcdctl", "lease", "timetolive", fmt.Sprintf("%x", renewed)), 0, "granted with TTL(600s)")

	expectExit(t, restoreKeysAfter(t, n, "etcdboot etcdctl put /app/raced theirs", at, "--prefix=/app/", "--overwrite"), 1, "replace  /app/differs", "skipped  /app/raced")
	expect("/app/", map[string]string{"same": "old", "differs": "old", "raced": "theirs", "later": "new", "missing": "old", "leased": "old", "appears": "old"})
	expect("/other", map[string]string{})

	t.Log("it is killed, and run again while the leader dies")
	n.Env = []string{crashpoint.Variable + "=2"}
	expectExit(t, restore(at, "--prefix=/", "--yes"), -1, "killed after restoring keys")
	n.Env = nil
	if back := len(keysUnder(c, "/many/")); back == 0 || back == 100 {
		t.Fatalf("%d keys were back at the kill", back)
	}
	asked := make(chan lab.Result)
	go func() {
		asked <- restoreKeysAfter(t, n, `touch "$ROOT/asked"; until [ -e "$ROOT/dead" ]; do sleep 0.05; done`, at, "--prefix=/")
	}()
	c.Eventually("it asks", func() error { _, err := os.Stat(n.Path("/asked")); return err })
	leader.PowerCut()
	n.WriteFile("/dead", "")
	expectExit(t, <-asked, 0, "Keys written")
	many := map[string]string{}
	for i := range 100 {
		many[fmt.Sprint(i)] = fmt.Sprint(i)
	}
	expect("/many/", many)
	expect("/other", map[string]string{"": "old"})
	expect("/etcdboot/x", map[string]string{})
	expectExit(t, restore(at, "--prefix=/", "--yes"), 0, "Nothing to write")
}

func TestRestoreKeysKeepsWithinEtcdsLimits(t *testing.T) {
	t.Parallel()
	const limit = 256 << 10
	c := lab.Up(t, lab.Options{Members: 1, Loopback: true, Etcd: "3.5.36",
		Config: fmt.Sprintf("clusters: [{name: main, etcd: {flags: {quota-backend-bytes: 33554432, max-txn-ops: 2, max-request-bytes: %d}}}]", limit)})
	a, file := c.Node("a"), filepath.Join(t.TempDir(), "snapshot.db")
	// A plain put of this fits, and one with a guard does not.
	tight := "/few/" + strings.Repeat("k", 1000)
	c.Try("a value near the limit is written", func(ctx context.Context) error {
		_, err := c.Client().Put(ctx, tight, strings.Repeat("x", limit-1500))
		return err
	})
	for i := range 5 {
		applyOps(c, clientv3.OpPut(fmt.Sprint("/few/", i), strings.Repeat("x", limit/2)))
	}
	for i := range 80 {
		applyOps(c, clientv3.OpPut(fmt.Sprint("/big/", i), strings.Repeat("x", 200<<10)))
	}
	a.MustRun("etcdctl", "snapshot", "save", file)
	applyOps(c, clientv3.OpDelete("/few/", clientv3.WithPrefix()), clientv3.OpDelete("/big/", clientv3.WithPrefix()))

	expectExit(t, a.Run("snapshot", "restore-keys", file, "--prefix=/few/", "--yes"), 1, "over etcd's max-request-bytes", "wrote 5 of 6")
	expectExit(t, a.Run("snapshot", "restore-keys", file, "--prefix=/big/", "--yes"), 1, "nothing was written", "quota of 32 MiB")
	t.Log("others fill the database while the question is open")
	fill := `for i in $(seq 28); do head -c 200000 /dev/zero | tr '\0' x | etcdboot etcdctl put /theirs/$i; done; sleep 0.5`
	expectExit(t, restoreKeysAfter(t, a, fill, file, "--prefix=/big/1", "--prefix=/big/2", "--prefix=/big/3"), 1, "stopped after 0 of 33", "quota of 32 MiB")
	if big := keysUnder(c, "/big/"); len(big) != 0 {
		t.Errorf("%d keys were written all the same", len(big))
	}
	waitStatus(c, a, 0, "main: healthy")
}

func TestRestoreKeysFollowsAnEncryptedOwnerAndWaitsBeforeTheNamespace(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 1, Loopback: true})
	a, file := c.Node("a"), filepath.Join(t.TempDir(), "snapshot.db")
	const namespace, owner, owned = "/registry/namespaces/shop", "/registry/secrets/shop/owner", "/registry/configmaps/shop/owned"
	applyOps(c, clientv3.OpPut(namespace, `{"metadata": {"uid": "1"}}`))
	applyOps(c, clientv3.OpPut(owner, "ciphertext"))
	applyOps(c, clientv3.OpPut(owned, `{"metadata": {"uid": "3", "ownerReferences": [{"name": "owner", "uid": "2"}]}}`))
	a.MustRun("etcdctl", "snapshot", "save", file)
	applyOps(c, clientv3.OpDelete("/registry/", clientv3.WithPrefix()))

	began := time.Now()
	expectExit(t, a.Run("snapshot", "restore-keys", file, "--namespace=shop", "--yes"), 0, "Keys written: 3.")
	// A slow machine cannot fail a lower bound.
	if took := time.Since(began); took < 2*time.Second {
		t.Errorf("the command took only %s", took)
	}
	back := keysUnder(c, "/registry/")
	if back[owner].ModRevision > back[owned].ModRevision || back[owned].ModRevision > back[namespace].ModRevision {
		t.Errorf("the keys came back out of order: %v", back)
	}
}

func TestRestoreKeysWritesToAnEtcdThatAnotherToolRuns(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1})
	a := c.Node("a")
	a.WriteFile(lab.ConfigFile, fmt.Sprintf(`{version: 1, platform: none, pki: {caCert: %s, caKey: %s},
  clusters: [{name: main, membership: external, dataDir: /var/lib/etcd, backup: {store: "file:///backup", stream: 1s}}]}`, lab.CACertFile, lab.CAKeyFile))
	a.MustRun("pki", "issue", "--host", "127.0.0.1", "--host", a.Address, "--out", a.Root+"/etc", "etcd")
	a.Spawn(need.Etcd(t, "3.6.17"), "--name=a", "--data-dir="+a.Root+"/var/lib/etcd", "--listen-client-urls=https://0.0.0.0:2379",
		"--advertise-client-urls=https://"+a.Address+":2379", "--cert-file="+a.Root+"/etc/etcd.crt", "--key-file="+a.Root+"/etc/etcd.key",
		"--client-cert-auth", "--trusted-ca-file="+a.Root+lab.CACertFile, "--initial-advertise-peer-urls="+a.PeerURL(), "--initial-cluster=a="+a.PeerURL())
	a.Start()
	a.WaitLog("saved a snapshot")
	at := waitRestorable(c, a, applyOps(c, clientv3.OpPut("/app/a", "old")))
	applyOps(c, clientv3.OpDelete("/app/a"))
	a.Stop()

	expectExit(t, a.Run("snapshot", "restore-keys", "--at", at, "--prefix=/app/", "--yes"), 0, "Keys written: 1.")
	if back := keysUnder(c, "/app/"); string(back["/app/a"].GetValue()) != "old" {
		t.Errorf("got %v", back)
	}
}
