package main

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
)

//go:embed etcdboot-sysext.service
var starterUnit string

// selinuxTypes are those of Fedora's policy, for each directory and all below it.
// The host's merged directories take their labels from the extension, so none may be left out.
var selinuxTypes = map[string]string{
	".": "usr_t", "usr/bin": "bin_t", "usr/lib": "lib_t", "usr/lib/systemd/system": "systemd_unit_file_t", "usr/share/man": "man_t",
}

func selinuxLabel(relative string) string {
	for selinuxTypes[relative] == "" {
		relative = path.Dir(relative)
	}
	return "system_u:object_r:" + selinuxTypes[relative] + ":s0"
}

// checkMksquashfs says why there is no mksquashfs that reads a tar archive, if there is none.
func checkMksquashfs() error {
	said, err := exec.Command("mksquashfs", "-version").Output()
	if errors.Is(err, exec.ErrNotFound) {
		return errors.New("mksquashfs is not on PATH")
	}
	var major, minor int
	if _, err := fmt.Sscanf(string(said), "mksquashfs version %d.%d", &major, &minor); err == nil && major*100+minor < 405 {
		return fmt.Errorf("mksquashfs is version %d.%d", major, minor)
	}
	return nil
}

// writeSysext writes a squashfs for systemd-sysext, to be installed as etcdboot.raw.
func (p payload) writeSysext(image, work string) error {
	if err := os.CopyFS(work, os.DirFS(p.dir)); err != nil {
		return err
	}
	for file, content := range map[string]string{
		// The binary is static, so any distribution will do.
		"usr/lib/extension-release.d/extension-release." + name: fmt.Sprintf(
			"ID=_any\nARCHITECTURE=%s\nEXTENSION_RELOAD_MANAGER=1\n", systemdArchitectures[p.arch]),
		"usr/lib/systemd/system/etcdboot-sysext.service":              starterUnit,
		"usr/lib/systemd/system/multi-user.target.d/10-etcdboot.conf": "[Unit]\nUpholds=etcdboot-sysext.service\n",
	} {
		if err := writeFile(filepath.Join(work, file), []byte(content)); err != nil {
			return err
		}
	}
	// Only root could put labels on files, but anyone can put them in an archive.
	var archive bytes.Buffer
	if err := writeTar(&archive, work, p.time, selinuxLabel); err != nil {
		return err
	}
	stamp := strconv.FormatInt(p.time.Unix(), 10)
	// mksquashfs refuses the time options while SOURCE_DATE_EPOCH is set.
	cmd := exec.Command("env", "-u", "SOURCE_DATE_EPOCH", "mksquashfs", "-", image, "-tar", "-noappend", "-all-root", "-root-mode", "755",
		"-quiet", "-Xcompression-level", "4", "-mkfs-time", stamp, "-all-time", stamp)
	cmd.Stdin = &archive
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("mksquashfs, which must be 4.5 or later: %w\n%s", err, said)
	}
	return nil
}
