package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/process"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// contender is a way to run a site's members.
type contender interface {
	machines() *site
	// start boots members that are blank for the first time, or intact.
	start(members ...int)
	// replace boots a member whose disk was wiped.
	replace(member int, formerID uint64, leader int)
	// etcdLog is the file that a member's etcd writes to.
	etcdLog(member int) string
	snapshot()
	// restore brings the only member back from the snapshot, after its disk was wiped.
	restore()
}

func (s *site) machines() *site { return s }

// lastEtcdStart is when any of the members' etcds last wrote the line that its log begins with.
func lastEtcdStart(c contender) (last time.Time) {
	s := c.machines()
	for _, i := range s.all() {
		log, err := os.ReadFile(c.etcdLog(i))
		s.must(err)
		for line := range bytes.Lines(log) {
			var entry struct{ TS time.Time }
			if bytes.Contains(line, []byte(`"msg":"Running: "`)) && json.Unmarshal(line, &entry) == nil && entry.TS.After(last) {
				last = entry.TS
			}
		}
	}
	if last.IsZero() {
		s.b.Fatal("no etcd has logged its start")
	}
	return last
}

// etcdFlags are given to both contenders' etcds.
type etcdFlags map[string]int64

func (f etcdFlags) each(format string) (all []string) {
	for name, value := range f {
		all = append(all, fmt.Sprintf(format, name, value))
	}
	return all
}

// agent is told nothing but the configuration.
type agent struct {
	*site
	binary string
}

func newAgent(b *testing.B, size int, flags etcdFlags) *agent {
	a := &agent{newSite(b, size), need.Agent(b)}
	var members []string
	for _, i := range a.all() {
		members = append(members, fmt.Sprintf("{name: %s, address: %s}", name(i), a.address(i)))
	}
	text := fmt.Sprintf(`version: 1
platform: none
metrics: {listen: "off"}
pki: {caCert: /ca/ca.crt, caKey: /ca/ca.key}
clusters:
  - name: main
    members: [%s]
    ports: {client: %d, peer: %d, agent: %d}
    etcd: {runtime: process, flags: {%s}}
`, strings.Join(members, ", "), clientPort, peerPort, agentPort, strings.Join(flags.each("%s: %d"), ", "))
	for _, i := range a.all() {
		a.write(i, config.DefaultFile, text)
	}
	return a
}

func (a *agent) write(i int, hostPath, text string) {
	_, err := hostfs.WriteFile(a.root(i).Path(hostPath), []byte(text), 0o644)
	a.must(err)
}

func (a *agent) args(i int, command ...string) []string {
	return append([]string{"--root", string(a.root(i)), "--member", name(i)}, command...)
}

func (a *agent) start(members ...int) {
	for _, i := range members {
		a.spawn(i, a.binary, a.args(i, "run")...)
	}
}

func (a *agent) etcdLog(i int) string                { return a.root(i).Path(process.LogPath("main")) }
func (a *agent) replace(member int, _ uint64, _ int) { a.start(member) }
func (a *agent) snapshot()                           { a.run(a.binary, a.args(0, "snapshot", "save")...) }

// useStore gives the agent a store whose schedule stays out of the way.
func (a *agent) useStore(recovery config.Recovery) {
	a.write(0, "/etc/etcdboot/config.d/backup.yaml",
		fmt.Sprintf("clusters: [{name: main, recovery: %s, backup: {store: 'file:///backup', every: 24h}}]\n", recovery))
}

func (a *agent) restore() { a.start(0) }

// floor is told what to do, and given its certificates.
type floor struct {
	*site
	binary string
	flags  etcdFlags
}

func newFloor(b *testing.B, size int, flags etcdFlags) *floor {
	f := &floor{newSite(b, size), need.Etcd(b, "3.7.4"), flags}
	for _, i := range f.all() {
		_, err := f.pki(i).Ensure(b.Context(), pki.Subject{Member: name(i), Hosts: []string{f.address(i)}})
		f.must(err)
	}
	return f
}

func (f *floor) initialCluster() string {
	var members []string
	for _, i := range f.all() {
		members = append(members, name(i)+"="+f.peerURL(i))
	}
	return "--initial-cluster=" + strings.Join(members, ",")
}

func (f *floor) launch(i int, state string) {
	root, files := f.root(i), f.pki(i).Files()
	f.spawn(i, f.binary, append(f.flags.each("--%s=%d"), "--name="+name(i), "--data-dir="+root.Path(dataDir),
		"--listen-peer-urls="+f.peerURL(i), "--initial-advertise-peer-urls="+f.peerURL(i),
		"--listen-client-urls="+f.clientURL(i), "--advertise-client-urls="+f.clientURL(i),
		f.initialCluster(), "--initial-cluster-state="+state,
		"--client-cert-auth", "--trusted-ca-file="+root.Path(files.Server.CA), "--cert-file="+root.Path(files.Server.Cert), "--key-file="+root.Path(files.Server.Key),
		"--peer-client-cert-auth", "--peer-trusted-ca-file="+root.Path(files.Peer.CA), "--peer-cert-file="+root.Path(files.Peer.Cert), "--peer-key-file="+root.Path(files.Peer.Key))...)
}

func (f *floor) start(members ...int) {
	for _, i := range members {
		f.launch(i, "new")
	}
}

func (f *floor) etcdLog(i int) string { return f.log(i) }

// replace talks to the leader over one connection, and promotes the learner as soon as etcd allows.
func (f *floor) replace(member int, formerID uint64, leader int) {
	f.withClient(leader, func(ctx context.Context, c *clientv3.Client) error {
		if _, err := c.MemberRemove(ctx, formerID); err != nil {
			return err
		}
		added, err := c.MemberAddAsLearner(ctx, []string{f.peerURL(member)})
		if err != nil {
			return err
		}
		f.launch(member, "existing")
		for {
			if _, err := c.MemberPromote(ctx, added.Member.ID); !errors.Is(err, rpctypes.ErrMemberLearnerNotReady) {
				return err
			}
			time.Sleep(pollPause)
		}
	})
}

func (f *floor) snapshotFile() string { return filepath.Join(f.dir, "snapshot.db") }

func (f *floor) snapshot() {
	root, client := f.root(0), f.pki(0).Files().Client
	f.run(etcdctl(f.b), "--endpoints="+f.clientURL(0), "--cacert="+root.Path(client.CA), "--cert="+root.Path(client.Cert), "--key="+root.Path(client.Key),
		"snapshot", "save", f.snapshotFile())
}

func (f *floor) restore() {
	f.run(need.Program(f.b, "etcdutl"), "snapshot", "restore", f.snapshotFile(), "--data-dir="+f.root(0).Path(dataDir), "--name="+name(0),
		f.initialCluster(), "--initial-advertise-peer-urls="+f.peerURL(0), "--bump-revision=1000000000", "--mark-compacted")
	f.start(0)
}

// etcdctl builds etcd's own client once, in a module of its own.
func etcdctl(b *testing.B) string {
	const module = "go.etcd.io/etcd/etcdctl/v3"
	dir := filepath.Join(need.CacheDir(b), "etcdctl-3.7.4")
	binary := filepath.Join(dir, "etcdctl")
	if _, err := os.Stat(binary); err != nil {
		s := &site{b: b}
		_, err := hostfs.WriteFile(filepath.Join(dir, "go.mod"), []byte("module etcdctlbuild\n"), 0o644)
		s.must(err)
		s.run("go", "-C", dir, "get", "-tool", module+"@v3.7.4")
		s.run("go", "-C", dir, "build", "-o", binary, module)
	}
	return binary
}
