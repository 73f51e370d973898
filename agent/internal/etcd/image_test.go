package etcd

import "testing"

func TestImageForUsesEachRegistrysTagForm(t *testing.T) {
	for image, want := range map[string]string{
		"":                                 "registry.k8s.io/etcd:3.5.21-0",
		"mirror:5000/registry.k8s.io/etcd": "mirror:5000/registry.k8s.io/etcd:3.5.21-0",
		"gcr.io/etcd-development/etcd":     "gcr.io/etcd-development/etcd:v3.5.21",
		"quay.io/coreos/etcd":              "quay.io/coreos/etcd:v3.5.21",
		"docker.io/bitnami/etcd":           "docker.io/bitnami/etcd:3.5.21",
		"localhost:5000/etcd":              "localhost:5000/etcd:v3.5.21",
		"localhost/etcd:1":                 "localhost/etcd:1",
		"localhost/etcd@sha256:abc":        "localhost/etcd@sha256:abc",
	} {
		if got := ImageFor(image, Version{3, 5, 21}); got != want {
			t.Errorf("ImageFor(%q) = %q, want %q", image, got, want)
		}
	}
}

func TestImageVersion(t *testing.T) {
	for ref, want := range map[string]Version{
		"registry.k8s.io/etcd:3.6.5-0":           {3, 6, 5},
		"quay.io/coreos/etcd:v3.5.21-arm64":      {3, 5, 21},
		"host:5000/etcd:v3.7.4@sha256:abc":       {3, 7, 4},
		"public.ecr.aws/etcd:v3.5.9-eks-1-28-13": {3, 5, 9},
		"quay.io/coreos/etcd:vv3.2.26":           {},
		"etcd:latest":                            {},
		"etcd:3.5":                               {},
		"10.0.0.1:5000/etcd":                     {},
	} {
		if got, ok := ImageVersion(ref); got != want || ok == want.IsZero() {
			t.Errorf("ImageVersion(%q) = %v, %v; want %v", ref, got, ok, want)
		}
	}
}

func TestAMinorAloneNamesASoundPublishedImage(t *testing.T) {
	for _, c := range []struct {
		image, pin string
		want       Version
	}{
		{"", "3.5", Version{3, 5, 32}},
		{"quay.io/coreos/etcd", "3.6", Version{3, 6, 16}},
		{"", "", Version{3, 7, 3}},
		{"", "3.5.21", Version{3, 5, 21}},
		// The reference is whole, so only the minor is known.
		{"etcd:latest", "3.5", Version{3, 5, 0}},
		{"", "3.4", Version{}},
		{"etcd:latest", "", Version{}},
	} {
		if got, err := ImageRelease(c.image, c.pin); got != c.want || (err != nil) != c.want.IsZero() {
			t.Errorf("ImageRelease(%q, %q) = %v, %v; want %v", c.image, c.pin, got, err, c.want)
		}
	}
}
