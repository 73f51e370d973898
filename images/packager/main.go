// Command packager turns an etcdboot binary into a .deb, an .rpm, a tarball,
// a systemd-sysext image and two OCI archives. `make package` runs it once per architecture.
package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	name     = "etcdboot"
	summary  = "Boot agent that makes a machine a correct member of its etcd cluster"
	homepage = "https://github.com/etcdboot/etcdboot"
)

// systemdArchitectures are the supported architectures, under the names that systemd gives them.
var systemdArchitectures = map[string]string{"amd64": "x86-64", "arm64": "arm64"}

// release is one binary and how to label it.
type release struct {
	// binary is what gets packaged; agent is a build of it that runs here.
	binary, agent string
	version, arch string
	// checkout is where the manual and the examples are.
	checkout string
	// time stamps every file, so that the same input gives the same output.
	time time.Time
	// publicCAs is a PEM bundle for the OCI images.
	publicCAs []byte
}

func main() {
	var r release
	flag.StringVar(&r.binary, "binary", "", "the etcdboot `FILE` to package")
	flag.StringVar(&r.agent, "agent", "", "an etcdboot `FILE` that runs on this machine (default: -binary)")
	flag.StringVar(&r.arch, "arch", runtime.GOARCH, "the binary's architecture: amd64 or arm64")
	flag.StringVar(&r.version, "version", "", "the version, such as 1.2.0")
	flag.StringVar(&r.checkout, "checkout", ".", "the `DIR` that holds README.md, docs and images")
	out := flag.String("out", "dist", "the `DIR` to write to")
	flag.Parse()
	if err := run(r, *out); err != nil {
		fmt.Fprintln(os.Stderr, "packager:", err)
		os.Exit(1)
	}
}

func run(r release, out string) (err error) {
	if r.binary == "" || r.version == "" {
		return errors.New("-binary and -version are required; 'make package' sets them")
	}
	if _, known := systemdArchitectures[r.arch]; !known {
		return fmt.Errorf("-arch is %q; expected amd64 or arm64", r.arch)
	}
	r.agent, r.version = cmp.Or(r.agent, r.binary), packageVersion(r.version)
	if r.time, err = sourceDate(); err != nil {
		return err
	}
	if r.publicCAs, err = os.ReadFile(cmp.Or(os.Getenv("CA_BUNDLE"), trustStore)); err != nil {
		return fmt.Errorf("the images need public CAs; install ca-certificates, or name a PEM bundle in CA_BUNDLE: %w", err)
	}
	work, err := os.MkdirTemp("", "etcdboot-package")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	p, err := r.stage(filepath.Join(work, "payload"))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	stem := filepath.Join(out, fmt.Sprintf("%s_%s_%s", name, r.version, r.arch))
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	group.Go(func() error { return p.writePackage("deb", stem+".deb", work) })
	group.Go(func() error { return p.writePackage("rpm", stem+".rpm", work) })
	group.Go(func() error { return p.writeTarball(stem + ".tar.gz") })
	// No other format needs a program besides Go, and few users need this one.
	if err := checkMksquashfs(); err != nil {
		fmt.Fprintf(os.Stderr, "packager: leaving out %s.sysext.raw, because %v; for that image, install squashfs-tools 4.5 or later and run this again\n", stem, err)
	} else {
		group.Go(func() error { return p.writeSysext(stem+".sysext.raw", filepath.Join(work, "sysext")) })
	}
	group.Go(func() error { return p.writeImage(actionImage, stem+".oci.tar", filepath.Join(work, "oci")) })
	group.Go(func() error { return p.writeImage(dropInImage, stem+".kops.tar", filepath.Join(work, "kops")) })
	if err := group.Wait(); err != nil {
		return err
	}
	return writeChecksums(out)
}

// packageVersion makes `git describe` output begin with a digit, as dpkg demands,
// and keeps it within what an image tag may hold.
func packageVersion(version string) string {
	version = strings.ReplaceAll(strings.TrimPrefix(version, "v"), "+", "-")
	if major, _, dotted := strings.Cut(version, "."); dotted {
		if _, err := strconv.Atoi(major); err == nil {
			return version
		}
	}
	return "0.0.0-g" + version
}

func sourceDate() (time.Time, error) {
	text := os.Getenv("SOURCE_DATE_EPOCH")
	if text == "" {
		return time.Now().Truncate(time.Second), nil
	}
	seconds, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return time.Time{}, fmt.Errorf("SOURCE_DATE_EPOCH is %q; expected seconds since 1970", text)
	}
	return time.Unix(seconds, 0).UTC(), nil
}

// writeChecksums covers every architecture in dir, in the format of sha256sum.
func writeChecksums(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var sums strings.Builder
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), name+"_") {
			continue
		}
		hash := sha256.New()
		if err := copyFile(hash, filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
		fmt.Fprintf(&sums, "%x  %s\n", hash.Sum(nil), entry.Name())
	}
	return os.WriteFile(filepath.Join(dir, "SHA256SUMS"), []byte(sums.String()), 0o644)
}

func copyFile(w io.Writer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(w, f)
	return errors.Join(err, f.Close())
}

// create writes a file with fill, and leaves none behind if that fails.
func create(path string, fill func(io.Writer) error) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	if err := errors.Join(fill(f), f.Close()); err != nil {
		return errors.Join(fmt.Errorf("%s: %w", path, err), os.Remove(path))
	}
	return nil
}
