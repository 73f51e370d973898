package dropin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node"
)

const (
	tick = 200 * time.Millisecond
	// retryPause follows a call to the store that has failed, and storeTimeout bounds one.
	retryPause, storeTimeout = 2 * time.Second, 20 * time.Second
)

// Follower passes the store's control files on to an agent. It changes the member only as an operator would:
// through the configuration file, and by asking for a recovery.
type Follower struct {
	*node.Agent
	Document Document
	Every    time.Duration
}

// Run ends with ctx. No duty waits for another.
func (f Follower) Run(ctx context.Context) {
	restores := restorer{Options: f.Options}
	go f.repeat(ctx, "restore", restores.obey)
	go f.repeat(ctx, "created", markCreated)
	f.repeat(ctx, "spec", f.readSpec)
}

// errNotYet has a duty tried again at once, and is no warning.
var errNotYet = errors.New("not yet")

// notice is a warning that trying sooner would not end.
type notice string

func (n notice) Error() string { return string(n) }

// repeat does a duty once the volume is claimed, and shows its error in the member's status.
func (f Follower) repeat(ctx context.Context, topic string, duty func(context.Context, *member.Member, *backup.Repository) error) {
	for pause, said := time.Duration(0), ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		pause = tick
		for _, m := range f.Members() {
			store, err := m.Deps().OwnBackups()
			if err == nil {
				err = duty(ctx, m, store)
			}
			if errors.Is(err, errNotYet) || ctx.Err() != nil {
				continue
			}
			warning, news := "", ""
			if _, lasts := errors.AsType[notice](err); err == nil {
				pause = f.Every
			} else if warning = err.Error(); lasts {
				pause, news = f.Every, warning
			} else {
				// Each of a store's errors has an ID of its own, so only the first is logged.
				pause, news = min(f.Every, retryPause), "failing"
			}
			if news != said && news != "" {
				f.Log.Warn(warning)
			}
			said = news
			m.Relay(topic, warning)
		}
	}
}

func (f Follower) readSpec(ctx context.Context, _ *member.Member, store *backup.Repository) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	spec, err := store.Spec(ctx)
	if err == nil && (spec.MemberCount == 0 || spec.EtcdVersion == "") {
		err = errors.New("it lacks memberCount or etcdVersion")
	}
	if err == nil {
		kops := f.Document.Clusters[0].Kops
		kops.Version, kops.Size = spec.EtcdVersion, spec.MemberCount
		err = f.Document.Save(f.Root)
	}
	if err != nil {
		return fmt.Errorf("etcd's version and size stay as they are, because the cluster spec in %s cannot be used: %w; 'kops update cluster --yes' writes it", store.URL(), err)
	}
	return nil
}

func markCreated(ctx context.Context, m *member.Member, store *backup.Repository) error {
	if !decide.MarksCreated(m.View().Self) {
		return errNotYet
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := store.MarkCreated(ctx); err != nil {
		return fmt.Errorf("control/etcd-cluster-created may be missing, and etcd-manager would then start an empty cluster: %w; do not set manager.image back until this has ended", err)
	}
	return nil
}
