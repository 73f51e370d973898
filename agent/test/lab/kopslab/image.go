package kopslab

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdboot/etcdboot/agent/test/lab/kopslab/host"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// ManagerImage is etcd-manager's, for every Form.
const ManagerImage = "etcd-manager"

const copierImage = "registry.k8s.io/kops/kops-utils-cp:lab"

// EtcdVersions are in every pod's /opt, and are images under Kubernetes' names and etcd's own.
var EtcdVersions = []string{"3.5.36", "3.6.17", "3.7.4"}

// Image is a container image. It has nothing else, not even /tmp.
type Image struct {
	// Dir is a directory of the test's, whose files and links the image starts with.
	Dir string
	// Programs are the test's static programs, by their paths in the image.
	Programs map[string]string
	// Links are the targets of symbolic links, by their paths in the image.
	Links map[string]string
	// Shell adds /tmp, and sh, mkfifo, tee and cat with their libraries.
	Shell bool
}

const shellScript = `
mkdir -p "$1/bin" "$1/tmp"
for name in sh mkfifo tee cat; do
	cp -L "/bin/$name" "$1/bin/"
	ldd "/bin/$name" | grep -o '/[^ ]*' | xargs cp -L --parents -t "$1"
done
`

// AddImage lets every machine run an image of this name.
func (s *Site) AddImage(name string, image Image) {
	s.t.Helper()
	final := s.shared(host.ImageDir(name))
	root := final + ".new"
	s.must(os.MkdirAll(root, 0o755))
	if image.Dir != "" {
		s.Shell(`cp -a "$1/." "$2"`, image.Dir, root)
	}
	if image.Shell {
		s.Shell(shellScript, root)
	}
	for path, program := range image.Programs {
		s.install(program, filepath.Join(root, path))
	}
	for path, target := range image.Links {
		s.must(os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o755))
		s.must(os.Symlink(target, filepath.Join(root, path)))
	}
	s.must(os.Rename(root, final))
}

func (s *Site) addStandardImages(helper string) {
	s.t.Helper()
	manager := helper
	if RealManager() {
		manager = filepath.Join(realDir(), "etcd-manager")
	}
	s.AddImage(ManagerImage, Image{Shell: true, Programs: map[string]string{"/go-runner": helper, "/ko-app/etcd-manager": manager, "/etcd-manager": manager}})
	s.AddImage(copierImage, Image{Programs: map[string]string{"/ko-app/kops-utils-cp": helper}})
	for _, version := range EtcdVersions {
		image := Image{Programs: map[string]string{"/usr/local/bin/etcd": need.Etcd(s.t, version)}}
		for _, name := range []string{"registry.k8s.io/etcd:v" + version, "registry.k8s.io/etcd:" + version + "-0", "gcr.io/etcd-development/etcd:v" + version} {
			s.AddImage(name, image)
		}
	}
}

// shared turns a machine's path below host.SharedDir into the test's.
func (s *Site) shared(path string) string {
	return filepath.Join(s.Shared, strings.TrimPrefix(path, host.SharedDir))
}

// install links a program where it can. Copying it from this process would risk ETXTBSY while parallel tests fork.
func (s *Site) install(program, path string) {
	s.t.Helper()
	s.must(os.MkdirAll(filepath.Dir(path), 0o755))
	program, err := filepath.EvalSymlinks(program)
	s.must(err)
	if os.Link(program, path) != nil {
		s.Shell(`cp --remove-destination "$1" "$2"`, program, path)
	}
}
