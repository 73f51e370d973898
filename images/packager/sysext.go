package main

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

// writeSysext writes a squashfs for systemd-sysext, to be installed as etcdboot.raw.
func (p payload) writeSysext(path, work string) error {
	if _, err := exec.LookPath("mksquashfs"); err != nil {
		return fmt.Errorf("the sysext image needs mksquashfs; install squashfs-tools: %w", err)
	}
	if err := os.CopyFS(work, os.DirFS(p.dir)); err != nil {
		return err
	}
	for file, content := range map[string]string{
		// The binary is static, so any distribution will do.
		"usr/lib/extension-release.d/extension-release." + name: fmt.Sprintf(
			"ID=_any\nARCHITECTURE=%s\nEXTENSION_RELOAD_MANAGER=1\n", systemdArchitectures[p.arch]),
		// An extension is merged after systemd has planned the boot, too late for Wants=.
		"usr/lib/systemd/system/multi-user.target.d/10-etcdboot.conf": "[Unit]\nUpholds=etcdboot.service\n",
	} {
		if err := writeFile(filepath.Join(work, file), []byte(content)); err != nil {
			return err
		}
	}
	// The merged /usr takes its directories' modes from the extension.
	err := walk(work, func(relative string, _ fs.FileInfo, mode fs.FileMode) error {
		return os.Chmod(filepath.Join(work, relative), mode)
	})
	if err != nil {
		return err
	}
	stamp := strconv.FormatInt(p.time.Unix(), 10)
	// mksquashfs refuses the time options while SOURCE_DATE_EPOCH is set.
	_, err = output("env", "-u", "SOURCE_DATE_EPOCH", "mksquashfs", work, path, "-noappend", "-all-root", "-no-xattrs",
		"-quiet", "-Xcompression-level", "4", "-mkfs-time", stamp, "-all-time", stamp)
	return err
}
