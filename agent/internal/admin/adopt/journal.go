package adopt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	journalFile   = hostfs.StateDir + "/adopt.json"
	journalFormat = 1
)

// phase is the step that a run is in. Every step may be repeated.
type phase string

const (
	stoppingOld phase = "stopping-old"
	configuring phase = "configuring"
	adopted     phase = "adopted"
	stoppingNew phase = "stopping-new"
	restoring   phase = "restoring"
)

// journal is written before anything changes, and holds all that a rerun or a revert needs.
type journal struct {
	Format  int     `json:"format"`
	Phase   phase   `json:"phase"`
	From    Tool    `json:"from"`
	Manager string  `json:"manager"`
	Places  []place `json:"places"`
	// External leaves the old tool in charge of etcd: nothing is stopped.
	External  bool     `json:"external,omitempty"`
	Manifests []string `json:"manifests,omitempty"`
	Units     []string `json:"units,omitempty"`
	// PeerPairs are the old tool's peer certificates, by cluster.
	PeerPairs map[string]peerPair `json:"peerPairs,omitempty"`
	// StoreKeys is true if the agent gets credentials, of the backup store or the cloud, from the manifests.
	StoreKeys bool `json:"storeKeys,omitempty"`
	// Locked is true while a cluster's lock may be held in the name of this node's member.
	Locked bool `json:"locked,omitempty"`
	// ConfigFile is --config as it was typed.
	ConfigFile    string `json:"configFile,omitempty"`
	Configuration string `json:"configuration"`
}

// peerPair is the files with which the old tool's etcd talks to its peers.
type peerPair struct {
	Cert string `json:"cert"`
	Key  string `json:"key"`
}

// readJournal returns nil if this node was never adopted.
func readJournal(root hostfs.Root) (*journal, error) {
	j, found, err := hostfs.ReadJSON[journal](root.Path(journalFile), journalFormat)
	switch {
	case errors.Is(err, record.ErrGarbled):
		return nil, fmt.Errorf("%w; undo the adoption by hand (docs/start/adopting.md) and remove it", err)
	case errors.Is(err, record.ErrLater):
		return nil, fmt.Errorf("%w; use the etcdboot that wrote it", err)
	case !found:
		return nil, err
	}
	return &j, nil
}

// enter takes no phase for a node that is not adopted, which has no journal.
func (j *journal) enter(root hostfs.Root, next phase) error {
	if next == "" {
		return remove(root.Path(journalFile))
	}
	j.Format, j.Phase = journalFormat, next
	data, err := json.MarshalIndent(j, "", "  ")
	if err != nil {
		return err
	}
	return write(root.Path(journalFile), append(data, '\n'))
}

// withJournal keeps two runs on one node apart, and gives each the journal as the last one left it.
func withJournal(ctx context.Context, o Options, run func(context.Context, Options, *journal) (Result, error)) (Result, error) {
	if !o.DryRun {
		release, err := hostfs.TryLock(o.Root.Path(hostfs.RunDir, "adopt.lock"), errors.New("another 'etcdboot adopt' is running on this node; wait for it"))
		if err != nil {
			return Result{}, err
		}
		defer func() { _ = release() }()
	}
	j, err := readJournal(o.Root)
	if err != nil {
		return Result{}, err
	}
	if j != nil {
		o.ConfigFile = j.ConfigFile
	}
	if o.configPath, o.dropIns, err = config.Paths(o.Root, o.ConfigFile); err != nil {
		return Result{}, err
	}
	return run(ctx, o, j)
}

// asidePath is in the same directory, so the move is one rename. The kubelet skips names that start with a dot.
func asidePath(manifest string) string {
	return path.Join(path.Dir(manifest), "."+path.Base(manifest)+".before-etcdboot")
}

func write(file string, data []byte) error {
	changed, err := hostfs.WriteFile(file, data, 0o644)
	if changed && err == nil {
		crashpoint.Pass("writing " + file)
	}
	return err
}

// move does nothing if from is gone.
func move(from, to string) error {
	if _, err := os.Lstat(from); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := hostfs.Rename(from, to); err != nil {
		return err
	}
	crashpoint.Pass("moving " + from)
	return nil
}

func remove(file string) error {
	if err := hostfs.Remove(file); err != nil {
		return err
	}
	crashpoint.Pass("removing " + file)
	return nil
}
