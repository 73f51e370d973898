package boot

import (
	"debug/buildinfo"
	"io/fs"
	"os"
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

func TestEveryFormatHasTheLicenceOfEveryLinkedModule(t *testing.T) {
	t.Parallel()
	built, err := buildinfo.ReadFile(need.Agent(t))
	must(t, err)
	const notices = "usr/share/doc/etcdboot/THIRD-PARTY-NOTICES"
	const fromImage = `cd "$3" && tar -xf "$1" && for blob in blobs/*/*; do tar -xzOf "$blob" "$2" || true; done`
	for ending, script := range map[string]string{
		"deb":        `dpkg-deb --fsys-tarfile "$1" | tar -xO "./$2"`,
		"rpm":        `rpm2archive -n - <"$1" | tar -xO "./$2"`,
		"tar.gz":     `tar -xOf "$1" "$2"`,
		"sysext.raw": `unsquashfs -cat "$1" "$2"`,
		"oci.tar":    fromImage,
		"kops.tar":   fromImage,
	} {
		text := run(t, "sh", "-c", script, "sh", artifact(t, ending), notices, t.TempDir())
		wanted := []string{"\nGo and its standard library " + built.GoVersion + ": LICENSE", "Apache License", "Mozilla Public License Version 2.0"}
		for _, module := range built.Deps {
			wanted = append(wanted, "\n"+module.Path+" "+module.Version+": ")
		}
		for _, want := range wanted {
			if !strings.Contains(text, want) {
				t.Errorf("the notices in the %s lack %q", ending, want)
			}
		}
	}
}

func TestWithoutMksquashfsTheOtherFormatsAreWrittenWithChecksums(t *testing.T) {
	t.Parallel()
	tools, out := t.TempDir(), t.TempDir()
	must(t, os.Symlink(need.Program(t, "go"), filepath.Join(tools, "go")))
	said := run(t, "sh", "-c", `PATH=$0 "$@" 2>&1`, tools, "go", "run", nspawn.Checkout("images/packager"),
		"-checkout", nspawn.Checkout("."), "-binary", need.Agent(t), "-version", version, "-out", out)
	expectContains(t, said, "leaving out", "install squashfs-tools")
	if sums := run(t, "env", "--chdir", out, "sha256sum", "--check", "SHA256SUMS"); strings.Count(sums, ": OK") != 5 {
		t.Errorf("want five checksums:\n%s", sums)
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
