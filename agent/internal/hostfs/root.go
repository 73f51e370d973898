// Package hostfs opens the host's files under a root, and changes them durably.
package hostfs

import (
	"path/filepath"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// Host paths of the agent's own files.
const (
	// StateDir holds what the agent keeps on the root disk.
	StateDir = "/var/lib/etcdboot"
	// RunDir holds what is true only until the next boot.
	RunDir = "/run/etcdboot"
)

// Root is the absolute path at which this process sees the host's "/".
type Root string

// IsHost reports whether this process sees the host's files at their own paths.
func (r Root) IsHost() bool { return r == "" || r == "/" }

// Path turns a host path into one that this process can open.
// Symbolic links are followed as the host would follow them.
func (r Root) Path(hostPath ...string) string {
	joined := filepath.Join(hostPath...)
	if r.IsHost() {
		return filepath.Join("/", joined)
	}
	resolved, err := securejoin.SecureJoin(string(r), joined)
	if err != nil {
		// Opening the plain path reports the same fault, with the caller's context.
		return filepath.Join(string(r), filepath.Join("/", joined))
	}
	return resolved
}
