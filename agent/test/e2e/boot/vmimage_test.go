//go:build vm

package boot

import (
	"compress/gzip"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

// pauseImage is the sandbox image that testdata/vm gives containerd.
const pauseImage = "registry.test/pause:1"

// vmFiles is what `make image` copies over a VM's root. A later file replaces an earlier one.
type vmFiles struct {
	t           *testing.T
	dir, images string
}

// newVMFiles begins with a serial shell, containerd's sandbox image, and a kubelet that runs
// /etc/kubernetes/manifests with no API server. The agent is enabled, and has no configuration.
func newVMFiles(t *testing.T) vmFiles {
	f := vmFiles{t, t.TempDir(), t.TempDir()}
	f.copy("testdata/vm", "/")
	f.copy(need.Program(t, "kubelet"), "/usr/local/bin/kubelet")
	f.addProgramImage(pauseImage, buildPause(t))
	return f
}

func buildPause(t *testing.T) string {
	pause := filepath.Join(t.TempDir(), "pause")
	run(t, "env", "CGO_ENABLED=0", "go", "build", "-o", pause, "./testdata/pause")
	return pause
}

// place returns where a path of the VM is on the host, and makes its directory.
func (f vmFiles) place(path string) string {
	path = filepath.Join(f.dir, path)
	must(f.t, os.MkdirAll(filepath.Dir(path), 0o755))
	return path
}

// copy copies a file, or what a directory holds.
func (f vmFiles) copy(from, path string) {
	run(f.t, "cp", "--recursive", "--dereference", "--no-target-directory", from, f.place(path))
}

func (f vmFiles) write(path, content string) {
	must(f.t, os.WriteFile(f.place(path), []byte(content), 0o644))
}

// addImage gives containerd the images of an OCI or Docker archive.
func (f vmFiles) addImage(archive string) {
	run(f.t, "cp", "--backup=numbered", archive, f.images)
}

// addProgramImage adds a container image that holds one program, which needs no library.
func (f vmFiles) addProgramImage(reference, program string) {
	t, dir := f.t, f.t.TempDir()
	// conda-forge's programs are position-independent, and so need the loader.
	run(t, "tar", "--dereference", "-cf", dir+"/layer", "-C", filepath.Dir(program), filepath.Base(program), "-C", "/", "lib64/ld-linux-x86-64.so.2")
	layer, err := tarball.LayerFromFile(dir+"/layer", tarball.WithCompressionLevel(gzip.NoCompression))
	must(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Cmd: []string{filepath.Base(program)}, Env: []string{"PATH=/"}},
	})
	must(t, err)
	image, err = mutate.AppendLayers(image, layer)
	must(t, err)
	tag, err := name.NewTag(reference)
	must(t, err)
	must(t, tarball.WriteToFile(dir+"/image.tar", tag, image))
	f.addImage(dir + "/image.tar")
}

// build runs `make image`, and returns the directory that bootVM boots.
func (f vmFiles) build() string {
	out := f.t.TempDir()
	run(f.t, "make", "-C", nspawn.Checkout(), "image", "DIST="+out, "IMAGE_FILES="+f.dir)
	run(f.t, "unshare", "--mount", "--net", "--pid", "--fork", "--propagation=private",
		"testdata/import-images", out+"/image/root.img", f.images, f.t.TempDir())
	return filepath.Join(out, "image")
}
