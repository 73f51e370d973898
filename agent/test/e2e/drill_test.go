package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const (
	drillScratch = "/var/lib/etcdboot/.drill"
	drillMetrics = "metrics: {listen: '127.0.0.1:2377'}\n"
)

func hasMetric(n *lab.Node, series string) error {
	client := http.Client{Transport: &http.Transport{DialContext: n.Dial, DisableKeepAlives: true}, Timeout: 5 * time.Second}
	response, err := client.Get("http://127.0.0.1:2377/metrics")
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && !strings.Contains(string(body), series) {
		err = fmt.Errorf("%s lacks %s in\n%s", n.Name, series, body)
	}
	return err
}

// expectDrill runs the command, and expects it to leave nothing behind.
func expectDrill(t *testing.T, n *lab.Node, outcome record.DrillOutcome, mention string, flags ...string) decide.DrillReport {
	t.Helper()
	result := n.Run(append([]string{"snapshot", "drill", "--json"}, flags...)...)
	var output struct{ Drills []decide.DrillReport }
	if err := json.Unmarshal([]byte(result.Stdout), &output); err != nil || len(output.Drills) != 1 {
		t.Fatalf("%v in %s", err, result)
	}
	r := output.Drills[0]
	if r.Outcome != outcome || (result.Code == 0) != (outcome == record.DrillPassed) || !strings.Contains(r.Summary()+fmt.Sprint(r.Notes), mention) {
		t.Fatalf("want %s and %q, got %s", outcome, mention, result)
	}
	if _, err := os.Stat(n.Path(drillScratch)); err == nil || len(privateEtcds(n)) > 0 {
		t.Fatal("the drill has left its directory or its etcd")
	}
	return r
}

func privateEtcds(n *lab.Node) (pids []int) {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, link := range links {
		if dir, _ := os.Readlink(link); strings.HasPrefix(dir, n.Root+drillScratch) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(link)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// shipKeys writes keys, and returns the segment in which they end.
func shipKeys(c *lab.Cluster, n *lab.Node, store string) (segment string) {
	c.WriteKeys(5)
	pattern := fmt.Sprintf("%s/main/changes/*/*/[0-9]*-%019d-*", store, n.Revision())
	c.Eventually("the changes are shipped", func() error {
		found, _ := filepath.Glob(pattern)
		if len(found) == 0 {
			return fmt.Errorf("nothing matches %s", pattern)
		}
		segment = found[0]
		return nil
	})
	return segment
}

func TestADrillOnEachEtcd(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.4", "3.5.36", "3.6.17"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			c := lab.Up(t, lab.Options{Members: 1, Loopback: true, Etcd: version, Config: `clusters: [{name: main, backup: {store: "file:///backup", stream: 1s}}]`})
			a := c.Node("a")
			a.WaitLog("saved a snapshot")
			key := c.WriteValue("a secret value")
			shipKeys(c, a, a.Path("/backup"))
			r := expectDrill(t, a, record.DrillPassed, "the same as in the live cluster")
			if !strings.HasPrefix(r.Etcd.String(), version) || r.Keys != 6 || !strings.Contains(r.Point, "@") {
				t.Errorf("got %+v", r)
			}
			if version == "3.5.36" {
				a.Install(need.Etcd(t, "3.7.4"), "/newer")
				expectDrill(t, a, record.DrillNotTried, "no etcd binary at hand may open it", "--etcd", "/newer")
			}

			a.Stop()
			database := c.DataDir() + "/member/snap/db"
			c.Shell(`sed 's/a secret value/a secret velum/g' "$1" >"$1.new" && cat "$1.new" >"$1"`, a.Path(database))
			c.Start()
			c.WaitHealthy()
			if r := expectDrill(t, a, record.DrillFailed, fmt.Sprintf("the key %q has another value", key)); strings.Contains(r.Reason, "secret") {
				t.Errorf("a value is told: %s", r.Reason)
			}
		})
	}
}

