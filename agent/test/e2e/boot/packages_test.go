package boot

import (
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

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
			"usr/share/doc/etcdboot/docs/operate/runbooks.md", "usr/share/doc/etcdboot/images/kubernetes/kubeadm-external.yaml")
	}
	expectContains(t, run(t, append(rpm, "--info", "--scripts", artifact(t, "rpm"))...), "Version     : "+version, "systemctl enable")
	sums := run(t, "env", "--chdir", filepath.Dir(artifact(t, "deb")), "sha256sum", "--check", "SHA256SUMS")
	if strings.Count(sums, ": OK") != 6 {
		t.Errorf("want six checksums:\n%s", sums)
	}
}

// The types are what matchpathcon says of Fedora's targeted policy.
func TestEverythingInTheSysextHasAnSELinuxLabel(t *testing.T) {
	t.Parallel()
	need.Root(t)
	unpacked := filepath.Join(t.TempDir(), "etcdboot")
	run(t, need.Program(t, "unsquashfs"), "-dest", unpacked, artifact(t, "sysext.raw"))
	labels := map[string]string{}
	must(t, filepath.WalkDir(unpacked+"/usr", func(file string, _ fs.DirEntry, err error) error {
		value := make([]byte, 256)
		if _, missing := unix.Lgetxattr(file, "security.selinux", value); missing != nil {
			t.Errorf("%s has no label: %v", file, missing)
		}
		labels[strings.TrimPrefix(file, unpacked)] = unix.ByteSliceToString(value)
		return err
	}))
	for file, want := range map[string]string{
		"/usr": "usr_t", "/usr/bin": "bin_t", "/usr/bin/etcdboot": "bin_t", "/usr/lib/systemd": "lib_t", "/usr/share/man": "man_t",
		"/usr/lib/systemd/system": "systemd_unit_file_t", "/usr/lib/systemd/system/etcdboot.service": "systemd_unit_file_t",
	} {
		if labels[file] != "system_u:object_r:"+want+":s0" {
			t.Errorf("%s is labelled %q, want %s", file, labels[file], want)
		}
	}
}

func TestMergingTheSysextStartsTheAgentUnlessItWasStoppedOrDisabled(t *testing.T) {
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
	bootAndMerge := func() {
		m.Boot()
		m.Await("running", "systemctl", "is-system-running", "--wait")
		m.Run("systemd-sysext", "merge")
		m.Run("systemctl", "daemon-reload")
		// Flatcar's ensure-sysext.service does this after the reload.
		m.Run("systemctl", "restart", "multi-user.target")
	}
	expectStopped := func() {
		t.Helper()
		// Whatever systemd had yet to start, it has started by the end of these.
		m.Run("systemctl", "daemon-reload")
		m.Await("running", "systemctl", "is-system-running", "--wait")
		m.Await("exited", "systemctl", "show", "--property=SubState", "etcdboot-sysext")
		expectContains(t, m.Run("systemctl", "show", "--property=ActiveState,Job", "etcdboot")+"\n", "ActiveState=inactive", "Job=\n")
	}
	bootAndMerge()
	members := voters(t, m, "a")
	m.Run("systemctl", "stop", "etcdboot")
	expectStopped()

	m.PowerOff()
	bootAndMerge()
	expectVoters(t, m, members)
	m.Run("systemctl", "disable", "--now", "etcdboot")
	m.PowerOff()
	bootAndMerge()
	expectStopped()
}
