package boot

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

func TestEachFormatsOwnToolFindsTheWholePayload(t *testing.T) {
	t.Parallel()
	rpm := []string{need.Program(t, "rpm"), "--dbpath", t.TempDir(), "--query", "--package"}
	for ending, list := range map[string][]string{
		"deb":        {need.Program(t, "dpkg-deb"), "--contents"},
		"rpm":        append(rpm, "--list"),
		"tar.gz":     {"tar", "--list", "--file"},
		"sysext.raw": {need.Program(t, "unsquashfs"), "-ls"},
	} {
		expectContains(t, run(t, append(list, artifact(t, ending))...),
			"usr/bin/etcdboot", "usr/lib/systemd/system/etcdboot.service", "usr/lib/systemd/system/etcdboot-etcd@.service",
			"usr/lib/sysusers.d/etcdboot.conf", "usr/share/man/man1/etcdboot.1", "usr/share/bash-completion/completions/etcdboot",
			"usr/share/doc/etcdboot/docs/runbooks.md", "usr/share/doc/etcdboot/images/kubernetes/kubeadm-external.yaml")
	}
	expectContains(t, run(t, append(rpm, "--info", "--scripts", artifact(t, "rpm"))...), "Version     : "+version, "systemctl enable")
	sums := run(t, "env", "--chdir", filepath.Dir(artifact(t, "deb")), "sha256sum", "--check", "SHA256SUMS")
	if strings.Count(sums, ": OK") != 6 {
		t.Errorf("want six checksums:\n%s", sums)
	}
}

func TestMergingTheSysextStartsTheAgent(t *testing.T) {
	t.Parallel()
	n := nspawn.NewNetwork(t)
	disk, ca := n.Disk(diskSize), newCA(t)
	m := n.Machine("a")
	m.Options = []string{attach(disk, dataDevice)}
	m.Copy(ca, clientDir)
	m.Copy(ca, "/etc/etcdboot/pki")
	m.Write("/etc/etcdboot/config.yaml", configuration("none", m.Address), 0o644)
	// A container has no loop devices of its own, so it gets the extension unpacked.
	unpacked := filepath.Join(t.TempDir(), "etcdboot")
	run(t, need.Program(t, "unsquashfs"), "-dest", unpacked, artifact(t, "sysext.raw"))
	m.Options = append(m.Options, "--bind-ro="+unpacked+":/var/lib/extensions/etcdboot")
	m.Boot()
	m.Await("running", "systemctl", "is-system-running", "--wait")

	m.Run("systemd-sysext", "merge")
	m.Run("systemctl", "daemon-reload")
	// Flatcar's ensure-sysext.service does this after the reload.
	m.Run("systemctl", "restart", "--no-block", "multi-user.target")
	voters(t, m, "a")
}