func TestTheDrillCommandTellsPassedFromFailedFromNotTried(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 1, Config: drillMetrics})
	a := c.Node("a")

	c.Layer("20-backup", `clusters: [{name: main, backup: {store: "file:///backup", stream: 1s, drill: "off"}}]`)
	a.WaitLog("saved a snapshot")
	store := a.Path("/backup")
	c.Try("write a leased key", func(ctx context.Context) error {
		lease, err := c.Client().Grant(ctx, 600)
		if err == nil {
			_, err = c.Client().Put(ctx, "/leased", "secret", clientv3.WithLease(lease.ID))
		}
		return err
	})
	first, last := shipKeys(c, a, store), shipKeys(c, a, store)
	revision, stored := a.Revision(), c.Shell(`find "$1" -type f -printf '%p %T@\n' | sort`, store)
	if r := expectDrill(t, a, record.DrillPassed, "the same as"); r.Revision != revision || r.Keys != 11 || r.RestoreSeconds == 0 {
		t.Errorf("at revision %d, got %+v", revision, r)
	}
	expectExit(t, a.Run("snapshot", "drill"), 0, "start etcd", "PASSED", "age")
	if now := c.Shell(`find "$1" -type f -printf '%p %T@\n' | sort`, store); now != stored || a.Revision() != revision {
		t.Errorf("a drill has changed the cluster, or the store from\n%s\nto\n%s", stored, now)
	}

	// Only the agent's word shows that the last segment is missing.
	waitAgent(c, a, "it tells of the last segment", func(s decide.Status) bool { return s.Stream.Revision == revision })
	c.Eventually("the stream has its metric", func() error { return hasMetric(a, "etcdboot_stream_lag_revisions") })
	for _, fault := range []struct{ script, segment, says string }{
		{`rm "$1"`, first, "are missing or damaged"},
		{`rm "$1"`, last, "has shipped the changes up to revision"},
		{`echo >>"$1"`, first, "has changed in the store"},
		{`for f in "$1"/main/snapshots/*.zst; do echo >>"$f"; done`, store, "is damaged: its data has"},
	} {
		c.Shell(`cp -a "$2" "$2.good"; `+fault.script, fault.segment, store)
		expectDrill(t, a, record.DrillFailed, fault.says)
		c.Shell(`cp -a "$1.good/." "$1"; rm -r "$1.good"`, store)
	}

	enableAuthentication(c, "etcdboot")
	identity, stranger := newAgeIdentity(t), newAgeIdentity(t)
	c.Layer("30-age", fmt.Sprintf("clusters: [{name: main, backup: {ageRecipients: [%s], ageIdentity: /backup.key}}]", identity.Recipient()))
	a.MustRun("snapshot", "save")
	expectDrill(t, a, record.DrillNotTried, "the stored bytes are unchanged")
	a.WriteFile("/backup.key", stranger.String())
	expectDrill(t, a, record.DrillFailed, "opens it")
	a.WriteFile("/backup.key", identity.String())
	expectDrill(t, a, record.DrillPassed, "the same as")

	// A machine that is no member, with the cluster down.
	a.Stop()
	spare := c.AddNode("spare")
	spare.WriteFile("/backup.key", identity.String())
	c.Shell(`cp -a "$1" "$2"`, store, spare.Path("/backup"))
	// The agent may have answered the new recipient with a later snapshot than the test's.
	sealed := record.ParsePoint(expectDrill(t, spare, record.DrillPassed, "not compared").Point).Snapshot

	file := "/backup/main/snapshots/" + sealed + ".db.zst.age"
	a.WriteFile(file, "?"+a.ReadFile(file)[1:])
	c.Shell(`rm "$1"`, a.Path("/backup.key"))
	expectDrill(t, a, record.DrillFailed, "has changed in the store")
}

func newAgeIdentity(t *testing.T) *age.X25519Identity {
	t.Helper()
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	return identity
}

