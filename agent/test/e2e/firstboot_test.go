package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

// workstation is a directory in which an operator has a configuration and a CA.
type workstation struct {
	t   *testing.T
	dir string
}

func newWorkstation(t *testing.T) workstation {
	w := workstation{t, t.TempDir()}
	w.write("config.yaml", `version: 1
platform: none
pki: {caCert: /etc/etcdboot/pki/ca.crt, caKey: /etc/etcdboot/pki/ca.key}
clusters:
  - name: main
    members: [{name: a, address: 192.0.2.11}]
`)
	w.write("config.d/10-data.yaml", "clusters: [{name: main, dataDir: /srv/etcd}]\r\n")
	w.output("pki", "init", "--dir", "pki")
	return w
}

func (w workstation) write(name, text string) {
	w.t.Helper()
	name = filepath.Join(w.dir, name)
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		w.t.Fatal(err)
	}
	if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
		w.t.Fatal(err)
	}
}

func (w workstation) run(args ...string) (stdout, stderr string, code int) {
	w.t.Helper()
	var out, log strings.Builder
	cmd := exec.Command(need.Agent(w.t), append([]string{"--root", w.dir}, args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = w.dir, &out, &log
	if err := cmd.Run(); cmd.ProcessState == nil {
		w.t.Fatal(err)
	}
	return out.String(), log.String(), cmd.ProcessState.ExitCode()
}

func (w workstation) output(args ...string) string {
	w.t.Helper()
	stdout, stderr, code := w.run(args...)
	if code != 0 {
		w.t.Fatalf("%v: exit %d: %s", args, code, stderr)
	}
	return stdout
}

// publish serves the agent to a network, and returns the flags that install it from there with the CA.
func (w workstation) publish(network *nspawn.Network) []string {
	binary := need.Agent(w.t)
	data, err := os.ReadFile(binary)
	if err != nil {
		w.t.Fatal(err)
	}
	server := &httptest.Server{Listener: network.Listen(8080), Config: &http.Server{
		Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) { http.ServeFile(rw, r, binary) }),
	}}
	server.Start()
	w.t.Cleanup(server.Close)
	return []string{"config.yaml", "--ca-dir", "pki", "--embed-ca-key",
		"--binary-url", server.URL + "/etcdboot?a=$b&c='d'", "--sha256", fmt.Sprintf("%x", sha256.Sum256(data))}
}

func TestValidateAndTheGeneratorsRefuseBadInput(t *testing.T) {
	t.Parallel()
	w := newWorkstation(t)
	w.write("other/bad.yaml", "version: 1\nplatfrom: none\n")
	w.write("other/part.yaml", "platform: none\n")
	w.write("other/user-data", "Content-Type: multipart/mixed; boundary=b\n\n--b\n\n#etcdboot\nversion: 2\n--b--\n")
	const small = "version: 1\npki: {caCert: /ca.crt, caKey: /ca.key}\nclusters: [{name: main, members: [{name: a, address: 192.0.2.11}]}]\n"
	w.write("other/off.yaml", small+"fleetLock: {listen: off}\n")
	w.write("other/taken.yaml", small+"metrics: {listen: '127.0.0.1:2373'}\n")
	w.write("bundle/ca.crt", "-----BEGIN CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----\n")
	for line, want := range map[string]struct {
		code int
		text string
	}{
		"validate config.yaml":                             {0, "cluster main is valid: 1 member, data in /srv/etcd"},
		"validate other/bad.yaml":                          {2, `bad.yaml:2: unknown key "platfrom"; did you mean "platform"?`},
		"validate other/part.yaml":                         {2, "version: is missing"},
		"validate --partial other/part.yaml":               {0, "valid as part"},
		"validate other/user-data":                         {2, "user-data:2: version"},
		"validate config.yaml --user-data other/user-data": {2, "user-data:2: version"},
		"validate config.yaml --user-data other/part.yaml": {2, "the agent would ignore it"},
		"validate":                {2, "no such file"},
		"schema":                  {0, `"ageRecipients"`},
		"ignition other/off.yaml": {2, "or pass --no-reboot-lock"},
		"ignition other/off.yaml --no-reboot-lock":           {0, "etcdboot.service"},
		"ignition other/taken.yaml":                          {2, "fleetLock.listen"},
		"ignition other/bad.yaml":                            {2, "platfrom"},
		"ignition config.yaml --spec 3.6.0":                  {2, "use one of 3.3.0"},
		"ignition config.yaml --sysext-url https://x.test/y": {2, "--sha256 go together"},
		"ignition config.yaml --embed-ca-key":                {2, "needs --ca-dir"},
		"cloud-config config.yaml --ca-dir bundle":           {2, "and no key"},
	} {
		stdout, stderr, code := w.run(strings.Fields(line)...)
		if code != want.code || !strings.Contains(stdout+stderr, want.text) || code != 0 && stdout != "" {
			t.Errorf("%s: exit %d: %s%s\nwant exit %d: %s", line, code, stdout, stderr, want.code, want.text)
		}
	}
}

func TestTheCAKeyIsEmbeddedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	w := newWorkstation(t)
	key, err := os.ReadFile(filepath.Join(w.dir, "pki/ca.key"))
	if err != nil {
		t.Fatal(err)
	}
	for command, trace := range map[string]string{"ignition": base64.StdEncoding.EncodeToString(key), "cloud-config": "PRIVATE KEY"} {
		stdout, stderr, _ := w.run(command, "config.yaml", "--ca-dir", "pki")
		if strings.Contains(stdout, trace) || !strings.Contains(stdout, "ca.crt") || !strings.Contains(stderr, "path /etc/etcdboot/pki/ca.key") {
			t.Errorf("%s: got %s%s; want the certificate, and a warning instead of the key", command, stdout, stderr)
		}
		if !strings.Contains(w.output(command, "config.yaml", "--ca-dir", "pki", "--embed-ca-key"), trace) {
			t.Errorf("%s: no key on request", command)
		}
	}
}

func TestDebiansValidatorsAcceptEveryForm(t *testing.T) {
	t.Parallel()
	w := newWorkstation(t)
	m := nspawn.NewNetwork(t).Machine("a")
	download := "=https://example.com/x --sha256 " + strings.Repeat("ab", 32)
	for name, line := range map[string]string{
		"baked.ign": "ignition", "binary.ign": "ignition --binary-url" + download, "sysext.ign": "ignition --sysext-url" + download,
		"baked.cfg": "cloud-config", "binary.cfg": "cloud-config --binary-url" + download,
	} {
		text := w.output(strings.Fields(line + " config.yaml --ca-dir pki --embed-ca-key")...)
		if len(text) > 16<<10 {
			t.Errorf("%s has %d bytes, and EC2's user-data holds 16 KiB", name, len(text))
		}
		m.Write("/srv/"+name, text, 0o600)
	}
	// Both exit 0 on some complaints, so their output must be empty too.
	out := m.Provision("sh", "-ec", `for f in /srv/*.ign; do ignition-validate "$f"; echo ok; done
		for f in /srv/*.cfg; do cloud-init schema --config-file "$f" >/tmp/out; grep -v ^Valid /tmp/out || echo ok; done`)
	if got := strings.Join(strings.Fields(out), " "); got != "ok ok ok ok ok" {
		t.Errorf("got %s", out)
	}
}

func expectProvisionedMember(t *testing.T, m *nspawn.Machine) {
	t.Helper()
	m.Await("voting", "/opt/bin/etcdboot", "status", "--json")
	if got := m.Run("stat", "--format=%U %a", "/srv/etcd/member", "/etc/etcdboot/pki/ca.key"); got != "etcd 700\nroot 600" {
		t.Errorf("the data and the CA key are %q", got)
	}
}

func TestRealIgnitionMakesAMember(t *testing.T) {
	t.Parallel()
	w, network := newWorkstation(t), nspawn.NewNetwork(t)
	m := network.Machine("a")
	m.Write("/srv/etcd.ign", w.output(append([]string{"ignition"}, w.publish(network)...)...), 0o600)
	// Ignition enables units by preset, which a machine's first boot applies.
	m.Provision("sh", "-ec", `ln -s /usr/lib/dracut/modules.d/30ignition/ignition /tmp/ignition-apply
		/tmp/ignition-apply /srv/etcd.ign
		grep -x "enable etcdboot.service" /etc/systemd/system-preset/20-ignition.preset
		systemctl preset etcdboot.service`)
	m.Boot()
	expectProvisionedMember(t, m)
	base := m.Run("sed", "-n", `s/^base_url = "\(.*\)"$/\1/p`, "/etc/zincati/config.d/51-etcdboot.toml")
	m.Await("200", "curl", "-sw", "%{http_code}", "-H", "fleet-lock-protocol: true", "-d", `{"client_params": {"id": "a", "group": "default"}}`, base+"v1/pre-reboot")
}

func TestRealCloudInitMakesAMemberBesideAnotherCloudConfig(t *testing.T) {
	t.Parallel()
	w, network := newWorkstation(t), nspawn.NewNetwork(t)
	m := network.Machine("a")
	const part = "\n--part\nContent-Type: text/cloud-config\n\n"
	m.Seed("i-1", "Content-Type: multipart/mixed; boundary=part\nMIME-Version: 1.0\n"+
		part+"#cloud-config\nwrite_files: [{path: /srv/theirs, content: kept}]\n"+
		part+w.output(append([]string{"cloud-config"}, w.publish(network)...)...)+"\n--part--\n")
	m.Boot()
	m.Await("kept", "cat", "/srv/theirs")
	expectProvisionedMember(t, m)
}
