package decide

import (
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func mebibytes(size, inUse, quota int64) Database {
	return Database{"a", size << 20, inUse << 20, quota << 20}
}

func TestDefragPays(t *testing.T) {
	for name, c := range map[string]struct {
		database      Database
		noSpace, pays bool
	}{
		"small, though mostly empty":   {mebibytes(100, 1, 2048), false, false},
		"half empty":                   {mebibytes(256, 128, 2048), false, true},
		"large, and mostly in use":     {mebibytes(1000, 700, 2048), false, false},
		"near the quota":               {mebibytes(1700, 1100, 2048), false, true},
		"near the quota, little gain":  {mebibytes(1700, 1500, 2048), false, false},
		"alarm, and enough was freed":  {mebibytes(2048, 1600, 2048), true, true},
		"alarm, and too little was":    {mebibytes(2048, 1800, 2048), true, false},
		"alarm for another member":     {mebibytes(1000, 900, 2048), true, false},
		"no quota":                     {mebibytes(9000, 8000, -1), true, false},
		"the size in use is not known": {mebibytes(2048, 0, 2048), true, false},
	} {
		if got := c.database.DefragPays(c.noSpace); got != c.pays {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestJudgeAlarm(t *testing.T) {
	members := []record.Member{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}}
	roomy := mebibytes(10, 5, 100)
	for name, c := range map[string]struct {
		alarm Alarm
		other Database
		stays string
	}{
		"room everywhere":          {Alarm{1, NoSpace}, roomy, ""},
		"another member is full":   {Alarm{1, NoSpace}, mebibytes(100, 95, 100), "etcdctl compact"},
		"its member is gone":       {Alarm{9, NoSpace}, mebibytes(100, 95, 100), "quota-backend-bytes"},
		"freed, not defragmented":  {Alarm{1, NoSpace}, mebibytes(100, 5, 100), "yet to be defragmented"},
		"a corrupt member":         {Alarm{2, Corrupt}, roomy, "'etcdboot reclone' on b"},
		"an unknown corrupt one":   {Alarm{0, Corrupt}, roomy, "hashkv"},
		"the corrupt one is gone":  {Alarm{9, Corrupt}, roomy, ""},
		"an alarm of a later etcd": {Alarm{9, "3"}, roomy, "does not know"},
	} {
		if got := JudgeAlarm(c.alarm, members, []Database{roomy, c.other}); (got == "") != (c.stays == "") || !strings.Contains(got, c.stays) {
			t.Errorf("%s: got %q, want %q", name, got, c.stays)
		}
	}
}

func TestQuota(t *testing.T) {
	for flag, want := range map[string]int64{"": 2 << 30, "0": 2 << 30, "8589934592": 8 << 30, "-1": -1} {
		if got := Quota(map[string]string{"quota-backend-bytes": flag}); got != want {
			t.Errorf("%q: got %d", flag, got)
		}
	}
}
