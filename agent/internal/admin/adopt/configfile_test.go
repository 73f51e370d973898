package adopt

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"go.etcd.io/etcd/server/v3/embed"
)

func (h *host) readConfigFile(text string) (*oldMember, error) {
	h.Write("/etcd.yml", text)
	m := &oldMember{flags: map[string]string{}}
	return m, m.setConfigFile(h.Root, "/etcd.yml")
}

func TestAConfigurationFileAndItsFlagsMeanTheSameToEtcd(t *testing.T) {
	h := newHost(t)
	m, err := h.readConfigFile(`
name: 007a
data-dir:
Snapshot-Count: 7000
quota-backend-bytes: 8589934592
auto-compaction-retention: "1"
heartbeat-interval: 200
election-timeout: 2000
watch-progress-notify-interval: 5000000000
enable-pprof: yes
log-outputs: [stderr, stdout]
cipher-suites: [
  TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
  TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384
]
socket-options: {reuse-port: true}
cert-file: /ignored.pem
qouta-backend-bytes: 1
client-transport-security:
  cert-file: /server.pem
  client-cert-auth: true
  allowed-hostname: [api]
peer-transport-security:
  key-file: /peer-key.pem
  allowed-cn: [a, b]
  skip-client-san-verification: true
`)
	h.must(err)
	fromFile, err := embed.ConfigFromFile(h.Root.Path("/etcd.yml"))
	h.must(err)
	fromFlags, flags := embed.NewConfig(), flag.NewFlagSet("etcd", flag.ContinueOnError)
	fromFlags.AddFlags(flags)
	for name, value := range m.flags {
		h.must(flags.Set(name, value))
	}
	scalars := func(c *embed.Config) string {
		return fmt.Sprintln(c.Name, c.Dir, c.SnapshotCount, c.QuotaBackendBytes, c.AutoCompactionRetention, c.TickMs, c.ElectionMs, c.WatchProgressNotifyInterval,
			c.EnablePprof, c.SocketOpts, c.ClientTLSInfo.CertFile, c.ClientTLSInfo.ClientCertAuth, c.PeerTLSInfo.KeyFile, c.PeerTLSInfo.SkipClientSANVerify)
	}
	wantEqual(t, scalars(fromFlags), scalars(fromFile))
	for name, list := range map[string][]string{
		"log-outputs": fromFile.LogOutputs, "cipher-suites": fromFile.CipherSuites,
		"peer-cert-allowed-cn": fromFile.PeerTLSInfo.AllowedCNs, "client-cert-allowed-hostname": fromFile.ClientTLSInfo.AllowedHostnames,
	} {
		wantEqual(t, m.flags[name], strings.Join(list, ","))
	}
	if len(m.notes) != 2 || !strings.Contains(m.notes[0], "ignores cert-file") || !strings.Contains(m.notes[1], "ignores qouta") {
		t.Errorf("notes: %q", m.notes)
	}
}

func TestAConfigurationFileOfAnOlderEtcd(t *testing.T) {
	h := newHost(t)
	m, err := h.readConfigFile("\ufeffenable-v2: false\r\nexperimental-corrupt-check-time: 600000000000\r\n")
	h.must(err)
	wantEqual(t, fmt.Sprint(m.flags), "map[enable-v2:false experimental-corrupt-check-time:10m0s]")
	if _, err := h.readConfigFile("ETCD_NAME=a\n"); err == nil || !strings.Contains(err.Error(), "/etcd.yml is not a configuration file of etcd") {
		t.Errorf("an environment file: %v", err)
	}
}
