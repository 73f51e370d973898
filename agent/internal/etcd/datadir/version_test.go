package datadir

import (
	"os/exec"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestTheWALOfEachMinorNamesItsClusterVersion(t *testing.T) {
	for release, want := range map[string]string{"3.5.36": "3.5", "3.6.17": "3.6", "3.7.4": "3.7"} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			const anyPort = "http://127.0.0.1:0"
			dir := t.TempDir()
			etcd := exec.Command(need.Etcd(t, release), "--data-dir="+dir, "--listen-peer-urls="+anyPort, "--listen-client-urls="+anyPort, "--advertise-client-urls="+anyPort)
			must(t, etcd.Start())
			t.Cleanup(func() {
				_ = etcd.Process.Kill()
				_ = etcd.Wait()
			})
			for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
				got, err := LoggedVersion(dir)
				if err == nil && got == version(want) {
					return
				} else if time.Now().After(deadline) {
					t.Fatalf("got %s, %v", got, err)
				}
			}
		})
	}
}
