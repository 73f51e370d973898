package need

import (
	"path/filepath"
	"testing"
)

// Kubernetes returns the directory of one release's programs, such as "1.33.4". It needs micromamba.
func Kubernetes(t testing.TB, release string) string {
	t.Helper()
	environment := condaEnvironment{name: kubernetes.name + "-" + release}
	for _, pkg := range kubernetes.packages {
		environment.packages = append(environment.packages, pkg+"="+release)
	}
	kubeadm, err := cached(environment.name, "bin/kubeadm", environment.install)
	return must(t, filepath.Dir(kubeadm), err)
}
