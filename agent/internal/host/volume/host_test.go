package volume

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

func TestFstabAbove(t *testing.T) {
	root := t.TempDir()
	const fstab = "# /dev/sda9 /var/lib ext4\n  #x /var/lib ext4\n\nUUID=1 / ext4 defaults 0 1\n/dev/sda2 none swap sw\nbroken\n" +
		"/dev/sdb\t/var\text4\r\n/dev/sdc /var/lib/etcd/ xfs nofail 0 2\n/dev/sdd /var/lib/et ext4 defaults\n" +
		"/dev/sde /var/lib/etcd/main ext4 noauto\n/dev/sdf /my\\040disk ext4 noauto,x-systemd.automount"
	if err := os.Mkdir(filepath.Join(root, "etc"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(root, "etc/fstab"), []byte(fstab), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("/my disk/etcd", filepath.Join(root, "link")); err != nil {
		t.Fatal(err)
	}
	for dir, want := range map[string][]string{"/var/lib/etcd/main": {"/var", "/var/lib/etcd"}, "/link/main": {"/my disk"}, "/srv": nil} {
		if got, err := FstabAbove(hostfs.Root(root), dir); err != nil || !slices.Equal(got, want) {
			t.Errorf("above %s: got %q, %v; want %q", dir, got, err, want)
		}
	}
}
