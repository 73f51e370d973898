package units

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// program finds one of systemd's programs. Skipping is a failure in CI.
func program(t *testing.T, name string) string {
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	return path
}

func write(t *testing.T, path string, data []byte) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o644); err != nil {
		t.Fatal(err)
	}
}

// neighbours have the ordering of the real units of these names.
var neighbours = map[string]string{
	"cloud-init.service":   "DefaultDependencies=no\nBefore=sysinit.target network-online.target",
	"cloud-config.service": "After=network-online.target cloud-init.service",
	"cloud-final.service":  "After=network-online.target cloud-config.service multi-user.target",
	"kubelet.service":      "Wants=network-online.target\nAfter=network-online.target",
	"needs-etcd.service":   "Wants=etcdboot-ready.target\nAfter=etcdboot-ready.target kubelet.service",
}

func TestUnitsVerifyBesideCloudInitAndTheKubelet(t *testing.T) {
	analyze := program(t, "systemd-analyze")
	root := t.TempDir()
	dir := filepath.Join(root, "etc/systemd/system")
	for _, f := range Files(Local, "/bin/true") {
		write(t, filepath.Join(root, f.Path), f.Data)
	}
	wants := Agent
	for name, order := range neighbours {
		write(t, filepath.Join(dir, name), []byte("[Unit]\n"+order+"\n[Service]\nExecStart=/bin/true\n"))
		wants += " " + name
	}
	// cloud-final is wanted by a target that comes after multi-user.target.
	write(t, filepath.Join(dir, "multi-user.target.d/wants.conf"), []byte("[Unit]\nWants="+strings.Replace(wants, " cloud-final.service", "", 1)+"\n"))
	write(t, filepath.Join(dir, "boot.target"), []byte("[Unit]\nWants=multi-user.target cloud-final.service etcdboot-etcd@main.service\n"))

	cmd := exec.Command(analyze, "verify", "--man=no", Agent, Wait, Ready, "etcdboot-etcd@main.service", "boot.target")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "SYSTEMD_UNIT_PATH="+dir+":")
	output, err := cmd.CombinedOutput()
	// Most findings are only warnings. Those about the machine's own units are not ours.
	if err != nil || bytes.Contains(output, []byte("etcdboot")) || bytes.Contains(output, []byte("cycle")) {
		t.Errorf("%v:\n%s", err, output)
	}
}

func TestSysusersMakesTheUnitsUser(t *testing.T) {
	root := t.TempDir()
	for _, f := range Files(Vendor, Binary) {
		write(t, filepath.Join(root, f.Path), f.Data)
	}
	output, err := exec.Command(program(t, "systemd-sysusers"), "--dry-run", "--root", root).CombinedOutput()
	if err != nil || !bytes.Contains(output, []byte("Creating user 'etcd'")) || !bytes.Contains(EtcdTemplate(), []byte("\nUser=etcd\n")) {
		t.Errorf("%v:\n%s", err, output)
	}
}

func TestOnlyTheAgentCanBeEnabled(t *testing.T) {
	for _, f := range Files(Local, "/opt/bin/etcdboot") {
		if installable := bytes.Contains(f.Data, []byte("\n[Install]")); installable != (filepath.Base(f.Path) == Agent) {
			t.Errorf("%s: [Install] is %v", f.Path, installable)
		}
		if bytes.Contains(f.Data, []byte(Binary)) {
			t.Errorf("%s still runs %s", f.Path, Binary)
		}
	}
}
