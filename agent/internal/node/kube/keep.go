// Package kube puts a Node's control-plane labels, taints and annotations back when it loses them.
//
// A kubelet that registers its Node anew may not set them itself, and kubeadm sets them only once.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// RecordFile is the host path at which the Node's marks are remembered.
const RecordFile = hostfs.StateDir + "/kubernetes-node.json"

const (
	recordFormat = 1
	firstRetry   = 500 * time.Millisecond
	lastRetry    = 15 * time.Second
)

// record is what the Node carried when it was last seen as a control plane.
type record struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	UID    string `json:"uid"`
	marks
}

// Keep watches the Node until ctx ends. The configured marks and the control-plane label
// are always put back. What else kubeadm or Cluster API had set is put back only when the
// Node was registered anew or lost that label, so an operator can still remove a taint.
// k.NodeName overrides nodeName. Without a kubeconfig Keep returns at once.
func Keep(ctx context.Context, root hostfs.Root, k config.Kubernetes, nodeName string, log *slog.Logger) {
	if k.Kubeconfig == "" {
		return
	}
	name := cmp.Or(k.NodeName, nodeName)
	log = log.With("node", name)
	keeper := keeper{root: root, name: name, configured: configuredMarks(k), log: log}
	var reported string
	delays := &backoff.ExponentialBackOff{InitialInterval: firstRetry, Multiplier: 2, MaxInterval: lastRetry}
	_, _ = backoff.Retry(ctx, func() (struct{}, error) {
		started := time.Now()
		err := keeper.follow(ctx, k.Kubeconfig)
		if time.Since(started) > lastRetry {
			delays.Reset()
			reported = ""
		}
		if err != nil && ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			log.Warn("cannot check the Node's control-plane marks; will keep trying", "error", err)
		}
		return struct{}{}, errors.New("the watch has ended")
	}, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(0))
}

type keeper struct {
	root       hostfs.Root
	name       string
	configured marks
	log        *slog.Logger
}

func (k keeper) follow(ctx context.Context, kubeconfig string) error {
	credentials, err := loadKubeconfig(k.root, kubeconfig)
	if err != nil {
		return err
	}
	api := newClient(credentials, k.name)
	defer api.http.CloseIdleConnections()
	return api.watch(ctx, func(n node) error { return k.mend(ctx, api, n) })
}

func (k keeper) mend(ctx context.Context, api *client, n node) error {
	last, err := k.recall()
	if err != nil {
		return err
	}
	var missing []string
	if _, hasRole := n.Metadata.Labels[roleLabel]; !hasRole || n.Metadata.UID != last.UID {
		missing = last.applyTo(&n, false)
	}
	if missing = append(missing, k.configured.applyTo(&n, true)...); len(missing) == 0 {
		return k.remember(n)
	}
	if err := api.patch(ctx, n); errors.Is(err, errStale) {
		return nil
	} else if err != nil {
		return err
	}
	k.log.Info("put back the Node's control-plane marks", "marks", strings.Join(missing, ", "))
	// Something that removes them again at once must not make this a busy loop.
	select {
	case <-ctx.Done():
	case <-time.After(firstRetry):
	}
	return nil
}

func (k keeper) recall() (record, error) {
	r, _, err := hostfs.ReadJSON[record](k.root.Path(RecordFile), recordFormat)
	if err != nil {
		return record{}, fmt.Errorf("%w; if it is damaged, remove it to start afresh", err)
	}
	if r.Name != k.name {
		return record{}, nil
	}
	return r, nil
}

func (k keeper) remember(n node) error {
	_, err := hostfs.WriteJSON(k.root.Path(RecordFile), record{recordFormat, k.name, n.Metadata.UID, controlPlaneMarks(n)}, 0o644)
	return err
}
