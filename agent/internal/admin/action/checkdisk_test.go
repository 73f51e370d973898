package action_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/admin/action"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// diskTools make the loop device $0. `put DEVICE MKFS PATH...` makes a filesystem with these files.
const diskTools = `PATH=$PATH:/usr/sbin
put() {
	device=$1; "$2" -q "$1"; shift 2; mkdir -p m; mount "$device" m
	for file; do install -D /dev/null "m/$file"; done
	umount m
}
split() { printf 'label: gpt\n,64M\n,\n' | sfdisk --quiet --no-tell-kernel "$0"; partx --update "$0"; }
`

func TestOnlyADiskThatIsShownToHoldNoVolumeMayBeOverwritten(t *testing.T) {
	need.Root(t)
	for _, tool := range []string{"mkfs.ext4", "mkfs.xfs", "sfdisk", "cryptsetup"} {
		need.Program(t, tool)
	}
	const system = " usr/lib/systemd/systemd var/lib/etcd/main/member/wal/0.wal"
	for _, c := range []struct{ name, script, want string }{
		{"blank", ":", ""},
		{"an old OS", "split; put $0p1 mkfs.ext4 grub/grub.cfg; put $0p2 mkfs.xfs" + system, ""},
		{"an OS on LUKS", "split; printf key | cryptsetup luksFormat -q --type=luks1 --pbkdf-force-iterations=1000 $0p2 -", ""},
		{"a volume", "put $0 mkfs.ext4 data/etcdboot/record.json", `holds "/data/etcdboot/record.json"`},
		{"an adopted volume", "put $0 mkfs.xfs a/b/c/member/wal/0.wal", `holds "/a/b/c/member/wal"`},
		{"a volume beside an OS", "split; put $0p1 mkfs.ext4" + system + "; put $0p2 mkfs.ext4 member/wal/0.wal", "p2 is a member's volume"},
		{"a damaged filesystem", "put $0 mkfs.ext4; dd if=/dev/zero of=$0 bs=2k seek=1 count=2000 conv=fsync", "cannot tell"},
		{"a disk that is in use", "put $0 mkfs.ext4", "is in use"},
		{"an encrypted disk", "printf key | cryptsetup luksFormat -q --type=luks1 --pbkdf-force-iterations=1000 $0 -", "whole disk is LUKS"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			shell := func(script, disk string) string {
				cmd := exec.Command("unshare", "--mount", "sh", "-ec", diskTools+script, disk)
				cmd.Dir = dir
				output, err := cmd.CombinedOutput()
				if err != nil {
					t.Fatalf("%s: %v: %s", script, err, output)
				}
				return strings.TrimSpace(string(output))
			}
			disk := shell("truncate --size=400M $0; losetup --find --show --partscan $0", "image")
			t.Cleanup(func() { shell("losetup --detach $0", disk) })
			if shell(c.script, disk); c.want == "is in use" {
				held, err := os.OpenFile(disk, os.O_EXCL, 0)
				if err != nil {
					t.Fatal(err)
				}
				defer func() { _ = held.Close() }()
			}
			if err := action.CheckDisk(disk + "p1"); strings.HasPrefix(c.script, "split") && (err == nil || !strings.Contains(err.Error(), "is a partition")) {
				t.Errorf("for one partition got %v", err)
			}
			if err := action.CheckDisk(disk); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}
