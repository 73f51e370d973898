package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

const (
	placeFile = "/var/lib/etcdboot/main/place.json"
	// eagerRecovery is the configuration under which a mistake costs most.
	eagerRecovery = `clusters: [{name: main, recovery: auto, replaceAfter: 3s, backup: {store: "file:///shared"}}]`
)

// upWithAnOldSnapshot returns a cluster that would restore its snapshot unasked, and has keys that the snapshot lacks.
func upWithAnOldSnapshot(t *testing.T, c *lab.Cluster) lab.Membership {
	t.Helper()
	c.Layer("20-recovery", eagerRecovery)
	c.Start()
	c.WaitHealthy()
	waitKept(c)
	c.Nodes[0].MustRun("snapshot", "save")
	c.WriteKeys(10)
	return c.WaitHealthy()
}

// waitVoterWarns waits for a voting member whose warnings hold the text, or with "" are none.
func waitVoterWarns(c *lab.Cluster, n *lab.Node, text string) {
	waitAgent(c, n, fmt.Sprintf("it votes, and warns of %q", text), func(s decide.Status) bool {
		return strings.Contains(strings.Join(s.Warnings, "\n"), text) && (text != "" || len(s.Warnings) == 0)
	})
}

// expectOutlives pushes a wrong configuration to all nodes and reboots them on it. The same members must go on, and say what is wrong.
func expectOutlives(t *testing.T, c *lab.Cluster, before lab.Membership, push func(), warning string) {
	t.Helper()
	push()
	for _, reboot := range []bool{false, true} {
		if reboot {
			c.PowerCut()
			c.Start()
		}
		waitVoterWarns(c, c.Nodes[0], warning)
		expectHealed(t, c, before)
	}
	c.WriteKeys(3)
}

func expectPutRight(t *testing.T, c *lab.Cluster, before lab.Membership) {
	t.Helper()
	c.Layer("90-mistake", "")
	c.SetMembers(c.Nodes...)
	for _, n := range c.Nodes {
		waitVoterWarns(c, n, "")
	}
	expectHealed(t, c, before)
}

func mistake(c *lab.Cluster, keys string) func() {
	return func() { c.Layer("90-mistake", "clusters: [{name: main, "+keys+"}]") }
}

func mountAt(n *lab.Node, disk *lab.Disk, hostPath string) {
	n.Attach(disk, "/dev/xvdh")
	n.Shell(`blkid -p "$1" >/dev/null || mkfs.ext4 -q "$1"; mkdir -p "$ROOT$2"; mount "$1" "$ROOT$2"`, disk.Path, hostPath)
}

func TestAMountThatIsLateIsWaitedForAndANewDiskInItsPlaceIsReplaced(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3})
	disks := map[*lab.Node]*lab.Disk{}
	for _, n := range c.Nodes {
		disks[n] = c.NewDisk(lab.VolumeSize)
		mountAt(n, disks[n], "/var/lib/etcd")
	}
	before := upWithAnOldSnapshot(t, c)

	c.PowerCut()
	c.Start()
	expectNoEtcd(t, c, c.Nodes...)
	for _, n := range c.Nodes {
		expectStuck(t, n, "wait", "/var/lib/etcd, which is not mounted")
		if entries, _ := os.ReadDir(n.Path("/var/lib/etcd")); len(entries) > 0 {
			t.Errorf("%s has written %s beneath the mount point", n.Name, entries[0].Name())
		}
	}
	a, b := c.Node("a"), c.Node("b")
	mountAt(a, disks[a], "/var/lib/etcd")
	mountAt(c.Node("c"), disks[c.Node("c")], "/var/lib/etcd")
	mountAt(b, c.NewDisk(lab.VolumeSize), "/var/lib/etcd")
	expectHealed(t, c, before, b)
}

func TestAMountInFstabIsWaitedForByAMachineThatHasNoRecordOfIt(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1})
	c.WriteFile("/etc/fstab", "# data\nLABEL=etcd /var/lib/etcd/ ext4 defaults,nofail 0 2\n")
	a, disk := c.Node("a"), c.NewDisk(lab.VolumeSize)
	mountAt(a, disk, "/var/lib/etcd")
	before := upWithAnOldSnapshot(t, c)

	a.ReplaceRootDisk()
	a.Start()
	expectStuck(t, a, "wait", "/etc/fstab")
	mountAt(a, disk, "/var/lib/etcd")
	expectHealed(t, c, before)
}

func TestARenamedClusterGoesOnUnderItsOldName(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	renamed := strings.Replace(c.Configuration(c.Nodes...), "name: main", "name: prod", 1)
	expectOutlives(t, c, before, func() { c.WriteFile(lab.ConfigFile, renamed) }, "has prod in its place")

	// With no last good configuration, the root disk's record still vetoes a founding.
	c.PowerCut()
	for _, n := range c.Nodes {
		n.Shell(`rm "$ROOT/var/lib/etcdboot/last-good.json"`)
	}
	c.Start()
	expectStuck(t, c.Node("a"), "refuse", "shows a member of cluster")
	expectNoEtcd(t, c, c.Nodes...)
	c.SetMembers(c.Nodes...)
	expectHealed(t, c, before)
}

