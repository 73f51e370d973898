package staticpod

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const (
	// stopGrace is the pod's time between SIGTERM and SIGKILL.
	stopGrace = 10 * time.Second
	// kubeletTimeout covers the kubelet's rescan of 20 s and stopGrace. After it, the kubelet is taken to be down.
	kubeletTimeout = 35 * time.Second
	stopTimeout    = 90 * time.Second
	// settleTime is for a kubelet that was about to start etcd when the manifest went.
	settleTime   = 2 * time.Second
	pollInterval = 100 * time.Millisecond
)

// Stop removes the manifest, and waits until no etcd holds the database or the peer port, and the pod is gone.
func (r *podRuntime) Stop(ctx context.Context) error {
	// Removing ours would only hand the member over to the duplicate.
	if err := r.duplicateError(); err != nil {
		return fmt.Errorf("cannot keep etcd stopped: %w", err)
	}
	var peerURLs string
	var settle time.Duration
	if _, err := os.Lstat(r.manifestPath()); !errors.Is(err, fs.ErrNotExist) {
		pod, _ := readPod(r.root.Path(r.cluster.Etcd.Manifest)) // a damaged manifest still leaves the lock to go by
		peerURLs, settle = flagValue(pod, "listen-peer-urls"), settleTime
		if err := hostfs.Remove(r.manifestPath()); err != nil {
			return err
		}
		crashpoint.Pass("removing " + r.cluster.Etcd.Manifest)
	}
	host := findContainerRuntime(r.root)
	if host != nil {
		defer host.close()
	}

	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	for began := time.Now(); ; {
		sign, err := r.signOfLife(ctx, host, peerURLs, time.Since(began) > kubeletTimeout)
		if err != nil {
			return err
		} else if sign == "" && time.Since(began) >= settle {
			return r.revoke("")
		}
		select {
		case <-ctx.Done():
			if sign == "" {
				sign = "the kubelet may be about to start it"
			}
			return fmt.Errorf("%s is removed, but etcd has not stopped: %s (%w); see 'systemctl status kubelet' and 'crictl ps --name etcd'", r.cluster.Etcd.Manifest, sign, ctx.Err())
		case <-time.After(pollInterval):
		}
	}
}

// signOfLife says why etcd may still be running, or returns "". With force it stops the pod in the kubelet's place.
func (r *podRuntime) signOfLife(ctx context.Context, host *containerRuntime, peerURLs string, force bool) (string, error) {
	if host != nil {
		// A container runtime that does not answer starts nothing, and what it started earlier shows below.
		if ids, _ := host.sandboxes(ctx, podName(r.cluster)); len(ids) > 0 {
			if force {
				r.log.Warn("stopping etcd's pod, because the kubelet has not", "sandbox", ids[0])
				return "its pod is being stopped", host.stopSandbox(ctx, ids[0])
			}
			return "its pod is still there", nil
		}
	}
	if locked, err := r.databaseLocked(); err != nil || locked {
		return "its database is locked", err
	}
	// etcd listens before it opens its database.
	for peerURL := range strings.SplitSeq(peerURLs, ",") {
		if u, err := url.Parse(peerURL); err == nil && u.Port() != "" {
			if conn, err := net.DialTimeout("tcp", u.Host, time.Second); err == nil {
				_ = conn.Close()
				return u.Host + " is still listening", nil
			}
		}
	}
	return "", nil
}

func (r *podRuntime) database() string { return r.root.Path(r.cluster.DataDir, "member", "snap", "db") }

// databaseLocked reports whether an etcd, in whichever container, has the member's database open.
func (r *podRuntime) databaseLocked() (bool, error) {
	locked, err := hostfs.IsLocked(r.database())
	if err != nil {
		return false, fmt.Errorf("cannot tell whether etcd is running: %w", err)
	}
	return locked, nil
}
