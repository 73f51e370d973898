package main

import (
	"embed"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/deb"
	"github.com/goreleaser/nfpm/v2/files"
	"github.com/goreleaser/nfpm/v2/rpm"
)

//go:embed scripts
var scripts embed.FS

// writePackage writes a "deb" or an "rpm".
func (p payload) writePackage(format, path, work string) error {
	work = filepath.Join(work, format)
	if err := os.CopyFS(work, scripts); err != nil {
		return err
	}
	info := &nfpm.Info{
		Name: name, Version: p.version, Arch: p.arch, Platform: "linux", MTime: p.time,
		Section: "admin", Priority: "optional", Description: summary, Homepage: homepage,
		Maintainer: "The etcdboot authors",
	}
	info.Depends = []string{"e2fsprogs", "util-linux"}
	info.Recommends = []string{"systemd"}
	info.Suggests = []string{"xfsprogs"}
	info.RPM.BuildHost = "localhost"
	info.Scripts.PostInstall = filepath.Join(work, "scripts/after-install.sh")
	info.Scripts.PreRemove = filepath.Join(work, "scripts/before-remove.sh")
	err := walk(p.dir, func(relative string, file fs.FileInfo, mode fs.FileMode) error {
		if !file.IsDir() {
			info.Contents = append(info.Contents, &files.Content{
				Source: filepath.Join(p.dir, relative), Destination: "/" + relative,
				FileInfo: &files.ContentFileInfo{Mode: mode, MTime: p.time},
			})
		}
		return nil
	})
	if err != nil {
		return err
	}
	var packager nfpm.Packager = deb.Default
	if format == "rpm" {
		packager = rpm.DefaultRPM
	}
	return create(path, func(w io.Writer) error { return packager.Package(nfpm.WithDefaults(info), w) })
}