func TestAWrongPlaceOnEveryNodeMovesNoMember(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		volumes       bool
		keys, warning string
	}{
		"dataDir":              {false, "dataDir: /srv/etcd", "not in /srv/etcd"},
		"a volume added":       {false, "volume: {device: /dev/xvdw, mountPoint: /mnt/new}", "not in /mnt/new/data"},
		"dataDir on a volume":  {true, "dataDir: " + lab.MountPoint + "/other", "not in " + lab.MountPoint + "/other"},
		"another device":       {true, "volume: {device: /dev/xvdw}", "on the volume /dev/xvdw"},
		"another mount point":  {true, "volume: {mountPoint: /mnt/new}", "not in /mnt/new/data"},
		"the volume removed":   {true, "volume: null, dataDir: " + lab.MountPoint + "/data", "on the volume " + lab.Device},
		"runtime and manifest": {false, "etcd: {runtime: static-pod, version: 3.7.4, manifest: /srv/etcd.yaml}", "not by the kubelet"},
		"membership":           {false, "membership: external, recovery: manual", "not by another tool"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := lab.New(t, lab.Options{Members: 1, Volumes: test.volumes})
			spare := c.NewDisk(lab.VolumeSize)
			c.Node("a").Attach(spare, "/dev/xvdw")
			before := upWithAnOldSnapshot(t, c)
			expectOutlives(t, c, before, mistake(c, test.keys), test.warning)
			expectPutRight(t, c, before)
			if found := c.Shell(`blkid -p "$1" || true`, spare.Path); found != "" {
				t.Errorf("the other disk was formatted: %s", found)
			}
		})
	}
}

func TestMountOptionsThatTheKernelRejectsKeepNoMemberDown(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Volumes: true})
	a := c.Node("a")
	mistake(c, "volume: {mountOptions: [discrad]}")()
	for range 2 {
		a.PowerCut()
		a.Start()
		expectHealed(t, c, before)
		waitVoterWarns(c, a, "former options")
	}
	expectPutRight(t, c, before)
}

func TestWrongMembersOnEveryNodeCostNoMember(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3})
	before := upWithAnOldSnapshot(t, c)
	listing := func(format string) func() {
		return mistake(c, fmt.Sprintf("members: ["+format+"]", c.Nodes[0].Address, c.Nodes[1].Address, c.Nodes[2].Address))
	}
	expectOutlives(t, c, before, listing("{name: b, address: %s}, {name: a, address: %s}, {name: c, address: %s}"), "gives that address to b")
	expectOutlives(t, c, before, listing("{name: a, address: %s0}, {name: b, address: %s0}, {name: c, address: %s0}"), "does not lead to this machine")
	expectOutlives(t, c, before, listing("{name: a, address: %[1]s}"), "")
	expectPutRight(t, c, before)
}

func TestDataInNeitherPlaceIsUnknownUntilItIsFound(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1})
	before, a := upWithAnOldSnapshot(t, c), c.Node("a")
	a.Stop()
	a.Shell(`mkdir -p "$ROOT/srv"; mv "$ROOT$1" "$ROOT/srv/etcd"`, c.DataDir())
	mistake(c, "dataDir: /srv/etdc")()
	a.Start()
	expectStuck(t, a, "wait", "found neither there nor in the configured /srv/etdc")
	expectNoEtcd(t, c, a)

	mistake(c, "dataDir: /srv/etcd")()
	expectHealed(t, c, before)
	waitVoterWarns(c, a, "")
}

func TestAMemberMovesToANewVolumeByRecloneAndToItsReplacementByItself(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3})
	before, b := upWithAnOldSnapshot(t, c), c.Node("b")
	first, second := c.NewDisk(lab.VolumeSize), c.NewDisk(lab.VolumeSize)
	use := func(disk *lab.Disk, device string) {
		b.Attach(disk, device)
		b.WriteFile("/etc/etcdboot/config.d/50-volume.yaml", "clusters: [{name: main, volume: {device: "+device+", mountPoint: /mnt/new}}]")
	}
	use(first, "/dev/xvdw")
	waitVoterWarns(c, b, "etcdboot reclone")
	b.MustRun("reclone", "--yes")
	before = expectHealed(t, c, before, b)
	expectOnDisk(t, b, "/mnt/new/data/member", first)
	waitVoterWarns(c, b, "")

	b.PowerCut()
	b.Detach("/dev/xvdw")
	use(second, "/dev/xvdx")
	b.Start()
	expectHealed(t, c, before, b)
	expectOnDisk(t, b, "/mnt/new/data/member", second)
}

