package decide

import (
	"strings"
	"testing"
	"time"
)

func TestWhenFlatcarsSettingsAllowAReboot(t *testing.T) {
	friday := time.Date(2027, 1, 1, 0, 15, 0, 0, time.FixedZone("east", 5*3600))
	for _, c := range []struct{ strategy, start, length, want string }{
		{"", "", "", "1h0m0s"},
		{"etcd-lock", "", "", "1h0m0s"},
		{"off", "nonsense", "", "0s"},
		{"reboot", "0:15", "20m", "20m0s"},
		{"reboot", "00:16", "20m", "0s"},
		{"reboot", "00:00", "15m", "0s"},
		{"reboot", "23:00", "5h", "1h0m0s"},
		{"reboot", "Thu 23:00", "1h30m", "15m0s"},
		{"reboot", "FRI 23:00", "1h30m", "0s"},
		{"reboot", "fri 01:00", "167h30m", "15m0s"},
		{"of", "", "", "REBOOT_STRATEGY"},
		{"", "", "1h", "REBOOT_WINDOW_START"},
		{"", "Thursday 23:00", "1h", "REBOOT_WINDOW_START"},
		{"", "24:00", "1h", "REBOOT_WINDOW_START"},
		{"", "Thu", "1h", "REBOOT_WINDOW_START"},
		{"", "23:00", "", "REBOOT_WINDOW_LENGTH"},
		{"", "23:00", "24h", "REBOOT_WINDOW_LENGTH"},
	} {
		var got string
		if p, err := ParseRebootPolicy(c.strategy, c.start, c.length); err != nil {
			got = err.Error()
		} else {
			got = p.Allows(friday, time.Hour).String()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
