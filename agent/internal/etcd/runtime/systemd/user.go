package systemd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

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

// chooseUser changes nothing. A user that is missing counts as made, unless that has been tried in vain.
func (r *unitRuntime) chooseUser(spec etcd.Spec) (account, error) {
	dropIn, _ := os.ReadFile(r.Root.Path(dropInPath(r.cluster.Name)))
	return r.judgeUser(spec, bytes.Contains(dropIn, []byte(unmakeable)))
}

// provideUser is chooseUser for a start: it makes the user, if that is missing.
func (r *unitRuntime) provideUser(ctx context.Context, spec etcd.Spec) (account, error) {
	user, err := r.judgeUser(spec, false)
	if err != nil || !user.onPaper {
		return user, err
	}
	failure := makeUser(ctx, r.Root, r.cluster.Name)
	if err := ctx.Err(); err != nil {
		return account{}, errors.Join(err, failure)
	}
	return r.judgeUser(spec, true)
}

func (r *unitRuntime) judgeUser(spec etcd.Spec, tried bool) (account, error) {
	user, err := lookUpAccount(r.Root)
	if err != nil {
		return account{}, err
	}
	facts := decide.EtcdUser{Unmakeable: user.onPaper && tried, RanAsRoot: ranAsRoot(r.Root, r.cluster)}
	var lockout error
	if facts.RanAsRoot {
		lockout = access{r.Root, r.cluster, user}.check(spec)
		facts.LockedOut = lockout != nil
	}
	switch {
	case !facts.StaysRoot():
	case facts.Unmakeable:
		user = account{unmakeable: true, whyRoot: fmt.Sprintf(
			"etcd runs as root, because the user %s could not be made; see 'journalctl --unit %s', and run 'useradd --system %[1]s'", userName, userUnit(r.cluster.Name))}
	default:
		user = account{whyRoot: "etcd goes on running as root, until this is mended: " + strings.ReplaceAll(lockout.Error(), "\n", "; ")}
	}
	r.whyRoot.Store(&user.whyRoot)
	return user, nil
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
	_, waitErr := m.await(ctx, unitStatus.stopped)
	return errors.Join(err, waitErr)
}
