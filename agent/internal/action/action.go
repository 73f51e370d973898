// Package action installs etcdboot into an unmounted OS partition, as a Tinkerbell action.
package action

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/install"
)

// Host paths of what the action writes besides the installation itself.
const (
	platformFile = "/etc/etcdboot/config.d/10-tinkerbell.yaml"
	caCertFile   = "/etc/etcdboot/pki/ca.crt"
	caKeyFile    = "/etc/etcdboot/pki/ca.key"
)

// Action is what a workflow asked for.
type Action struct {
	// Partition holds the OS's root file system, of type Filesystem.
	Partition, Filesystem string
	Install               install.Options
}

// FromEnvironment reads the action's variables, and reports every problem with them.
func FromEnvironment(getenv func(string) string) (Action, error) {
	a := Action{Partition: getenv("DEST_DISK"), Filesystem: getenv("FS_TYPE")}
	a.Install = install.Options{Prefix: getenv("PREFIX"), Config: []byte(getenv("CONFIG")), ConfigName: "CONFIG"}
	var problems []error
	if a.Partition == "" {
		problems = append(problems, errors.New("DEST_DISK is not set; expected the OS's root partition, such as /dev/sda1"))
	}
	if a.Filesystem == "" {
		problems = append(problems, errors.New("FS_TYPE is not set; expected the file system on DEST_DISK, such as ext4"))
	}
	if address := getenv("METADATA_URL"); address != "" {
		layer, err := platformLayer(address)
		problems = append(problems, err)
		a.Install.Files = append(a.Install.Files, install.File{Path: platformFile, Data: layer, Mode: 0o644})
	}
	cert, key := []byte(getenv("CA_CERT")), []byte(getenv("CA_KEY"))
	problems = append(problems, checkCA(cert, key))
	if len(cert) > 0 {
		a.Install.Files = append(a.Install.Files, install.File{Path: caCertFile, Data: cert, Mode: 0o644})
	}
	if len(key) > 0 {
		a.Install.Files = append(a.Install.Files, install.File{Path: caKeyFile, Data: key, Mode: 0o600})
	}
	return a, errors.Join(append(problems, a.Install.Validate())...)
}

func platformLayer(address string) ([]byte, error) {
	if u, err := url.Parse(address); err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		return nil, fmt.Errorf("METADATA_URL is %q; expected a URL such as http://192.0.2.1:7080", address)
	}
	// A JSON string is a YAML string, whatever it holds.
	quoted, err := json.Marshal(address)
	return fmt.Appendf(nil, "platform: tinkerbell\ntinkerbell:\n  metadataURL: %s\n", quoted), err
}

func checkCA(cert, key []byte) error {
	if len(key) > 0 {
		if _, err := tls.X509KeyPair(cert, key); err != nil {
			// The cause may quote the key.
			return errors.New("CA_KEY is not the PEM key of the certificate in CA_CERT; 'etcdboot pki init' makes such a pair")
		}
	} else if len(cert) > 0 && !x509.NewCertPool().AppendCertsFromPEM(cert) {
		return errors.New("CA_CERT holds no PEM certificate; expected the contents of ca.crt, not its path")
	}
	return nil
}

// Run mounts the partition, installs into it and unmounts it. It starts nothing.
// It returns the host paths that it changed, which are none the second time.
func (a Action) Run() (changed []string, err error) {
	if info, err := os.Stat(a.Partition); err != nil || info.Mode().Type() != fs.ModeDevice {
		return nil, fmt.Errorf("DEST_DISK %s is not a block device here; check the name, and that the task has the volume /dev:/dev", a.Partition)
	}
	mountPoint, err := os.MkdirTemp("", "etcdboot-target")
	if err != nil {
		return nil, err
	}
	// Never RemoveAll: after a failed unmount the OS would still be below it.
	defer func() { err = errors.Join(err, os.Remove(mountPoint)) }()
	if err := unix.Mount(a.Partition, mountPoint, a.Filesystem, unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return nil, fmt.Errorf("cannot mount %s as %s: %w; DEST_DISK must be a partition of type FS_TYPE, and the action privileged",
			a.Partition, a.Filesystem, err)
	}
	defer func() {
		if unmountErr := unix.Unmount(mountPoint, 0); unmountErr != nil {
			err = errors.Join(err, fmt.Errorf("unmount %s: %w", a.Partition, unmountErr))
		}
	}()
	root := hostfs.Root(mountPoint)
	if !holdsSystemd(root) {
		return nil, fmt.Errorf("%s holds no /usr/lib/systemd/systemd, so nothing was written; set DEST_DISK to the OS's root partition", a.Partition)
	}
	return install.Install(root, a.Install)
}

func holdsSystemd(root hostfs.Root) bool {
	_, merged := os.Stat(root.Path("/usr/lib/systemd/systemd"))
	_, split := os.Stat(root.Path("/lib/systemd/systemd"))
	return merged == nil || split == nil
}
