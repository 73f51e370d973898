package remote

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
)

// Listing gathers the pages that list one directory.
type Listing struct {
	// Prefix is what the directory's keys start with.
	Prefix  string
	entries []store.Entry
}

// NewListing is for a directory under a store's prefix.
func NewListing(prefix, dir string) *Listing {
	if prefix = path.Join(prefix, dir); prefix != "" {
		prefix += "/"
	}
	return &Listing{Prefix: prefix}
}

// AddObject leaves out the object with which a web console marks the directory itself.
func (l *Listing) AddObject(key string, size int64, modified time.Time) {
	if name := strings.TrimPrefix(key, l.Prefix); name != "" {
		l.entries = append(l.entries, store.Entry{Name: name, Size: size, Modified: modified})
	}
}

// AddDir takes a common prefix.
func (l *Listing) AddDir(prefix string) {
	l.entries = append(l.entries, store.Entry{Name: strings.TrimSuffix(strings.TrimPrefix(prefix, l.Prefix), "/"), IsDir: true})
}

// Gather calls page with "", and then with each token that it returns, until that is "".
func (l *Listing) Gather(page func(token string) (next string, err error)) ([]store.Entry, error) {
	seen := map[string]bool{}
	for token := ""; !seen[token]; {
		seen[token] = true
		var err error
		if token, err = page(token); err != nil {
			return nil, err
		} else if token == "" {
			slices.SortFunc(l.entries, func(a, b store.Entry) int { return cmp.Compare(a.Name, b.Name) })
			return slices.Compact(l.entries), nil
		}
	}
	return nil, errors.New("the listing is cut short: it names a page a second time")
}
