package decide

import (
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestWhichDataMayBeAdopted(t *testing.T) {
	for _, c := range []struct {
		says   string
		change func(*AdoptedData)
	}{
		{"", func(*AdoptedData) {}},
		{"", func(d *AdoptedData) { d.Records, d.Evidence = nil, Evidence{} }},
		{"/d/member is a symbolic link", func(d *AdoptedData) { d.Links = []string{"/d/member"} }},
		{"also holds /d/www", func(d *AdoptedData) { d.Entries = append(d.Entries, "www") }},
		{"", func(d *AdoptedData) { d.Entries, d.Open = []string{"www"}, false }},
		{"", func(d *AdoptedData) { d.Entries, d.Closes = []string{"www"}, false }},
		{"/d/etcdboot /d/etcdboot.old", func(d *AdoptedData) { d.Evidence.WAL.MemberID = 3 }},
		{"a copy", func(d *AdoptedData) { d.Evidence.Record, d.Evidence.WAL.Fingerprint.Inode = nil, "2" }},
		{"a recovery", func(d *AdoptedData) { d.Evidence.Record.Superseded = true }},
		{"has left", func(d *AdoptedData) { d.Evidence.Record.Left = true }},
		{"had reached 50", func(d *AdoptedData) { d.Index = 49 }},
		{"", func(d *AdoptedData) { d.Index = 0 }},
	} {
		volume := record.Volume{Cluster: "main", Launch: record.Launch{ClusterID: 1, MemberID: 2, Fingerprint: record.Fingerprint{Inode: "1"}}}
		d := AdoptedData{
			Dir: "/d", Entries: []string{"etcdboot", "lost+found"}, Open: true, Closes: true, Records: []string{"/d/etcdboot"}, Index: 50,
			Evidence: Evidence{Record: &volume, Machine: &record.Machine{Volume: volume, Index: 50}, WAL: volume.Launch, Blank: record.Volume{Cluster: "main"}},
		}
		c.change(&d)
		expectRefusal(t, c.says, CheckAdoptedData(d), c.says)
	}
}
