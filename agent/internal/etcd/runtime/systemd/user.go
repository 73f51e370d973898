package systemd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	sdbus "github.com/coreos/go-systemd/v22/dbus"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/units"
)

// Lines of the drop-in, from which a later agent learns why etcd runs as root.
const (
	asRoot     = "User=root"
	unmakeable = "# The user etcd could not be made."
)

// runAs finds the account that etcd's unit runs as.
type runAs struct {
	mu sync.Mutex
	// whyRoot is that of the last account chosen.
	whyRoot string
}

// choose changes nothing. A user that is missing counts as made, unless that has been tried in vain.
func (u *runAs) choose(root hostfs.Root, c config.Cluster, spec etcd.Spec) (account, error) {
	dropIn, _ := os.ReadFile(root.Path(dropInPath(c.Name)))
	return u.judge(root, c, spec, bytes.Contains(dropIn, []byte(unmakeable)))
}

// provide is choose for a start: it makes the user, if that is missing.
func (u *runAs) provide(ctx context.Context, root hostfs.Root, c config.Cluster, spec etcd.Spec) (account, error) {
	user, err := u.judge(root, c, spec, false)
	if err != nil || !user.onPaper {
		return user, err
	}
	failure := makeUser(ctx, root, c.Name)
	if err := ctx.Err(); err != nil {
		return account{}, errors.Join(err, failure)
	}
	return u.judge(root, c, spec, true)
}

func (u *runAs) judge(root hostfs.Root, c config.Cluster, spec etcd.Spec, tried bool) (account, error) {
	user, err := lookUpAccount(root)
	if err != nil {
		return account{}, err
	}
	facts := decide.EtcdUser{Unmakeable: user.onPaper && tried, RanAsRoot: ranAsRoot(root, c)}
	var lockout error
	if facts.RanAsRoot {
		lockout = access{root, c, user}.check(spec)
		facts.LockedOut = lockout != nil
	}
	switch {
	case !facts.StaysRoot():
	case facts.Unmakeable:
		user = account{unmakeable: true, whyRoot: fmt.Sprintf(
			"etcd runs as root, because the user %s could not be made; see 'journalctl --unit %s', and run 'useradd --system %[1]s'", userName, userUnit(c.Name))}
	default:
		user = account{whyRoot: "etcd goes on running as root, until this is mended: " + strings.ReplaceAll(lockout.Error(), "\n", "; ")}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.whyRoot = user.whyRoot
	return user, nil
}

// warning says why etcd runs as root, or is "".
func (u *runAs) warning() string {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.whyRoot
}

// ranAsRoot asks the volume too, which remembers when the root disk is new.
func ranAsRoot(root hostfs.Root, c config.Cluster) bool {
	if dropIn, _ := os.ReadFile(root.Path(dropInPath(c.Name))); bytes.Contains(dropIn, []byte("\n"+asRoot+"\n")) {
		return true
	}
	database, err := os.Stat(root.Path(c.DataDir, "member", "snap", "db"))
	return err == nil && access{}.owns(database)
}

func userUnit(cluster string) string { return "etcdboot-user-" + cluster + ".service" }

// makeUser has the host's systemd run the host's tools, which an agent in a container lacks.
func makeUser(ctx context.Context, root hostfs.Root, cluster string) error {
	m := &manager{root: root, unit: userUnit(cluster)}
	defer m.close()
	err := m.call(ctx, "start", func(ctx context.Context, conn *sdbus.Conn) error {
		// A unit that failed would linger, and keep the next try from having its name.
		_, err := conn.StartTransientUnitContext(ctx, m.unit, "replace", []sdbus.Property{
			sdbus.PropDescription("Make the user " + userName), sdbus.PropType("oneshot"),
			sdbus.PropExecStart([]string{"/bin/sh", "-c", units.MakeUser + " || true"}, false),
		}, nil)
		return err
	})
	// One that an earlier agent started is as good.
	_, waitErr := m.await(ctx, func(s unitStatus) bool { return !s.running() && s.job == "" })
	return errors.Join(err, waitErr)
}
