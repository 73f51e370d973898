package etcd

import (
	"testing"
	"time"
)

func TestPace(t *testing.T) {
	for name, c := range map[string]struct {
		flags   map[string]string
		valid   bool
		timeout time.Duration
	}{
		"the defaults":        {nil, true, 7 * time.Second},
		"the slowest":         {map[string]string{HeartbeatFlag: "10000", ElectionFlag: "50000"}, true, 105 * time.Second},
		"too slow":            {map[string]string{ElectionFlag: "51000"}, false, 107 * time.Second},
		"too few heartbeats":  {map[string]string{HeartbeatFlag: "201"}, false, 7 * time.Second},
		"a unit in the value": {map[string]string{HeartbeatFlag: "100ms"}, false, 7 * time.Second},
	} {
		p := Program{Flags: c.flags}
		if p.PaceIsValid() != c.valid || p.RequestTimeout() != c.timeout {
			t.Errorf("%s: valid %t with a time-out of %s, want %t and %s", name, p.PaceIsValid(), p.RequestTimeout(), c.valid, c.timeout)
		}
	}
}
