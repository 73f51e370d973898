package install

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"

	"github.com/etcdboot/etcdboot/units"
)

// MakeUser gives the running system the user etcd, unless it has one.
func MakeUser(ctx context.Context) error {
	if output, err := exec.CommandContext(ctx, "/bin/sh", "-c", units.MakeUser).CombinedOutput(); err != nil {
		return fmt.Errorf("make the user etcd: %w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}
