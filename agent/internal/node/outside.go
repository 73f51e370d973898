package node

import (
	"context"
	"errors"

	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/provider/aws"
)

// OpenAnyRole is Open that also lets a machine of another role look at the clusters from
// outside. It fails with ErrOtherRole only if such a machine has no configuration.
func OpenAnyRole(ctx context.Context, o Options) (opened Opened, otherRole bool, err error) {
	opened, err = Open(ctx, o)
	if otherRole = errors.Is(err, ErrOtherRole); !otherRole || opened.Settings.Config == nil {
		return opened, otherRole, err
	}
	setups, err := o.setups(opened.Settings, aws.Prepared{Config: opened.Settings.Config})
	for _, setup := range setups {
		opened.Members = append(opened.Members, member.New(o.Root, setup, o.Log))
	}
	return opened, true, err
}
