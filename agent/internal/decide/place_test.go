package decide

import (
	"errors"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestLocate(t *testing.T) {
	former := founder("a").Record
	former.Fingerprint, former.Launch.Fingerprint = record.Fingerprint{Inode: "1"}, record.Fingerprint{Inode: "2"}
	invalidated, stale := former, former
	invalidated.Invalidated, stale.Invalidated = record.Damage{Reason: "given up"}, copied
	var (
		ours     = Sight{Usable: true, Record: &former, Fingerprint: former.Fingerprint, WAL: former.Launch}
		emptied  = Sight{Usable: true, Record: &former, Fingerprint: former.Fingerprint}
		givenUp  = Sight{Usable: true, Record: &invalidated, Fingerprint: former.Fingerprint, WAL: former.Launch}
		outdated = Sight{Usable: true, Record: &stale, Fingerprint: former.Fingerprint, WAL: former.Launch}
		aCopy    = Sight{Usable: true, Record: &former, Fingerprint: record.Fingerprint{Inode: "3"}, WAL: former.Launch}
		empty    = Sight{Usable: true}
		unknown  = Sight{}
		closed   = func(uuid string) Sight { return Sight{Usable: true, Closed: true, UUID: uuid} }

		process  = record.Runner{Runtime: "process"}
		unit     = record.Runner{Runtime: "systemd"}
		pod      = record.Runner{Runtime: "static-pod", Manifest: "/m/etcd.yaml"}
		otherPod = record.Runner{Runtime: "static-pod", Manifest: "/m/other.yaml"}
		kubeadm  = record.Runner{Runtime: "systemd", Manifest: pod.Manifest, External: true}

		dir = func(d string) record.Place { return record.Place{DataDir: d, Runner: process} }
		on  = func(device, point string) record.Place {
			return record.Place{DataDir: point + "/data", Device: record.Device{Path: device, MountPoint: point}, UUID: "u", Runner: process}
		}
		under = func(p record.Place, r record.Runner) record.Place { p.Runner = r; return p }
		here  = dir("/old")
		sdb   = on("/dev/sdb", "/mnt")
	)
	aCopy.WAL.Fingerprint.Inode = "4"
	away := Report{Name: "a", Disk: Unavailable}
	dead := seesDead(former.Launch.MemberID)
	moving := func(old, now record.Place, atOld, atNow Sight) Whereabouts {
		return Whereabouts{Former: former, Recorded: old, Configured: now, AtRecorded: atOld, AtConfigured: atNow, Stopped: true, ManifestExists: true}
	}
	running := func(old, now record.Runner, at Sight) Whereabouts {
		return moving(under(here, old), under(here, now), at, at)
	}
	but := func(w Whereabouts, change func(*Whereabouts)) Whereabouts { change(&w); return w }
	after := func(last Facts) Whereabouts {
		return but(moving(sdb, on("/dev/sdc", "/mnt"), unknown, closed("")), func(w *Whereabouts) { w.Last = last })
	}

	for name, tc := range map[string]struct {
		Whereabouts
		// want is stays or follows, then whichever of these hold: doubts (nothing but the data counts), shut.
		want string
	}{
		"a mistyped dataDir":                {moving(here, dir("/new"), ours, empty), "stays doubts"},
		"a mistyped dataDir, and no WAL":    {moving(here, dir("/new"), emptied, empty), "stays doubts"},
		"data that was moved":               {moving(here, dir("/new"), empty, ours), "follows doubts"},
		"data that was copied":              {moving(here, dir("/new"), ours, aCopy), "stays doubts"},
		"data in neither place":             {moving(here, dir("/new"), empty, empty), "follows doubts"},
		"data that was given up":            {moving(here, dir("/new"), givenUp, empty), "follows"},
		"given up, while etcd still runs":   {but(moving(here, dir("/new"), givenUp, empty), func(w *Whereabouts) { w.Stopped = false }), "stays doubts"},
		"given up, for an unusable place":   {moving(here, sdb, givenUp, unknown), "stays doubts"},
		"data that could seed a recovery":   {moving(here, dir("/new"), outdated, empty), "stays doubts"},
		"a blank volume added":              {moving(here, sdb, ours, closed("")), "stays doubts"},
		"the host's mount made a volume":    {moving(dir("/mnt/data"), sdb, empty, closed("x")), "follows doubts"},
		"a blank volume, and no data":       {moving(dir("/mnt/data"), sdb, empty, closed("")), "follows doubts shut"},
		"a mounted volume removed":          {moving(sdb, dir("/mnt/data"), ours, ours), "stays doubts"},
		"a volume handed to fstab":          {but(moving(sdb, dir("/mnt/data"), ours, ours), func(w *Whereabouts) { w.InFstab = true }), "follows doubts"},
		"a volume removed, at boot":         {moving(sdb, here, closed("u"), empty), "stays doubts"},
		"another device, at boot":           {moving(sdb, on("/dev/sdc", "/mnt"), closed("u"), closed("x")), "stays doubts"},
		"another device, and ours is late":  {moving(sdb, on("/dev/sdc", "/mnt"), unknown, closed("x")), "follows doubts shut"},
		"the same device by another name":   {moving(sdb, on("/dev/sdc", "/mnt"), closed("x"), closed("u")), "follows doubts"},
		"another mount point, at boot":      {moving(sdb, on("/dev/sdb", "/srv"), closed("u"), closed("u")), "stays doubts"},
		"a new disk, with no quorum":        {after(among(away, founder("b"), silent("c"))), "follows doubts shut"},
		"a new disk, within the grace":      {after(among(away, founder("b"), founder("c")).and(quorum("-a b c"))), "follows doubts shut"},
		"a new disk, after the grace":       {after(among(away, founder("b", dead), founder("c", dead)).and(quorum("-a b c"))), "follows"},
		"a new disk, of a removed member":   {after(among(away, founder("b"), founder("c")).and(quorum("b c"))), "follows"},
		"a new disk, after a recovery":      {after(among(away, founder("b", seed)).and(quorumIn(recoveredID, "b"))), "follows"},
		"a new disk, beside strangers":      {after(among(away, founder("b", stranger)).and(quorumIn(strangerID, "b"))), "follows doubts shut"},
		"another tool's data, begun afresh": {moving(under(here, kubeadm), under(dir("/new"), kubeadm), empty, empty), "follows"},

		"another runtime":                  {running(process, unit, ours), "stays"},
		"another manifest":                 {running(pod, otherPod, ours), "stays"},
		"a runtime that never worked":      {running(record.Runner{}, unit, ours), "follows"},
		"another runtime, after a reclone": {running(unit, pod, givenUp), "follows"},
		"a runtime that the host has lost": {but(running(unit, process, ours), func(w *Whereabouts) { w.RuntimeGone = true }), "follows"},
		"external, with nobody to run it":  {running(unit, kubeadm, ours), "stays"},
		"external, with the same manifest": {running(pod, kubeadm, ours), "follows"},
		"managed, with the same manifest":  {running(kubeadm, pod, ours), "follows"},
		"managed, beside kubeadm's pod":    {running(kubeadm, unit, ours), "stays"},
		"managed, once that pod is gone":   {but(running(kubeadm, unit, ours), func(w *Whereabouts) { w.ManifestExists = false }), "follows"},
	} {
		p, got := Locate(tc.Whereabouts), "neither"
		for word, place := range map[string]record.Place{"stays": tc.Recorded, "follows": tc.Configured} {
			if SameStorage(p.Place, place) && p.Place.Runner == place.Runner {
				got = word
			}
		}
		if warns := p.Warning != ""; warns != (got == "stays") {
			t.Errorf("%s: it %s, and warns %q", name, got, p.Warning)
		}
		if p.Missing != "" {
			got += " doubts"
		}
		if p.Shut {
			got += " shut"
		}
		if got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestWhereDataMayBeElsewhereOnlyTheDataItselfCounts(t *testing.T) {
	own := founder("a").Record
	own.Launch.Fingerprint.Inode = "1"
	root, older, aCopy := &record.Machine{Volume: own}, founder("a", stranger, newDisk).Record, own.Launch
	aCopy.Fingerprint.Inode = "2"
	for name, tc := range map[string]struct {
		Evidence
		want DiskState
	}{
		"nothing, on a former member": {Evidence{Machine: root}, Unavailable},
		"nothing, on a new machine":   {Evidence{}, Unavailable},
		"a copy":                      {Evidence{Machine: root, Record: &own, WAL: aCopy}, Unavailable},
		"an earlier member":           {Evidence{Machine: root, Record: &older, WAL: older.Launch}, Unavailable},
		"the data":                    {Evidence{Machine: root, Record: &own, WAL: own.Launch}, Intact},
		"the data, with no record":    {Evidence{Machine: root, WAL: own.Launch}, Intact},
		"the data, on a new machine":  {Evidence{Record: &own, WAL: own.Launch}, Intact},
		"the record, with no WAL":     {Evidence{Machine: root, Record: &own}, Lost},
	} {
		tc.Missing, tc.Blank = "it is not mounted", blank("a", newDisk).Record
		if d := Classify(tc.Evidence); d.State != tc.want {
			t.Errorf("%s: the disk is %s, want %s", name, d.State, tc.want)
		}
	}
}

func TestRenumbered(t *testing.T) {
	recorded := record.Place{UUID: "u", Device: record.Device{Path: "/dev/sdb"}}
	for name, tc := range map[string]struct {
		at      Sight
		foundAt string
		shut    bool
	}{
		"a blank disk, and the volume beside it": {Sight{Closed: true}, "/dev/sdc", true},
		"another disk, and the volume beside it": {Sight{Closed: true, UUID: "x"}, "/dev/sdc", true},
		"a replacement":                          {Sight{Closed: true}, "", false},
		"the volume, and a copy beside it":       {Sight{Closed: true, UUID: "u"}, "/dev/sdc", false},
	} {
		if p := Renumbered(Placement{}, recorded, tc.at, tc.foundAt, nil); p.Shut != tc.shut || (p.Missing != "") != tc.shut {
			t.Errorf("%s: got %+v", name, p)
		}
	}
}

func TestADiskThatCannotBeReadMayBeTheRenumberedVolume(t *testing.T) {
	p := Renumbered(Placement{}, record.Place{UUID: "u"}, Sight{Closed: true}, "", errors.New("/dev/sdc: input/output error"))
	if !p.Shut || !strings.Contains(p.Missing, "/dev/sdc") {
		t.Errorf("got %+v", p)
	}
}

func TestUnmounted(t *testing.T) {
	old, mounted := record.Place{DataDir: "/v/main", Mount: "/v"}, map[string]bool{"/v": true}
	for name, tc := range map[string]struct {
		Mounts
		says string
	}{
		"nothing known":            {Mounts{DataDir: "/v/main"}, ""},
		"a late mount":             {Mounts{DataDir: "/v/main", Recorded: old}, "was on a filesystem at /v"},
		"any disk there":           {Mounts{DataDir: "/v/main", Recorded: old, Fstab: []string{"/v"}, Mounted: mounted}, ""},
		"a late mount in fstab":    {Mounts{DataDir: "/v/main", Fstab: []string{"/v"}}, "/etc/fstab"},
		"the mount of another dir": {Mounts{DataDir: "/srv", Recorded: old}, ""},
	} {
		if got := Unmounted(tc.Mounts); (got == "") != (tc.says == "") || !strings.Contains(got, tc.says) {
			t.Errorf("%s: got %q, want %q", name, got, tc.says)
		}
	}
}

func TestKeepsSeat(t *testing.T) {
	for name, tc := range map[string]struct {
		SlotFacts
		says string
	}{
		"as configured":                  {SlotFacts{StillHere: Yes, Listed: "old", ListedHere: Yes, Occupant: "a"}, ""},
		"names swapped":                  {SlotFacts{StillHere: Yes, Listed: "new", ListedHere: No, Occupant: "b"}, "to b"},
		"renamed":                        {SlotFacts{StillHere: Yes, Occupant: "z"}, "to z"},
		"dropped":                        {SlotFacts{StillHere: Yes}, ""},
		"a mistyped address":             {SlotFacts{StillHere: Yes, Listed: "new", ListedHere: No}, "at new"},
		"a name that does not resolve":   {SlotFacts{StillHere: Yes, Listed: "new"}, "at new"},
		"a second address of this host":  {SlotFacts{StillHere: Yes, Listed: "new", ListedHere: Yes}, ""},
		"a disk on another member's box": {SlotFacts{StillHere: No, Listed: "new", ListedHere: No, Occupant: "b"}, ""},
	} {
		tc.Member, tc.Address = "a", "old"
		if got := KeepsSlot(tc.SlotFacts); (got == "") != (tc.says == "") || !strings.Contains(got, tc.says) {
			t.Errorf("%s: got %q, want %q", name, got, tc.says)
		}
	}
}
