package aws

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/provider/claim"
)

// findDevice returns how the volume package can find an attached volume: by
// its NVMe serial or, on Xen, where there is none, by its device name.
func findDevice(root hostfs.Root, v claim.Volume) (serial, device string, err error) {
	serial = strings.ReplaceAll(v.ID, "-", "")
	disks, _ := os.ReadDir(root.Path("/sys/block"))
	var seen []string
	for _, disk := range disks {
		got := provider.Text(root, "/sys/block/"+disk.Name()+"/device/serial")
		if strings.ReplaceAll(got, "-", "") == serial {
			return serial, "", nil
		}
		seen = append(seen, strings.TrimSpace(disk.Name()+" "+got))
	}
	if onXen(root) && v.Device != "" {
		for _, name := range []string{xenName(v.Device), filepath.Join("/dev", filepath.Base(v.Device))} {
			if _, err := os.Stat(root.Path(name)); err == nil {
				return "", name, nil
			}
		}
	}
	return serial, "", fmt.Errorf("volume %s is attached as %s, but no disk has the serial %s yet; the disks are %q: check 'dmesg'", v.ID, v.Device, serial, seen)
}

func onXen(root hostfs.Root) bool { return provider.Text(root, "/sys/hypervisor/type") == "xen" }

// xenName is the name under which an attachment surfaces on Xen. EC2 treats sdf and xvdf as one.
func xenName(device string) string {
	name := strings.TrimPrefix(device, "/dev/")
	if letters, ok := strings.CutPrefix(name, "sd"); ok {
		return "/dev/xvd" + letters
	} else if strings.HasPrefix(name, "xvd") {
		return "/dev/" + name
	}
	return device
}
