package claim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// IntentPath is the host path of the attaches that this instance has asked for.
const IntentPath = hostfs.StateDir + "/claim-intent.json"

// facts are what the choice of a member goes by, and the slots that they describe.
func (n *Node) facts(q request, id provider.Identity, inv inventory, old Held) (decide.ClaimFacts, []slot) {
	f := decide.ClaimFacts{Instance: id.InstanceID, Zone: id.Zone, Member: n.member, Lag: n.platform.Lag, Words: n.platform.Words}
	for _, c := range q.tagged() {
		f.Member = cmp.Or(f.Member, c.Volume.Member)
		if l, err := q.label(c, old.Volumes[c.Name].resource()); err == nil {
			f.Former = l.key
		}
	}
	if id.Role() == provider.RoleOther {
		f.Unfit = "this machine's role does not run etcd, so it claims no member"
	} else if id.Role() == provider.RoleUnknown && f.Member == "" {
		f.Unfit = "this machine's role is unknown, so it claims no member: " + id.Doubt().Error()
	}
	f.Member = cmp.Or(f.Member, id.Member(), id.Tags[n.platform.KopsIndex])
	if old.unread != nil {
		f.Unread = append(f.Unread, decide.UnreadFile{Path: HeldPath(n.platform.Name), Why: old.unread.Error()})
	}
	if intent, _, err := hostfs.ReadJSON[record.Intent](n.root.Path(IntentPath), record.IntentFormat); err != nil {
		f.Unread = append(f.Unread, decide.UnreadFile{Path: IntentPath, Why: err.Error()})
	} else if intent.Instance == id.InstanceID {
		f.Intent = intent
	}
	slots, ignored := q.slots(inv, id.Zone)
	// A random order keeps instances that boot together from all racing for the same member.
	rand.Shuffle(len(slots), func(i, j int) { slots[i], slots[j] = slots[j], slots[i] })
	for _, s := range slots {
		f.Slots = append(f.Slots, q.describe(s, inv))
	}
	f.Ignored = ignored
	return f, slots
}

// hold takes the steps that one listing allows, and returns the instance's parts once it holds a whole member.
func (n *Node) hold(ctx context.Context, cloud Cloud, q request, id provider.Identity, inv inventory, old Held) (slot, error) {
	f, slots := n.facts(q, id, inv, old)
	for gate, _ := cloud.(Gate); ; {
		f.Now = time.Now()
		step := decide.NextClaim(f)
		if step.Wait != "" {
			return nil, errors.New(step.Wait)
		} else if !step.Attach {
			return slots[step.Slot], nil
		}
		if step.Begins && gate != nil {
			if err := gate.MayClaim(ctx); err != nil {
				return nil, err
			}
		}
		if err := n.intend(step.Intent); err != nil {
			return nil, err
		}
		p := slots[step.Slot][step.Part]
		crashpoint.Pass("intend " + p.ID)
		position, took, err := attach(ctx, cloud, p, append(f.Positions(step), inv.taken...))
		crashpoint.Pass("attach " + p.ID)
		f.Intent = f.AfterAttach(step, took, position, time.Now())
		switch err = errors.Join(err, n.intend(f.Intent)); {
		case err == nil:
			n.log.Info("attaching", "member", p.Key, "resource", p.title(), "as", position)
			n.pace.Reset()
		case errors.Is(err, ErrLostRace):
			f.Slots[step.Slot].Lost = fmt.Sprintf("attach %s: %v", p.title(), err)
		default:
			return nil, fmt.Errorf("member %s: attach %s: %w", p.Key, p.title(), err)
		}
	}
}

func (n *Node) intend(intent record.Intent) error {
	if _, err := hostfs.WriteJSON(n.root.Path(IntentPath), intent, 0o644); err != nil {
		return fmt.Errorf("cannot note the attach on the root disk, so it was not asked for: %w", err)
	}
	return nil
}

// attach follows one request to its end, and says whether it took effect.
func attach(ctx context.Context, cloud Cloud, p Part, taken []string) (position string, took decide.Answer, err error) {
	op, err := cloud.Attach(ctx, p, taken)
	if refused(err) {
		return "", decide.No, err
	} else if err == nil && op.Wait != nil {
		if err = op.Wait(ctx); errors.Is(err, ErrAttachFailed) || errors.Is(err, ErrLostRace) {
			return "", decide.No, err
		}
	}
	if err != nil {
		return "", decide.Unknown, err
	}
	return op.Position, decide.Yes, nil
}
