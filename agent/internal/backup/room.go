package backup

import (
	"errors"
	"fmt"
	"io"

	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// misfit is the last snapshot that ran out of room: the size at which it did, and how much of its database was in use.
type misfit struct{ size, inUse int64 }

// limit keeps what is written to w, on its way into the store, out of etcd's room.
func (r *Repository) limit(w io.Writer) io.Writer {
	if dir, local := store.Directory(r.store); local {
		return r.guard.Limit(w, dir, decide.Lasting)
	}
	return w
}

// checkRoom fails if the store cannot spare size bytes.
func (r *Repository) checkRoom(size int64) (err error) {
	if dir, local := store.Directory(r.store); local {
		_, err = r.guard.Check(dir, decide.Lasting, size)
	}
	return r.explainRoom(err)
}

// leastSize is what a snapshot is known to need. Only trying shows how well one compresses,
// but a retry every few seconds must not write all the way up to the limit again.
func (r *Repository) leastSize(inUse int64) int64 {
	if last := r.misfit.Load(); last != nil && inUse >= last.inUse {
		return last.size
	}
	return 1
}

func (r *Repository) explainRoom(err error) error {
	if errors.Is(err, room.ErrNone) && r.onVolume {
		return fmt.Errorf("%w; set backup.store, or enlarge the volume", err)
	} else if errors.Is(err, room.ErrNone) {
		return fmt.Errorf("%w; move backup.store to another filesystem, enlarge this one, or lower backup.keep", err)
	}
	return err
}
