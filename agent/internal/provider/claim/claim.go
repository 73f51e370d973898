// Package claim takes one member's volumes and network interface for an instance, in any cloud.
//
// It takes no lock but the cloud's own. A member's parts are attached in one
// order and an instance that loses the first leaves the rest alone, so two
// instances never hold half a member each.
package claim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// settleTime is how long reads may go on contradicting an attach that succeeded.
const settleTime = 90 * time.Second

// ErrLostRace is the cloud's refusal to attach what another instance holds.
var ErrLostRace = errors.New("another instance attached it first")

// choice is the member that an instance has begun to hold, or else those that it may try.
type choice struct {
	held *slot
	free []slot
	// obstacles say why the others are not free.
	obstacles []string
}

// choose is pure. It fails if what the instance holds already cannot be made a whole member.
func (q Request) choose(slots []slot, ignored []string) (c choice, err error) {
	var held []string
	for _, s := range slots {
		if s.heldBy(q.Instance) {
			c.held, held = &s, append(held, s.Key)
		}
	}
	switch {
	case len(held) > 1:
		return c, fmt.Errorf("%s holds parts of the members %s; expected one member's: detach the others with '%s'",
			q.Instance, strings.Join(held, " and "), q.Words.Detach)
	case c.held != nil && q.Member != "" && !c.held.named(q.Member):
		return c, fmt.Errorf("%s holds member %s, but --member or the tag %s says %q; correct that, or detach %s",
			q.Instance, c.held.Key, provider.MemberTag, q.Member, c.held.parts[0].ID)
	case c.held != nil:
		return c, q.obstacle(*c.held)
	}
	for _, s := range slots {
		if q.Member != "" && !s.named(q.Member) {
			continue
		}
		if err := q.obstacle(s); err != nil {
			c.obstacles = append(c.obstacles, err.Error())
		} else {
			c.free = append(c.free, s)
		}
	}
	if len(c.free)+len(c.obstacles) == 0 {
		c.obstacles = append(c.obstacles, fmt.Sprintf("nothing there is tagged for %s; compare '%s' with %s", cmp.Or(q.Member, "a member"), q.Words.List, q.Words.Selectors))
	}
	c.obstacles = append(c.obstacles, ignored...)
	return c, nil
}

// Attempts remembers the attach calls that succeeded, by resource ID.
type Attempts map[string]attempt

type attempt struct {
	position string
	at       time.Time
}

// Claim makes one try, and returns the parts that the instance holds once it holds a whole member.
func (a Attempts) Claim(ctx context.Context, cloud Volumes, q Request, inv Inventory, log *slog.Logger) ([]Part, error) {
	slots, ignored := q.slots(inv)
	// An attach that the cloud accepted overrules reads that do not show it yet.
	for _, s := range slots {
		for i, p := range s.parts {
			if last, ok := a[p.ID]; ok && p.Holder != q.Instance && time.Since(last.at) < settleTime {
				s.parts[i].Holder, s.parts[i].State, inv.taken = q.Instance, "attaching", append(inv.taken, last.position)
			}
		}
	}
	c, err := q.choose(slots, ignored)
	if err != nil {
		return nil, err
	} else if c.held != nil {
		return a.complete(ctx, cloud, q, *c.held, inv.taken, log)
	}
	if err := cloud.MayClaim(ctx); err != nil {
		return nil, err
	}
	// A random order keeps instances that boot together from all racing for the same member.
	for _, i := range rand.Perm(len(c.free)) {
		parts, err := a.complete(ctx, cloud, q, c.free[i], inv.taken, log)
		if !errors.Is(err, ErrLostRace) || c.free[i].heldBy(q.Instance) {
			return parts, err
		}
		c.obstacles = append(c.obstacles, err.Error())
	}
	slices.Sort(c.obstacles)
	return nil, fmt.Errorf("no member is free in %s: %s", q.Zone, strings.Join(c.obstacles, "; "))
}

// complete attaches what is missing of a slot, and returns its parts once the cloud shows all attached.
func (a Attempts) complete(ctx context.Context, cloud Volumes, q Request, s slot, taken []string, log *slog.Logger) ([]Part, error) {
	for i, p := range s.parts {
		if p.Holder != "" {
			continue
		}
		position, err := cloud.Attach(ctx, p, taken)
		if err != nil {
			return nil, fmt.Errorf("member %s: attach %s: %w", s.Key, p.ID, err)
		}
		log.Info("attaching", "member", s.Key, "resource", p.ID, "as", position)
		s.parts[i].Holder, s.parts[i].State, taken = q.Instance, "attaching", append(taken, position)
		a[p.ID] = attempt{position, time.Now()}
		crashpoint.Pass("attach " + p.ID)
	}
	for _, p := range s.parts {
		if p.State == Attached {
			continue
		}
		if last, ok := a[p.ID]; ok && time.Since(last.at) > settleTime {
			return nil, fmt.Errorf("member %s: %s is stuck %s; replace this instance with '%s'", s.Key, p.ID, p.State, fmt.Sprintf(q.Words.Terminate, q.Instance))
		}
		return nil, fmt.Errorf("member %s: %s is %s; waiting for %s to show it attached", s.Key, p.ID, p.State, q.Words.Cloud)
	}
	return s.parts, nil
}
