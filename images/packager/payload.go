package main

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
)

// binaryPath is where the agent lies in every format.
const binaryPath = "/usr/bin/etcdboot"

var completions = map[string]string{
	"bash": "usr/share/bash-completion/completions/etcdboot",
	"zsh":  "usr/share/zsh/site-functions/_etcdboot",
	"fish": "usr/share/fish/vendor_completions.d/etcdboot.fish",
}

// payload is the tree that every format holds.
type payload struct {
	release
	dir string
}

// stage has the agent lay out its own files, so that packages and `etcdboot install` cannot differ.
func (r release) stage(dir string) (payload, error) {
	manual := filepath.Join(dir, "usr/share/man/man1")
	if err := os.MkdirAll(manual, 0o755); err != nil {
		return payload{}, err
	}
	if _, err := output(r.agent, "install", "--root", dir, "--binary", r.binary, "--no-enable"); err != nil {
		return payload{}, err
	}
	if _, err := output(r.agent, "man", manual); err != nil {
		return payload{}, err
	}
	for shell, path := range completions {
		script, err := output(r.agent, "completion", shell)
		if err != nil {
			return payload{}, err
		}
		if err := writeFile(filepath.Join(dir, path), script); err != nil {
			return payload{}, err
		}
	}
	modules, err := linkedModules(r.binary, r.checkout)
	if err != nil {
		return payload{}, err
	}
	text, err := notices(modules)
	if err != nil {
		return payload{}, err
	}
	return payload{r, dir}, errors.Join(writeFile(filepath.Join(dir, noticesPath), text), stageManual(r.checkout, filepath.Join(dir, "usr/share/doc", name)))
}

func (p payload) writeTarball(path string) error {
	return create(path, func(w io.Writer) error {
		zipped := gzip.NewWriter(w)
		return errors.Join(writeTar(zipped, p.dir, p.time, nil), zipped.Close())
	})
}

// walk visits all below dir in a fixed order, with modes that do not depend on the umask.
func walk(dir string, visit func(relative string, info fs.FileInfo, mode fs.FileMode) error) error {
	return fs.WalkDir(os.DirFS(dir), ".", func(relative string, entry fs.DirEntry, err error) error {
		if err != nil || relative == "." {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if info.Mode()&0o100 != 0 {
			return visit(relative, info, 0o755)
		}
		return visit(relative, info, 0o644)
	})
}

// writeTar archives dir as root's, after any extra entries. If label is set, it gives each entry its SELinux label.
func writeTar(w io.Writer, dir string, stamp time.Time, label func(relative string) string, extra ...tar.Header) error {
	archive := tar.NewWriter(w)
	err := walk(dir, func(relative string, info fs.FileInfo, mode fs.FileMode) error {
		header := &tar.Header{Name: relative, Mode: int64(mode), ModTime: stamp, Typeflag: tar.TypeReg, Size: info.Size()}
		if info.IsDir() {
			header.Name, header.Typeflag, header.Size = relative+"/", tar.TypeDir, 0
		}
		if label != nil {
			header.PAXRecords = map[string]string{"SCHILY.xattr.security.selinux": label(relative)}
		}
		if err := archive.WriteHeader(header); err != nil || info.IsDir() {
			return err
		}
		return copyFile(archive, filepath.Join(dir, relative))
	})
	for _, header := range extra {
		err = errors.Join(err, archive.WriteHeader(&header))
	}
	return errors.Join(err, archive.Close())
}

func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

func output(argv ...string) ([]byte, error) {
	var stderr strings.Builder
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, &stderr)
	}
	return out, nil
}
