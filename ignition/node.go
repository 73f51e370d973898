// Package ignition generates the first-boot configuration of an etcdboot node:
// an Ignition config for Flatcar and Fedora CoreOS, or a cloud-config for cloud-init.
//
// Neither has a disk or a filesystem in it. The agent alone touches the data
// volume, so provisioning a node again cannot wipe it.
package ignition

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"slices"

	"github.com/etcdboot/etcdboot/units"
)

// Host paths of what a node downloads. They are writable where /usr is not.
const (
	binaryPath = "/opt/bin/etcdboot"
	sysextPath = "/etc/extensions/etcdboot.raw"
)

// Node is what a machine gets on its first boot. With neither Binary nor
// Sysext, its image must already hold etcdboot and its units.
type Node struct {
	// Files are written in this order.
	Files []File
	// Binary is the etcdboot program. The units are written with it.
	Binary Download
	// Sysext is a systemd-sysext image that holds program and units.
	Sysext Download
	// NoRebootLock leaves the OS's updater as it is. Otherwise an Ignition config
	// has Zincati and Flatcar wait until etcd can spare the node before they reboot it.
	NoRebootLock bool
	// FleetLock is the fleetLock.listen that Files set, if they do.
	FleetLock string
}

// File is a file at a host path, owned by root.
type File = units.File

// Download is a file that the node fetches and verifies. The zero value is none.
type Download struct {
	URL string
	// SHA256 is in hexadecimal.
	SHA256 string
}

// plan is a Node in the terms that both formats share.
type plan struct {
	files    []File
	download Download
	// target is where the download goes; it has no Data.
	target File
	enable string
}

func (n Node) plan(schemes ...string) (plan, error) {
	p := plan{enable: units.Agent}
	switch {
	case n.Binary != Download{} && n.Sysext != Download{}:
		return p, errors.New("both a binary and a sysext image were given; choose one")
	case n.Binary != Download{}:
		p.download, p.target = n.Binary, File{Path: binaryPath, Mode: 0o755}
		p.files = units.Files(units.Local, binaryPath)
	case n.Sysext != Download{}:
		// The image starts the agent itself, but is merged too late for its sysusers entry to count.
		p.download, p.target, p.enable = n.Sysext, File{Path: sysextPath, Mode: 0o644}, "systemd-sysext.service"
		p.files = slices.DeleteFunc(units.Files(units.Local, units.Binary), isUnit)
	}
	p.files = append(p.files, n.Files...)
	if p.download == (Download{}) {
		return p, nil
	}
	return p, p.download.check(schemes)
}

func (d Download) check(schemes []string) error {
	if u, err := url.Parse(d.URL); err != nil || u.Host == "" || !slices.Contains(schemes, u.Scheme) {
		return fmt.Errorf("the download needs a URL whose scheme is one of %v", schemes)
	}
	if sum, err := hex.DecodeString(d.SHA256); err != nil || len(sum) != 32 {
		return fmt.Errorf("the download needs its SHA-256 as 64 hexadecimal digits, and got %q; run sha256sum on the file", d.SHA256)
	}
	return nil
}
