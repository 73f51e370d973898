// Package locksmith does the job of Flatcar's locksmithd, which cannot be made to ask anybody:
// it reboots into an update that update_engine has installed, once etcd can spare the node.
package locksmith

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

const (
	pace = 30 * time.Second
	// patience is how long one wait for the lock lasts. Then its reason is logged, and the update is looked at again.
	patience = 10 * time.Minute
	// clientTimeout allows for update_engine_client's own four tries, 10 s apart.
	clientTimeout = time.Minute
)

// Policy reads locksmithd's variables, which its unit takes from update.conf.
func Policy() (decide.RebootPolicy, error) {
	window := func(part string) string {
		return cmp.Or(os.Getenv("LOCKSMITHD_REBOOT_WINDOW_"+part), os.Getenv("REBOOT_WINDOW_"+part))
	}
	p, err := decide.ParseRebootPolicy(os.Getenv("REBOOT_STRATEGY"), window("START"), window("LENGTH"))
	if err != nil {
		return p, fmt.Errorf("in /etc/flatcar/update.conf, %w", err)
	}
	return p, nil
}

// Run returns once the reboot has begun, or ctx ends. mayGo blocks until the node may go down, and withdraws when its context ends.
func Run(ctx context.Context, policy decide.RebootPolicy, mayGo func(context.Context) error, log *slog.Logger) error {
	if policy.Off {
		log.Info("REBOOT_STRATEGY is off, so updates do not reboot this machine")
		return nil
	}
	said := ""
	say := func(text string) {
		if text != said && ctx.Err() == nil {
			log.Info(text)
		}
		said = text
	}
	for ticks := time.Tick(pace); ; {
		switch state, err := engineState(ctx); {
		case err != nil:
			say(err.Error())
		case state != "UPDATE_STATUS_UPDATED_NEED_REBOOT":
			say("no update needs a reboot")
		case policy.Allows(time.Now(), patience) == 0:
			say("an update needs a reboot; waiting for the window in /etc/flatcar/update.conf")
		default:
			say("an update needs a reboot; waiting until etcd can spare this node")
			limited, cancel := context.WithTimeout(ctx, policy.Allows(time.Now(), patience))
			err := mayGo(limited)
			if cancel(); err == nil {
				log.Info("rebooting")
				return reboot()
			}
			say("not rebooting yet: " + err.Error())
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
	}
}

var currentOperation = regexp.MustCompile(`(?m)^CURRENT_OP=(UPDATE_STATUS_\w+)$`)

// engineState goes by what the client prints, since it exits 0 even when update_engine did not answer.
func engineState(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, clientTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, "update_engine_client", "-status").Output()
	if match := currentOperation.FindSubmatch(out); err == nil && match != nil {
		return string(match[1]), nil
	}
	return "", fmt.Errorf("cannot tell whether an update needs a reboot; try 'update_engine_client -status': %w", cmp.Or(err, fmt.Errorf("it printed %q", out)))
}

// reboot keeps the lock even if it fails: the shutdown itself may have ended systemctl.
func reboot() error {
	if out, err := exec.Command("systemctl", "reboot").CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl reboot: %w: %q; this node holds the lock until it reboots, or you run 'etcdboot maintenance end'", err, out)
	}
	return nil
}
