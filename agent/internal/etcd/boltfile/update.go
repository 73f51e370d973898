package boltfile

import (
	"cmp"
	"os"

	"go.etcd.io/bbolt"
)

// Update changes a private copy of a database in one transaction, without the walk that opening it would take. It does not sync.
func Update(f *os.File, change func(*bbolt.Tx) error) error {
	if err := AddEmptyFreelist(f); err != nil {
		return err
	}
	db, err := bbolt.Open(f.Name(), 0o600, &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, NoSync: true})
	if err != nil {
		return err
	}
	err = db.Update(change)
	return cmp.Or(err, db.Close())
}
