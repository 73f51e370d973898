package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
)

// Glob returns the host paths that match a pattern, sorted. Unlike filepath.Glob it follows
// links as the host would, and reports what it cannot read, beside the matches that it could.
func (r Root) Glob(pattern ...string) (matches []string, unread error) {
	matches = []string{"/"}
	for element := range strings.SplitSeq(strings.Trim(path.Join(pattern...), "/"), "/") {
		var next []string
		for _, dir := range matches {
			entries, err := os.ReadDir(r.Path(dir))
			if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
				unread = errors.Join(unread, err)
			}
			for _, entry := range entries {
				if matched, _ := path.Match(element, entry.Name()); matched || element == entry.Name() {
					next = append(next, path.Join(dir, entry.Name()))
				}
			}
		}
		matches = next
	}
	return matches, unread
}

// Entry is Path, but for a link it names the link itself.
func (r Root) Entry(hostPath string) string {
	return path.Join(r.Path(path.Dir(hostPath)), path.Base(hostPath))
}
