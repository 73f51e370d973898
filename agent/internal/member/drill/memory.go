package drill

import (
	"io/fs"
	"path"
	"strconv"
	"strings"
)

// availableMemory is what the machine has, or what is left below the limits of this process's cgroup (v2) if that is less.
func availableMemory(root fs.FS) (free int64, known bool) {
	kib, known := number(root, "proc/meminfo", "MemAvailable:")
	free = kib << 10
	for group := path.Clean(field(root, "proc/self/cgroup", "0::")); path.IsAbs(group); group = path.Dir(group) {
		dir := path.Join("sys/fs/cgroup", group)
		if limit, limited := number(root, dir+"/memory.max", ""); limited {
			// The rest is cache, which gives way.
			used, _ := number(root, dir+"/memory.stat", "anon ")
			free = min(free, limit-used)
		}
		if group == "/" {
			break
		}
	}
	return free, known
}

// field is the first word after a prefix, in the first line of a file that has it.
func field(root fs.FS, file, prefix string) string {
	data, _ := fs.ReadFile(root, file)
	for line := range strings.Lines(string(data)) {
		if rest, found := strings.CutPrefix(line, prefix); found {
			word, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			return word
		}
	}
	return ""
}

func number(root fs.FS, file, prefix string) (int64, bool) {
	n, err := strconv.ParseInt(field(root, file, prefix), 10, 64)
	return n, err == nil
}