func TestADiskThatTakesAVolumesNameIsLeftAloneAndTheVolumeIsFollowed(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Volumes: true})
	a, other := c.Node("a"), c.NewDisk(lab.VolumeSize)
	c.Shell(`mkfs.ext4 -q "$1"`, other.Path)
	a.PowerCut()
	a.Attach(other, lab.Device)
	showAsNVMe(a, a.Disk, "xvdw", "")
	a.Start()
	expectStuck(t, a, "wait", "is attached as /dev/xvdw")
	mistake(c, "volume: {device: /dev/xvdw}")()
	expectHealed(t, c, before)
	waitVoterWarns(c, a, "")
}

func TestARuntimeIsLeftOnTheOperatorsWordOrIfItNeverWorked(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1})
	a := c.Node("a")
	a.Stop()
	a.Shell(`rm -f "$ROOT$1"`, placeFile)
	mistake(c, "etcd: {runtime: static-pod, version: 3.7.4}")()
	a.Start()
	c.Eventually("the manifest is written", func() error {
		_, err := os.Stat(a.Path(staticPodDir, "etcd.yaml"))
		return err
	})

	// No kubelet runs here.
	expectPutRight(t, c, before)
	if _, err := os.Stat(a.Path(staticPodDir, "etcd.yaml")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the manifest is still there (%v)", err)
	}
}

func TestARecordWithNoPlaceGainsOneOnTheFirstRun(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Volumes: true})
	a := c.Node("a")
	a.Stop()
	const later = `{"format": 2}`
	a.WriteFile(placeFile, later)
	a.Start()
	waitVoterWarns(c, a, "format 2")
	if a.ReadFile(placeFile) != later {
		t.Error("a later release's record was overwritten")
	}

	a.Stop()
	a.Shell(`rm -f "$ROOT$1"`, placeFile)
	a.Start()
	waitKept(c)
	expectOutlives(t, c, before, mistake(c, "volume: null"), "not in /var/lib/etcd/main")
}

func TestAPlatformWithAnotherNameForTheMachineDoesNotMakeItAClone(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Config: "platform: afterburn"})
	a := c.Node("a")
	boot := func() {
		a.WriteFile("/run/metadata/afterburn", "AFTERBURN_OPENSTACK_INSTANCE_ID=i-0001\n")
		a.WriteFile("/run/cloud-init/instance-data.json", `{"v1": {"instance_id": "6f1c0b1e"}}`)
		a.WriteFile("/var/lib/cloud/instance/user-data.txt", "")
		a.Start()
	}
	boot()
	before := c.WaitHealthy()
	c.WriteKeys(5)
	c.Layer("90-mistake", "platform: cloud-init")
	a.PowerCut()
	boot()
	expectHealed(t, c, before)
	// An intact member starts without waiting long for the root disk.
	c.Eventually("the root disk's record has cloud-init's name for the instance", func() error {
		if record := a.ReadFile("/var/lib/etcdboot/main/machine.json"); !strings.Contains(record, "6f1c0b1e") {
			return fmt.Errorf("it is %s", record)
		}
		return nil
	})
	expectPutRight(t, c, before)
}

func TestAClusterTakenOutOfTheFileRunsOnUntilItIsRetired(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1})
	a := c.Node("a")
	expectClusters := func(etcds int, want ...string) {
		t.Helper()
		c.Eventually(fmt.Sprint("a runs ", want), func() error {
			plans, err := a.Plans()
			var names []string
			for _, plan := range plans {
				names = append(names, plan.Name+" "+plan.Action)
			}
			if pids := a.EtcdPIDs(); err == nil && (!slices.Equal(names, want) || len(pids) != etcds) {
				err = fmt.Errorf("it plans %v, and has the etcds %v", names, pids)
			}
			return err
		})
	}
	a.Start()
	before := c.WaitHealthy()
	c.WriteKeys(5)
	c.Layer("20-events", eventsCluster(c, ""))
	expectClusters(2, "main restart", "events restart")

	c.Layer("20-events", "")
	a.WaitLog("cluster events is no longer in the configuration")
	a.PowerCut()
	a.Start()
	expectClusters(2, "main restart", "events restart")

	a.Stop()
	a.Shell(`mv "$ROOT/var/lib/etcdboot/events" "$ROOT/events.records"; mv "$ROOT/var/lib/etcd/events" "$ROOT/events.data"`)
	a.Start()
	expectClusters(1, "main restart")
	expectHealed(t, c, before)
}

func TestUnderSystemdAWrongPlaceMovesNoMemberAndTheDocumentedMoveDoes(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Systemd: true})
	a := c.Node("a")
	expectOutlives(t, c, before, mistake(c, "dataDir: /srv/etcd, etcd: {runtime: process}"), "not by the process runtime, and its data is in")

	a.Stop()
	a.Shell(`systemctl stop etcdboot-etcd@main; rm /etc/etcdboot/etcd-main.env; mv "$1" /srv/etcd; rm "$2"`, c.DataDir(), placeFile)
	a.Start()
	expectHealed(t, c, before)
	waitVoterWarns(c, a, "")
	a.Shell(`! systemctl is-active etcdboot-etcd@main`)
}
