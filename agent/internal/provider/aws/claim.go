package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// Claiming takes no lock but EC2's own. A slot's parts are attached in one
// order and an instance that loses the first leaves the rest alone, so two
// instances never hold half a member each. Every try for a first part asks for
// the same device name, so EC2 itself keeps an instance from holding two members.

// settleTime is how long reads may go on contradicting an attach that succeeded.
const settleTime = 90 * time.Second

var errLostRace = errors.New("another instance attached it first")

// claim returns the parts that this instance holds, once it holds a whole member.
func (n *Node) claim(ctx context.Context, api *ec2.Client, cfg *config.Config, id provider.Identity, inv inventory) ([]part, error) {
	slots, ignored := findSlots(cfg, inv, id.Zone)
	wanted := cmp.Or(n.member, id.Member())
	n.assumeAttaching(slots, inv, id.InstanceID)

	held := slices.DeleteFunc(slices.Clone(slots), func(s slot) bool { return !s.heldBy(id.InstanceID) })
	if len(held) > 1 {
		var keys []string
		for _, s := range held {
			keys = append(keys, s.key)
		}
		return nil, fmt.Errorf("%s holds parts of the members %s; expected one member's: detach the others with 'aws ec2 detach-volume'",
			id.InstanceID, strings.Join(keys, " and "))
	}
	if len(held) == 1 {
		if wanted != "" && !held[0].named(wanted) {
			return nil, fmt.Errorf("%s holds member %s, but --member or the tag %s says %q; correct that, or detach %s",
				id.InstanceID, held[0].key, tagMember, wanted, held[0].parts[0].id)
		}
		return n.complete(ctx, api, held[0], id, inv)
	}

	if wanted != "" {
		slots = slices.DeleteFunc(slots, func(s slot) bool { return !s.named(wanted) })
	}
	if err := n.mayClaim(ctx, id); err != nil {
		return nil, err
	}
	var reasons []string
	// A random order keeps instances that boot together from all racing for the same member.
	for _, i := range rand.Perm(len(slots)) {
		err := slots[i].obstacle(id.InstanceID)
		if err == nil {
			var parts []part
			if parts, err = n.complete(ctx, api, slots[i], id, inv); !errors.Is(err, errLostRace) || slots[i].heldBy(id.InstanceID) {
				return parts, err
			}
		}
		reasons = append(reasons, err.Error())
	}
	for _, err := range ignored {
		reasons = append(reasons, err.Error())
	}
	if len(slots) == 0 {
		reasons = append(reasons, fmt.Sprintf("nothing there is tagged for %s; compare 'aws ec2 describe-volumes' with volume.tags and aws.interfaceTags",
			cmp.Or(wanted, "a member")))
	}
	slices.Sort(reasons)
	return nil, fmt.Errorf("no member is free in %s: %s", id.Zone, strings.Join(reasons, "; "))
}

// assumeAttaching overrules reads that do not yet show an attach that EC2 accepted.
func (n *Node) assumeAttaching(slots []slot, inv inventory, instance string) {
	for _, s := range slots {
		for i, p := range s.parts {
			if a, ok := n.accepted[p.id]; ok && p.holder != instance && time.Since(a.at) < settleTime {
				s.parts[i].holder, s.parts[i].state, inv.taken[a.position] = instance, "attaching", true
			}
		}
	}
}

// mayClaim keeps an instance that will not serve from taking a member.
func (n *Node) mayClaim(ctx context.Context, id provider.Identity) error {
	state, err := n.session.targetState(ctx)
	switch {
	case err != nil:
		return err
	case state == "" && id.Tags[tagGroup] != "":
		return fmt.Errorf("group %q has not yet said whether this instance is for its warm pool; waiting for autoscaling/target-lifecycle-state", id.Tags[tagGroup])
	case isWarmed(state) || state == "Terminated":
		return fmt.Errorf("this instance is headed for %s, so it claims no member until it is InService", state)
	}
	return nil
}

// complete attaches what is missing of a slot, and returns its parts once EC2 shows all attached.
func (n *Node) complete(ctx context.Context, api *ec2.Client, s slot, id provider.Identity, inv inventory) ([]part, error) {
	if err := s.obstacle(id.InstanceID); err != nil {
		return nil, err
	}
	for i, p := range s.parts {
		if p.holder != "" {
			continue
		}
		position, err := attach(ctx, api, p, id.InstanceID, inv.taken)
		if err != nil {
			return nil, fmt.Errorf("member %s: attach %s: %w", s.key, p.id, err)
		}
		n.log.Info("attaching", "member", s.key, "resource", p.id, "as", position)
		s.parts[i].holder, s.parts[i].state, inv.taken[position] = id.InstanceID, "attaching", true
		n.accepted[p.id] = acceptance{position, time.Now()}
		n.pace.reset()
		crashpoint.Pass("attach " + p.id)
	}
	for _, p := range s.parts {
		if p.state == stateAttached {
			continue
		}
		if a, ok := n.accepted[p.id]; ok && time.Since(a.at) > settleTime {
			return nil, fmt.Errorf("member %s: %s is stuck %s; replace this instance with 'aws ec2 terminate-instances --instance-ids %s'", s.key, p.id, p.state, id.InstanceID)
		}
		return nil, fmt.Errorf("member %s: %s is %s; waiting for EC2 to show it attached", s.key, p.id, p.state)
	}
	return s.parts, nil
}

// attach asks for the first free device name or interface index, and returns it.
func attach(ctx context.Context, api *ec2.Client, p part, instance string, taken map[string]bool) (position string, err error) {
	action := "ec2:AttachVolume"
	if p.cluster == "" {
		index := int32(1)
		for taken[strconv.Itoa(int(index))] {
			index++
		}
		action, position = "ec2:AttachNetworkInterface", strconv.Itoa(int(index))
		_, err = api.AttachNetworkInterface(ctx, &ec2.AttachNetworkInterfaceInput{NetworkInterfaceId: &p.id, InstanceId: &instance, DeviceIndex: sdk.Int32(index)})
	} else {
		// Late letters, which images and launch templates seldom use.
		const letters = "uvwxyzpqrst"
		free := strings.IndexFunc(letters, func(letter rune) bool { return !taken["/dev/xvd"+string(letter)] })
		if free < 0 {
			return "", errors.New("every device name from /dev/xvdp to /dev/xvdz is taken; detach a volume")
		}
		position = "/dev/xvd" + letters[free:free+1]
		_, err = api.AttachVolume(ctx, &ec2.AttachVolumeInput{VolumeId: &p.id, InstanceId: &instance, Device: &position})
	}
	if err == nil {
		return position, nil
	}
	switch code, _ := apiError(err); code {
	case "VolumeInUse", "IncorrectState", "InvalidNetworkInterface.InUse":
		return "", fmt.Errorf("%w (%s)", errLostRace, code)
	}
	return "", failed(action, err)
}
