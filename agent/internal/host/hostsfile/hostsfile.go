// Package hostsfile keeps a guarded block of names in the host's /etc/hosts.
package hostsfile

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// Path is the host path of the file.
const Path = "/etc/hosts"

const (
	beginPrefix = "# Begin host entries managed by "
	endPrefix   = "# End host entries managed by "
	begin       = beginPrefix + "etcdboot - do not edit"
	end         = endPrefix + "etcdboot"
	// The guards of etcd-manager's blocks go on with "[etcd]", "[etcd-events]" and so on.
	etcdManagerBegin = beginPrefix + "etcd-manager["
)

var hostName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9_]([A-Za-z0-9_.-]{0,251}[A-Za-z0-9])?$`) })

// ValidName reports whether name is one field of a hosts file, and no address.
func ValidName(name string) bool {
	_, err := netip.ParseAddr(name)
	return err != nil && hostName().MatchString(name)
}

// Update makes the block hold exactly records, and takes the same names out of
// etcd-manager's blocks, where they would go stale and be found first.
func Update(root hostfs.Root, records map[string]netip.Addr) (changed bool, err error) {
	for name, address := range records {
		if !ValidName(name) || !address.IsValid() || address.Zone() != "" {
			return false, fmt.Errorf("%q at %q cannot go in %s: expected a DNS name and a plain IP address", name, address, Path)
		}
	}
	path := root.Path(Path)
	old, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return hostfs.WriteFile(path, []byte(render("", records)), 0o644)
	} else if err != nil {
		return false, err
	}
	text := render(string(old), records)
	if text == string(old) {
		return false, nil
	}
	return true, overwrite(path, text, len(old))
}

// Remove takes the block out, so that no name goes stale once the agent has gone.
func Remove(root hostfs.Root) error {
	path := root.Path(Path)
	old, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !strings.Contains(string(old), begin) {
		return nil
	} else if err != nil {
		return err
	}
	return overwrite(path, strings.Replace(render(string(old), nil), begin+"\n"+end+"\n", "", 1), len(old))
}

// OfEtcdManager returns the first address of each name in etcd-manager's blocks of a hosts file.
func OfEtcdManager(text string) map[string]netip.Addr {
	records, inside := map[string]netip.Addr{}, false
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, beginPrefix) || strings.HasPrefix(line, endPrefix) {
			inside = strings.HasPrefix(line, etcdManagerBegin)
		}
		fields := strings.Fields(line)
		for i := 1; inside && i < len(fields); i++ {
			if address, err := netip.ParseAddr(fields[0]); err == nil && ValidName(fields[i]) && !records[fields[i]].IsValid() {
				records[fields[i]] = address
			}
		}
	}
	return records
}

// overwrite keeps the inode, because containers hold the file as a bind mount
// and would never see a renamed one. The file is never empty on the way: one
// write covers all the old text, padded with newlines that are then cut off.
func overwrite(path, text string, oldSize int) (err error) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	// Reserve the space first, so that a full disk cannot leave half a file.
	if err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, int64(len(text))); errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("write %s: %w", path, err)
	}
	if _, err := f.WriteAt([]byte(text+strings.Repeat("\n", max(0, oldSize-len(text)))), 0); err != nil {
		return err
	}
	return errors.Join(f.Truncate(int64(len(text))), f.Sync())
}

func render(old string, records map[string]netip.Addr) string {
	block := []string{begin}
	for _, name := range slices.Sorted(maps.Keys(records)) {
		block = append(block, records[name].String()+"\t"+name)
	}
	block = append(block, end)

	var lines, out []string
	if old != "" {
		lines = strings.Split(strings.TrimSuffix(old, "\n"), "\n")
	}
	superseding := false
	for i := 0; i < len(lines); i++ {
		switch line := strings.TrimSpace(lines[i]); {
		case line == begin:
			// The block stays where it is, so that other writers' blocks do not make it move.
			out, block = append(out, block...), nil
			length := blockLength(lines[i+1:])
			superseding = length == 0
			i += length
		case line == end:
		case strings.HasPrefix(line, beginPrefix), strings.HasPrefix(line, endPrefix):
			superseding = strings.HasPrefix(line, etcdManagerBegin)
			out = append(out, lines[i])
		case superseding:
			if rest, keep := withoutNames(lines[i], records); keep {
				out = append(out, rest)
			}
		default:
			out = append(out, lines[i])
		}
	}
	return strings.Join(append(out, block...), "\n") + "\n"
}

// blockLength counts the lines up to and including our end guard. It is 0 if
// that guard was lost, since what follows may then be somebody else's.
func blockLength(lines []string) int {
	for i, line := range lines {
		if line = strings.TrimSpace(line); line == end {
			return i + 1
		} else if strings.HasPrefix(line, beginPrefix) {
			break
		}
	}
	return 0
}

func withoutNames(line string, records map[string]netip.Addr) (rest string, keep bool) {
	entry, _, _ := strings.Cut(line, "#")
	fields := strings.Fields(entry)
	if len(fields) < 2 {
		return line, true
	}
	names := slices.DeleteFunc(slices.Clone(fields[1:]), func(name string) bool { return records[name].IsValid() })
	if len(names) == len(fields)-1 {
		return line, true
	}
	return fields[0] + "\t" + strings.Join(names, " "), len(names) > 0
}
