package decide

import (
	"math"
	"testing"
)

func TestWhatUnpackingMayTake(t *testing.T) {
	const mib, gib = 1 << 20, 1 << 30
	etcd := []Tenant{{Database: gib, Quota: 8 * gib}}
	for name, c := range map[string]struct {
		room Room
		want int64
	}{
		"no etcd":                     {Room{Free: 10 * gib, Total: 20 * gib}, 10*gib - 64*mib},
		"no etcd, on a small disk":    {Room{Free: 50 * mib, Total: 100 * mib}, 45 * mib},
		"no etcd, on a full disk":     {Room{Free: mib, Total: 20 * gib}, 0},
		"a filesystem with no size":   {Room{}, math.MaxInt64},
		"etcd's log and second copy":  {Room{Free: 10 * gib, Total: 20 * gib, Tenants: etcd}, 9*gib - 144*mib},
		"etcd needs all that is left": {Room{Free: gib, Total: 20 * gib, Tenants: etcd}, 0},
		"etcd, and no size":           {Room{Tenants: etcd}, 0},
	} {
		if got := c.room.SpareToUnpack(); got != c.want {
			t.Errorf("%s: %d, want %d", name, got, c.want)
		}
	}
}
