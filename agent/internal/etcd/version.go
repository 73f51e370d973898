package etcd

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/coreos/go-semver/semver"
	"go.etcd.io/etcd/api/v3/version"
)

// Version is an etcd release. The zero value means unknown.
type Version struct {
	Major, Minor, Patch int
}

// ParseVersion reads "3.7.4", "v3.7.4" or "3.7".
func ParseVersion(text string) (Version, error) {
	full := strings.TrimPrefix(strings.TrimSpace(text), "v")
	if strings.Count(full, ".") == 1 {
		full += ".0"
	}
	v, err := semver.NewVersion(full)
	if err != nil {
		return Version{}, fmt.Errorf("%q is not an etcd version such as 3.7.4", text)
	}
	return Version{int(v.Major), int(v.Minor), int(v.Patch)}, nil
}

// BuiltInVersion is the version of the etcd inside this program.
func BuiltInVersion() Version {
	v, _ := ParseVersion(version.Version)
	return v
}

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch) }

// Series is the version without its patch, such as "3.7".
func (v Version) Series() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// IsZero reports whether the version is unknown.
func (v Version) IsZero() bool { return v == Version{} }

// IsSound is false for the releases that etcd's maintainers advise against, because they can corrupt data.
func (v Version) IsSound() bool { return v.Patch >= map[int]int{4: 22, 5: 6}[v.Minor] }

// Compare orders versions as cmp.Compare does.
func (v Version) Compare(o Version) int {
	return cmp.Or(cmp.Compare(v.Major, o.Major), cmp.Compare(v.Minor, o.Minor), cmp.Compare(v.Patch, o.Patch))
}

// MarshalText implements encoding.TextMarshaler.
func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (v *Version) UnmarshalText(text []byte) (err error) {
	*v, err = ParseVersion(string(text))
	return err
}
