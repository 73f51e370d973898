package main

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// trustStore is where Go looks first for the CAs that S3 and the AWS APIs are signed by.
const trustStore = "/etc/ssl/certs/ca-certificates.crt"

// use is what an image of the binary is for.
type use struct {
	name string
	// command is the default one, and links are further paths of the binary.
	command, links []string
}

var (
	// Tinkerbell can replace an image's arguments but not its entrypoint, and passes none by default.
	actionImage = use{name: name, command: []string{"action"}}
	// The links are what kops's pods run.
	dropInImage = use{name: name + "-kops", command: []string{"version"}, links: []string{"/go-runner", "/ko-app/etcd-manager", "/etcd-manager", "/bin/sh"}}
)

// writeImage writes an OCI archive that holds the binary, its notices and the build host's public CAs.
func (p payload) writeImage(u use, path, work string) error {
	layer, err := p.layer(filepath.Join(work, "root"), u.links)
	if err != nil {
		return err
	}
	platform := v1.Platform{OS: "linux", Architecture: p.arch}
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, Created: v1.Time{Time: p.time},
		RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{binaryPath}, Cmd: u.command,
			Env: []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"},
			Labels: map[string]string{
				"org.opencontainers.image.description": summary,
				"org.opencontainers.image.source":      homepage,
				"org.opencontainers.image.version":     p.version,
			},
		},
	})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return err
	}
	index, err := layout.Write(filepath.Join(work, "layout"), empty.Index)
	if err != nil {
		return err
	}
	reference := fmt.Sprintf("localhost/%s:%s", u.name, p.version)
	err = index.AppendImage(image, layout.WithPlatform(platform), layout.WithAnnotations(map[string]string{
		"io.containerd.image.name": reference, "org.opencontainers.image.ref.name": reference,
	}))
	if err != nil {
		return err
	}
	return create(path, func(w io.Writer) error { return writeTar(w, string(index), p.time, nil) })
}

func (p payload) layer(root string, links []string) (v1.Layer, error) {
	if err := writeFile(filepath.Join(root, trustStore), p.publicCAs); err != nil {
		return nil, err
	}
	for _, file := range []string{binaryPath, noticesPath} {
		if err := os.MkdirAll(filepath.Join(root, filepath.Dir(file)), 0o755); err != nil {
			return nil, err
		}
		if err := os.Link(filepath.Join(p.dir, file), filepath.Join(root, file)); err != nil {
			return nil, err
		}
	}
	extra := []tar.Header{{Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777, ModTime: p.time}}
	for _, link := range links {
		if err := os.MkdirAll(filepath.Join(root, filepath.Dir(link)), 0o755); err != nil {
			return nil, err
		}
		extra = append(extra, tar.Header{Name: link[1:], Typeflag: tar.TypeSymlink, Linkname: binaryPath, Mode: 0o777, ModTime: p.time})
	}
	var archive bytes.Buffer
	if err := writeTar(&archive, root, p.time, nil, extra...); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	}, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
