package e2e

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/ignition"
)

// flatcar imitates what etcdboot meets there. The unit has the settings of flatcar/locksmith's systemd/locksmithd.service, less
// its conditions. The client prints as GetStatus in flatcar/update_engine's update_engine_client.cc does, even without an answer.
var flatcar = map[string]string{
	"/usr/lib/systemd/system/locksmithd.service": "[Service]\nCPUWeight=10\nMemoryHigh=32M\nEnvironment=GOMAXPROCS=1\n" +
		"EnvironmentFile=-/etc/flatcar/update.conf\nExecStart=/usr/lib/locksmith/locksmithd\nRestart=on-failure\nRestartSec=10s\n",
	"/usr/bin/update_engine_client": `#!/bin/sh
[ "$*" = -status ] || exit 1
printf 'LAST_CHECKED_TIME=0\nPROGRESS=0.000000\nCURRENT_OP=%s\nNEW_VERSION=0.0.0\nNEW_SIZE=0\n' "$(cat /run/state || echo '(null)')"
`,
	// The lab cuts the power itself.
	"/usr/local/bin/systemctl": "#!/bin/sh\n[ \"$*\" = reboot ] && exec touch /run/rebooting\nexec /bin/systemctl \"$@\"\n",
}

func makeFlatcar(t *testing.T, n *lab.Node) {
	t.Helper()
	for path, text := range flatcar {
		n.WriteFile(path, text)
	}
	n.Shell("chmod +x /usr/bin/update_engine_client /usr/local/bin/systemctl")
	var config struct {
		Storage struct {
			Files []struct {
				Path     string
				Contents struct{ Source string }
			}
		}
	}
	data, err := ignition.Node{}.Ignition(ignition.DefaultSpec)
	if err != nil || json.Unmarshal(data, &config) != nil {
		t.Fatalf("got %s, %v", data, err)
	}
	for _, f := range config.Storage.Files {
		text, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(f.Contents.Source, "data:;base64,"))
		n.WriteFile(f.Path, string(text))
	}
	n.Shell("/bin/systemctl daemon-reload")
}

func TestFlatcarRebootsIntoAnUpdateOnlyWhenEtcdCanSpareIt(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 3, Systemd: true})
	a, down := c.Node("a"), c.Node("c")
	makeFlatcar(t, a)
	stays := func() error { return a.TryShell("test ! -e /run/rebooting") }
	expect := func(state, conf, says string) {
		t.Helper()
		a.WriteFile("/etc/flatcar/update.conf", conf)
		a.Shell(`/bin/systemctl stop locksmithd; /bin/systemctl reset-failed
			if [ -n "$1" ]; then echo "UPDATE_STATUS_$1" >/run/state; fi; /bin/systemctl start locksmithd`, state)
		c.Eventually("locksmithd says "+says, func() error { return a.TryShell(`journalctl -t env -t etcdboot | grep -F "$1"`, says) })
		if stays() != nil {
			t.Fatalf("it rebooted in state %q, with %q", state, conf)
		}
	}
	const installed = "UPDATED_NEED_REBOOT"
	expect("", "", "annot tell whether")
	expect("FINALIZING", "", "o update needs")
	expect(installed, "REBOOT_STRATEGY=\"off\"\n", "REBOOT_STRATEGY is off")
	tomorrow := strings.TrimSpace(a.Shell("date -d tomorrow '+%a %H:%M'"))
	expect(installed, "LOCKSMITHD_REBOOT_WINDOW_START=\""+tomorrow+"\"\nREBOOT_WINDOW_LENGTH=1h\n", "waiting for the window")

	down.PowerCut()
	expect(installed, "", "until etcd can spare")
	c.Consistently(quietPeriod, "a stays up while c is down", stays)
	down.Start()
	c.Eventually("a reboots", func() error { return a.TryShell("test -e /run/rebooting") })
	expectExit(t, down.Run("maintenance", "begin", "--timeout", "2s"), 1)
}
