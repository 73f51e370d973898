// Package admin does what the commands do. It reads no flag, asks no question and prints nothing.
package admin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node"
)

// pollEvery is how often a command looks while it waits.
const pollEvery = 200 * time.Millisecond

// Observe looks at every cluster at once.
func Observe(ctx context.Context, members []*member.Member) []member.View {
	views := make([]member.View, len(members))
	var wg sync.WaitGroup
	for i, m := range members {
		wg.Go(func() { views[i] = m.Observe(ctx) })
	}
	wg.Wait()
	return views
}

// Await repeats try until it gives nil or a backoff.Permanent error. If ctx or the
// limit ends first, the error says what try last found. A limit of 0 is none.
func Await(ctx context.Context, limit time.Duration, try func(context.Context) error) error {
	ctx, cancel := withTimeout(ctx, limit)
	defer cancel()
	var last error
	_, err := backoff.Retry(ctx, func() (none struct{}, err error) {
		// A look that was cut short shows nothing true.
		if err = try(ctx); ctx.Err() == nil || last == nil {
			last = err
		}
		return none, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(pollEvery)), backoff.WithMaxElapsedTime(0))
	if err != nil && errors.Is(err, context.Cause(ctx)) {
		return fmt.Errorf("gave up waiting: %v", last)
	}
	return err
}

func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

// awaitNode waits until no member lacks anything, or one gives a backoff.Permanent error. A node with another role is done at once.
func awaitNode(ctx context.Context, o node.Options, timeout time.Duration, lacks func(member.View) error) error {
	return Await(ctx, timeout, func(ctx context.Context) error {
		opened, err := node.Open(ctx, o)
		if errors.Is(err, node.ErrOtherRole) {
			return nil
		} else if err != nil {
			return err // The configuration itself may still be on its way.
		}
		defer opened.Close()
		for _, v := range Observe(ctx, opened.Members) {
			if lack := lacks(v); lack != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", v.Cluster.Name, lack))
			}
		}
		return err
	})
}

func planLine(v member.View) string { return fmt.Sprintf("%s: %s", v.Plan.Action, v.Plan.Reason) }

// progress tells of each stage that a member reaches, once.
type progress struct {
	log  *slog.Logger
	told []string
}

func (p *progress) tell(ctx context.Context, v member.View) (stage string) {
	stage = decide.ProgressOf(v.Facts, v.Plan, v.Messages[v.Self.Name].Status.Failure)
	// A look that was cut short shows nothing true.
	if key := v.Cluster.Name + stage; ctx.Err() == nil && !slices.Contains(p.told, key) {
		p.told = append(p.told, key)
		p.log.Info(stage)
	}
	return stage
}

// AwaitVoting returns once this node votes in each of its clusters.
func AwaitVoting(ctx context.Context, o node.Options, timeout time.Duration) error {
	ctx, cancel := withTimeout(ctx, timeout)
	defer cancel()
	var steps progress
	return awaitNode(ctx, o, 0, func(v member.View) error {
		if v.Voting() {
			return nil
		}
		steps.log = o.Log.With("cluster", v.Cluster.Name)
		steps.tell(ctx, v)
		return errors.New(planLine(v))
	})
}

// ErrNotNew means that etcd had run on this node when it booted.
var ErrNotNew = errors.New("not new")

// CheckNew gives nil or ErrNotNew once the disks can be seen, and any other error if they cannot.
func CheckNew(ctx context.Context, o node.Options, timeout time.Duration) error {
	return awaitNode(ctx, o, timeout, func(v member.View) error {
		switch answer, err := v.IsNew(); {
		case answer == decide.No:
			return backoff.Permanent(fmt.Errorf("%w: etcd of cluster %s has run on this node", ErrNotNew, v.Cluster.Name))
		case answer == decide.Yes || err != nil:
			return backoff.Permanent(err)
		case v.Self.Disk == decide.Blank:
			return fmt.Errorf("%s is not mounted; start the agent with 'systemctl start etcdboot'", v.Cluster.Volume.MountPoint)
		}
		return errors.New(planLine(v))
	})
}
