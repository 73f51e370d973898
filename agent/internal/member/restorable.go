package member

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// CheckRestore says what is known to stand in the way of restoring a snapshot, before anything stops for it.
func (v View) CheckRestore(s backup.Snapshot) error {
	if err := v.CanRestore(s); err != nil {
		return err
	}
	// Where there is no quorum to lose, one member with the data is better than none.
	for _, name := range slices.Sorted(maps.Keys(v.Messages)) {
		if space := v.Messages[name].Status.Space; len(v.Facts.Quorums) > 0 && space.Total > 0 && space.Free < s.DatabaseSize+roomToStart {
			return fmt.Errorf("%s has %s free, and would need %s to join the restored cluster; %s",
				name, text.Bytes(space.Free), text.Bytes(s.DatabaseSize+roomToStart), makeRoom)
		}
	}
	return v.canManage(s)
}

// CanRestore says why a snapshot cannot be opened by a version of etcd, or nil.
func CanRestore(s backup.Snapshot, version etcd.Version) error {
	if steps := version.Minor - s.Version.Minor; !s.Version.IsZero() && (steps < 0 || steps > 1) {
		return fmt.Errorf("%s holds etcd %s data, which etcd %s must not open; set etcd.version to %[2]s and upgrade afterwards", s.Name, s.Version.Series(), version)
	}
	return nil
}

// CheckUnchanged says if a file is no longer the one that the operator was shown.
func CheckUnchanged(shown record.Source, s backup.Snapshot) error {
	if shown.Checksum != "" && shown.Checksum != s.Checksum() {
		return errors.New("the file has changed since the plan was shown; run the command again")
	}
	return nil
}

// canManage says why no other member could join a cluster with this data, or nil. etcd takes a certificate's common name as the user.
func (v View) canManage(s backup.Snapshot) error {
	if !s.Access.Restricted {
		return nil
	}
	config, err := v.PKI.ClientTLS()
	if err != nil {
		return err
	}
	if user := config.Certificates[0].Leaf.Subject.CommonName; !s.Access.Admits(user) {
		return fmt.Errorf("%s has etcd's authentication on, and no user %q with the root role, so the agent could add no member; "+
			"add that user to a copy and restore the copy, as docs/runbooks.md shows", s.Name, user)
	}
	return nil
}
