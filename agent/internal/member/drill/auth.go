package drill

import (
	"cmp"
	"os"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/boltfile"
)

// openUp turns etcd's authentication off in the private copy, whose reader has no certificate.
// First it asks, as a recovery does, whether the agent would be let in.
func (d *drill) openUp(s backup.Snapshot, file string) error {
	if !s.Access.Restricted {
		return nil
	}
	if _, err := d.PKI.ClientTLS(); err != nil {
		d.note("the data has etcd's authentication on, and this machine has no certificate to tell whether the agent would be let in")
	} else if err := d.CanManage(s); err != nil {
		return decide.DrillFailure{Err: err}
	}
	f, err := os.OpenFile(file, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	err = boltfile.Update(f, func(tx *bbolt.Tx) error {
		return tx.Bucket(schema.Auth.Name()).Put(schema.AuthEnabledKeyName, []byte{0})
	})
	return cmp.Or(err, f.Close())
}
