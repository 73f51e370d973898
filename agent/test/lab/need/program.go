package need

import (
	"fmt"
	"os/exec"
	"path/filepath"
)

// condaEnvironment is a set of conda-forge packages that are installed together.
type condaEnvironment struct {
	name     string
	packages []string
}

var kubernetes = condaEnvironment{"kubernetes", []string{"kubernetes-server", "kubernetes-client"}}

var condaPrograms = map[string]condaEnvironment{
	"weed":           {"seaweedfs", []string{"seaweedfs"}},
	"golangci-lint":  {"golangci-lint", []string{"golangci-lint"}},
	"npm":            {"nodejs", []string{"nodejs=22"}},
	"kube-apiserver": kubernetes,
	"kubeadm":        kubernetes,
	"kubectl":        kubernetes,
	"kubelet":        kubernetes,
}

// debianPrograms are only unpacked from their packages, because installing one may start a service.
var debianPrograms = map[string]string{"promtool": "prometheus", "prometheus": "prometheus", "etcdctl": "etcd-client"}

func unpackDebian(dir, pkg string) error {
	if err := run(dir, "sh", "-c", `apt-get download "$0" && dpkg -x "$0"_*.deb .`, pkg); err != nil {
		return fmt.Errorf("%s is %w: %w", pkg, errUnavailable, err)
	}
	return nil
}

// FindProgram is Program outside a test.
func FindProgram(name string) (string, error) {
	switch name {
	case "etcdutl":
		return buildInModule(name, etcdUtl)
	case "fake-gcs-server":
		return cached(name+"-"+fakeGCSVersion, name, buildFakeGCS)
	case "azurite-blob":
		return cached("azurite-"+azuriteVersion, name, installAzurite)
	}
	if pkg, ok := debianPrograms[name]; ok {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
		return cached(pkg, filepath.Join("usr/bin", name), func(dir string) error { return unpackDebian(dir, pkg) })
	}
	environment, fromConda := condaPrograms[name]
	if _, err := exec.LookPath("micromamba"); fromConda && err == nil {
		return cached(environment.name, filepath.Join("bin", name), environment.install)
	}
	// An ordinary user's PATH lacks the sbin directories.
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	if fromConda {
		return "", fmt.Errorf("%s is %w: put it, or micromamba, on PATH", name, errUnavailable)
	}
	return "", fmt.Errorf("%s is %w: 'make test' installs it when run as root", name, errUnavailable)
}

func (e condaEnvironment) install(dir string) error {
	argv := []string{"micromamba", "create", "-y", "-q", "-p", dir, "-c", "conda-forge"}
	if err := run(filepath.Dir(dir), append(argv, e.packages...)...); err != nil {
		return fmt.Errorf("%s is %w: %w", e.name, errUnavailable, err)
	}
	return nil
}
