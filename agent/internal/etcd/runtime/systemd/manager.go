package systemd

import (
	"context"
	"fmt"
	"sync"
	"time"

	sdbus "github.com/coreos/go-systemd/v22/dbus"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/systemd"
)

const (
	// jobTimeout is well above the unit's TimeoutStopSec.
	jobTimeout   = 90 * time.Second
	pollInterval = 50 * time.Millisecond
)

// manager talks to the host's systemd about one unit. It connects on first use, and again after a lost connection.
type manager struct {
	root    hostfs.Root
	unit    string
	changed chan struct{}

	mu         sync.Mutex
	conn       *sdbus.Conn
	disconnect func()
}

func (m *manager) connect() (*sdbus.Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.conn != nil && m.conn.Connected() {
		return m.conn, nil
	}
	m.drop()
	conn, err := systemd.Connect(m.root)
	if err != nil {
		return nil, fmt.Errorf("%w, or set etcd.runtime: process", err)
	}
	done := make(chan struct{})
	updates := make(chan *sdbus.PropertiesUpdate, 64)
	// When updates is full the library reports that on the error channel, and drops the report if that is full too.
	conn.SetPropertiesSubscriber(updates, make(chan error, 1))
	go m.forward(updates, done)
	m.conn, m.disconnect = conn, func() { conn.Close(); close(done) }
	return conn, nil
}

func (m *manager) forward(updates <-chan *sdbus.PropertiesUpdate, done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case update := <-updates:
			if update.UnitName == m.unit {
				select {
				case m.changed <- struct{}{}:
				default:
				}
			}
		}
	}
}

func (m *manager) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.drop()
}

func (m *manager) drop() {
	if m.conn != nil {
		m.disconnect()
		m.conn = nil
	}
}

// call runs f with a connection and a deadline.
func (m *manager) call(ctx context.Context, what string, f func(context.Context, *sdbus.Conn) error) error {
	conn, err := m.connect()
	if err != nil {
		return err
	}
	callCtx, cancel := context.WithTimeout(ctx, systemd.CallTimeout)
	defer cancel()
	if err := f(callCtx, conn); err != nil {
		if ctx.Err() == nil && callCtx.Err() != nil {
			m.close()
		}
		return fmt.Errorf("%s %s: %w; see 'systemctl status %[2]s'", what, m.unit, err)
	}
	return nil
}

// unitStatus is what systemd says of the unit.
type unitStatus struct {
	active, sub string
	// job is the type of the job that is queued or running, or "".
	job string
}

// running is true also between an exit and systemd's restart.
func (s unitStatus) running() bool { return s.active != "inactive" && s.active != "failed" }

func (s unitStatus) stopped() bool { return !s.running() && s.job == "" }

// wanted reports whether the unit runs or is about to, and is not being stopped.
func (s unitStatus) wanted() bool { return s.job != "stop" && (s.running() || s.job != "") }

// status asks for the unit among those in memory. Asking for it by name would load and unload it,
// and the signals from that would wake the agent's loop to ask again.
func (m *manager) status(ctx context.Context) (unitStatus, error) {
	s := unitStatus{active: "inactive"}
	err := m.call(ctx, "query", func(ctx context.Context, conn *sdbus.Conn) error {
		list, err := conn.ListUnitsByPatternsContext(ctx, nil, []string{m.unit})
		if len(list) > 0 {
			s = unitStatus{list[0].ActiveState, list[0].SubState, list[0].JobType}
		}
		return err
	})
	return s, err
}

// restarts returns how often systemd has restarted the unit since it was last started.
func (m *manager) restarts(ctx context.Context) (count uint32, err error) {
	err = m.call(ctx, "query", func(ctx context.Context, conn *sdbus.Conn) error {
		property, err := conn.GetServicePropertyContext(ctx, m.unit, "NRestarts")
		if err != nil {
			return err
		}
		return property.Value.Store(&count)
	})
	return count, err
}

// restart reads the unit's files again and queues a restart, which also starts a stopped unit.
func (m *manager) restart(ctx context.Context) error {
	return m.call(ctx, "start", func(ctx context.Context, conn *sdbus.Conn) error {
		if err := conn.ReloadContext(ctx); err != nil {
			return err
		}
		_, err := conn.RestartUnitContext(ctx, m.unit, "replace", nil)
		return err
	})
}

// stop queues a stop.
func (m *manager) stop(ctx context.Context) error {
	return m.call(ctx, "stop", func(ctx context.Context, conn *sdbus.Conn) error {
		_, err := conn.StopUnitContext(ctx, m.unit, "replace", nil)
		return systemd.IgnoreNoSuchUnit(err)
	})
}

// await polls until done accepts the unit's status. Signals would be lost if systemd re-executed itself meanwhile.
func (m *manager) await(ctx context.Context, done func(unitStatus) bool) (unitStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, jobTimeout)
	defer cancel()
	for {
		s, err := m.status(ctx)
		if err != nil || done(s) {
			return s, err
		}
		select {
		case <-ctx.Done():
			return s, fmt.Errorf("%s is still %s (%s): %w; see 'systemctl list-jobs'", m.unit, s.active, s.sub, ctx.Err())
		case <-time.After(pollInterval):
		}
	}
}
