package member

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	// roomToStart is one preallocated WAL file, and a little more.
	roomToStart = 72 << 20

	makeRoom = "enlarge the volume, or see what 'etcdboot quarantine purge' would free"
)

// roomError says that a recovery's copies do not fit.
type roomError struct {
	what, where string
	need, free  int64
}

func (e roomError) Error() string {
	return fmt.Sprintf("%s needs %s, and %s has %s free; %s", e.what, text.Bytes(e.need), e.where, text.Bytes(e.free), makeRoom)
}

// fits is nil unless it is known that a new member, and copies of this size, lack room.
func (t tools) fits(space decide.Space, what string, size int64) error {
	if need := size + roomToStart; size > 0 && space.Total > 0 && space.Free < need {
		return roomError{what, t.Cluster.DataDir, need, space.Free}
	}
	return nil
}

// fitsNow is fits with the space that is free at this moment.
func (t tools) fitsNow(what string, size int64) error {
	space, _ := t.Dir.Space()
	return t.fits(space, what, size)
}

func lacksRoom(err error) bool {
	return errors.As(err, &roomError{}) || errors.Is(err, syscall.ENOSPC)
}

// explainNoRoom adds the way out to the system's bare complaint.
func explainNoRoom(err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return fmt.Errorf("%w; %s", err, makeRoom)
	}
	return err
}

// noRoom names what could be deleted.
func (m *Member) noRoom(v *View, need string) decide.Obstacle {
	o := decide.Obstacle{
		Reason: fmt.Sprintf("the disk is full: %s has %s free, and %s", m.Cluster.DataDir, text.Bytes(v.Space.Free), need),
		Next:   "enlarge the volume or free space on it",
	}
	if files, size := m.Dir.Leftovers(); files > 0 {
		o.Reason += fmt.Sprintf("; %d leftovers (member/snap/*.snap.broken, member/wal/*.broken) take %s", files, text.Bytes(size))
		o.Next += "; etcd does not need the *.broken files"
	}
	var aside int64
	all, _ := m.Dir.Quarantined()
	for _, a := range all {
		aside += a.Size
	}
	if aside > 0 {
		o.Reason += "; the quarantine takes " + text.Bytes(aside)
		o.Next += "; 'etcdboot quarantine purge' deletes what was set aside"
	}
	return o
}