func TestADrillKeepsOutOfEtcdsRoomAndEndsWithItsCaller(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Volumes: true})
	a := c.Node("a")
	a.Shell(`mkdir -p "$ROOT/var/lib/etcdboot" && mount -t tmpfs -o size=400m none "$ROOT/var/lib/etcdboot"`)
	c.Start()
	c.WaitHealthy()
	c.WriteKeys(5)
	// With no store, the snapshot lies on the data volume.
	a.MustRun("snapshot", "save")
	c.WriteKeys(5)
	if r := expectDrill(t, a, record.DrillPassed, "the same as"); r.Keys != 5 {
		t.Errorf("got %+v", r)
	}

	standIn := func(script string) string {
		a.WriteFile("/stand-in", "#!/bin/sh\n[ $1 = --version ] && exec echo etcd Version: "+etcd.BuiltInVersion().String()+"\n"+script+"\n")
		a.Shell(`chmod +x "$ROOT/stand-in"`)
		return "--etcd=/stand-in"
	}
	expectDrill(t, a, record.DrillFailed, "etcd does not serve it: panic: no", standIn("echo panic: no; exit 2"))
	expectDrill(t, a, record.DrillNotTried, "was killed", standIn("kill -9 $$"))
	hanging := func(etcds int) {
		c.Eventually(fmt.Sprint(etcds, " private etcds run"), func() error {
			if pids := privateEtcds(a); len(pids) != etcds {
				return fmt.Errorf("found %v", pids)
			}
			return nil
		})
	}
	command := a.Begin("snapshot", "drill", standIn("exec sleep 1000"))
	hanging(1)
	command.Signal(syscall.SIGKILL)
	hanging(0)
	expectDrill(t, a, record.DrillPassed, "the same as")

	command = a.Begin("snapshot", "drill", "--etcd=/stand-in")
	hanging(1)
	a.Shell(`cat /dev/zero >"$ROOT/var/lib/etcdboot/ballast" || truncate -s -10M "$ROOT/var/lib/etcdboot/ballast"`)
	if code := command.Wait(); code != 1 || !strings.Contains(a.Log(), "NOT TRIED") {
		t.Errorf("a drill whose room was taken exited %d", code)
	}
	if r := expectDrill(t, a, record.DrillPassed, "the same as"); !strings.Contains(fmt.Sprint(r.Steps), c.DataDir()) {
		t.Errorf("with the root disk full, got %+v", r)
	}
	a.Shell(`fallocate --length "$(($(df -B1 --output=avail "$ROOT$1" | tail -1) - 250000000))" "$ROOT$1/ballast"`, lab.MountPoint)
	expectDrill(t, a, record.DrillNotTried, "beside etcd's own room")
}

func TestAFollowerDrillsByItselfAndAFailureIsAWarning(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 3, Config: drillMetrics + `clusters: [{name: main, backup: {store: "file:///shared/backup", stream: 1s, drill: 4s}}]`})
	everyMember := func(outcome record.DrillOutcome) {
		for _, n := range c.Nodes {
			c.Eventually(n.Name+" tells that the last drill "+string(outcome), func() error {
				return hasMetric(n, fmt.Sprintf(`etcdboot_drill_outcome{etcd_cluster="main",outcome=%q} 1`, outcome))
			})
		}
	}
	load := c.StartLoad()
	everyMember(record.DrillPassed)
	load.Stop()
	c.CheckKeys()

	store := filepath.Join(c.Shared, "backup")
	c.Shell(`echo >>"$1"`, shipKeys(c, c.Leader(), store))
	everyMember(record.DrillFailed)
	// Only the member that drilled warns, and status does not wait long for its agent.
	c.Eventually("status warns of the drill", func() error {
		said := strings.Join(strings.Fields(c.Leader().Run("status").Stdout), " ")
		if !strings.Contains(said, "the restore drill of") || !strings.Contains(said, "etcdboot snapshot save") {
			return fmt.Errorf("it says %s", said)
		}
		return nil
	})

	// The record outlasts the agents, and what a killed drill has left does not.
	c.Layer("daily", "clusters: [{name: main, backup: {drill: 24h}}]")
	c.PowerCut()
	for _, n := range c.Nodes {
		n.WriteFile(drillScratch+"/source.db", "data")
	}
	c.Start()
	everyMember(record.DrillFailed)
	for _, n := range c.Nodes {
		c.Eventually("the copy is deleted on "+n.Name, func() error { return n.TryShell(`test ! -e "$ROOT$1"`, drillScratch) })
	}
}
