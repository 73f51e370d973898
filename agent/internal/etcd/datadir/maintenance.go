package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// A request for maintenance is files, each of which lasts as long as what it says:
// one while a command holds its lock, two until the next boot, and one on the volume.
func (d Dir) askingPath() string   { return d.root.Path(hostfs.RunDir, d.cluster+".asking") }
func (d Dir) begunPath() string    { return d.root.Path(hostfs.RunDir, d.cluster+".maintenance") }
func (d Dir) updatingPath() string { return d.root.Path(hostfs.RunDir, d.cluster+".updating") }
func (d Dir) stoppedPath() string  { return d.root.Path(d.state, "stopped") }

// Maintenance reads the operator's request.
func (d Dir) Maintenance() (r decide.MaintenanceRequest, err error) {
	// In the order in which a command hands over from one to the next, so that none is missed.
	asking, err := hostfs.IsLocked(d.askingPath())
	if asking {
		var token []byte
		token, err = hostfs.ReadAtMost(d.askingPath(), 64)
		r.Asking = record.Token(token)
	}
	var begunErr, updatingErr, stoppedErr error
	r.Begun, begunErr = madeAt(d.begunPath())
	r.Updating, updatingErr = madeAt(d.updatingPath())
	r.Stopped, stoppedErr = madeAt(d.stoppedPath())
	if err = errors.Join(err, begunErr, updatingErr, stoppedErr); err != nil {
		return r, fmt.Errorf("it is unknown whether this node is in maintenance: %w", err)
	}
	return r, nil
}

func madeAt(file string) (time.Time, error) {
	info, err := os.Stat(file)
	if errors.Is(err, fs.ErrNotExist) {
		return time.Time{}, nil
	} else if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}

// AskForMaintenance makes the request until withdraw is called, or this process ends.
func (d Dir) AskForMaintenance(ctx context.Context, token record.Token) (withdraw func() error, err error) {
	// The agent holds the lock for a moment whenever it looks.
	withdraw, err = backoff.Retry(ctx, func() (func() error, error) { return hostfs.TryLock(d.askingPath(), decide.ErrAsked) },
		backoff.WithBackOff(backoff.NewConstantBackOff(10*time.Millisecond)), backoff.WithMaxTries(50))
	if err != nil {
		return nil, err
	}
	// Written in place, since the lock is the file's.
	if err := os.WriteFile(d.askingPath(), []byte(token), 0o644); err != nil {
		return nil, errors.Join(err, withdraw())
	}
	return withdraw, nil
}

// BeginMaintenance keeps the request until the next boot.
func (d Dir) BeginMaintenance(who decide.Asker) error {
	file := d.begunPath()
	if who == decide.Updater {
		file = d.updatingPath()
	}
	_, err := hostfs.WriteFile(file, nil, 0o644)
	return err
}

// StopForMaintenance has etcd stopped until EndMaintenance.
func (d Dir) StopForMaintenance() error {
	if err := d.makeState(); err != nil {
		return err
	}
	_, err := hostfs.WriteFile(d.stoppedPath(), nil, 0o644)
	return err
}

// EndMaintenance takes the request back, but for the part that stays.
func (d Dir) EndMaintenance(stays decide.MaintenanceRequest) (err error) {
	if stays.Stopped.IsZero() {
		err = hostfs.Remove(d.stoppedPath())
	}
	if stays.Begun.IsZero() && err == nil {
		err = hostfs.Remove(d.begunPath())
	}
	if stays.Updating.IsZero() && err == nil {
		err = hostfs.Remove(d.updatingPath())
	}
	return err
}
