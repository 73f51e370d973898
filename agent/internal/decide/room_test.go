package decide

import "testing"

func TestRoomLeftToEtcd(t *testing.T) {
	const mib, gib = 1 << 20, 1 << 30
	for name, c := range map[string]struct {
		room              Room
		lasting, replaced int64
	}{
		"no etcd lives here":                     {Room{Free: gib, Total: gib}, gib, gib},
		"a large disk leaves the whole quota":    {Room{10 * gib, 20 * gib, []Tenant{{100 * mib, 2 * gib}}}, 8*gib - 256*mib, 10*gib - 244*mib},
		"a small disk leaves a quarter":          {Room{800 * mib, gib, []Tenant{{mib, 2 * gib}}}, 288 * mib, 655 * mib},
		"a large database leaves a second copy":  {Room{2 * gib, 4 * gib, []Tenant{{1536 * mib, 2 * gib}}}, 256 * mib, 368 * mib},
		"no quota leaves a quarter":              {Room{30 * gib, 40 * gib, []Tenant{{gib, -1}}}, 20*gib - 256*mib, 29*gib - 144*mib},
		"two clusters each keep theirs":          {Room{10 * gib, 40 * gib, []Tenant{{gib, 2 * gib}, {gib, 4 * gib}}}, 4*gib - 512*mib, 8*gib - 288*mib},
		"huge quotas do not overflow":            {Room{30 * gib, 40 * gib, []Tenant{{0, 1 << 62}, {0, 1 << 62}}}, 20*gib - 512*mib, 30*gib - 288*mib},
		"a disk that is nearly full spares none": {Room{100 * mib, gib, []Tenant{{mib, 2 * gib}}}, 0, 0},
	} {
		if lasting, replaced := c.room.Spare(Lasting), c.room.Spare(Replaced); lasting != c.lasting || replaced != c.replaced {
			t.Errorf("%s: spares %d and %d MiB, want %d and %d", name, lasting/mib, replaced/mib, c.lasting/mib, c.replaced/mib)
		}
		if !c.room.HoldsScratch(c.lasting/2) || c.room.HoldsScratch(c.lasting/2+1) {
			t.Errorf("%s: a scratch file does not get half of what is spare", name)
		}
	}
}
