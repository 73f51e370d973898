package settings

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// LastGoodFile is the host path of the last good configuration.
const LastGoodFile = hostfs.StateDir + "/last-good.json"

const formatVersion = 1

// lastGood holds the validated result rather than its text, so that it still
// serves when a newer agent refuses that text.
type lastGood struct {
	Version int           `json:"version"`
	Source  config.Source `json:"source"`
	// UserData is the #etcdboot documents alone; the rest may hold others' secrets.
	UserData [][]byte       `json:"userData"`
	Config   *config.Config `json:"config"`
	// Claimed is how each cluster was last found in a cloud. It outlasts a configuration that leaves that out, so that one can be put back.
	Claimed map[string]selection `json:"claimed,omitempty"`
}

// recall returns nil if there is no copy, and an error too if there is one that this program cannot use.
func recall(root hostfs.Root) (*lastGood, error) {
	data, err := os.ReadFile(root.Path(LastGoodFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// The decoder's error is left out, since it may quote a secret.
	var last lastGood
	switch err := json.Unmarshal(data, &last); {
	case last.Version > formatVersion:
		return nil, fmt.Errorf("%s has format %d, and this etcdboot reads format %d", LastGoodFile, last.Version, formatVersion)
	case err != nil || last.Version != formatVersion || last.Config == nil || len(last.Config.Clusters) == 0:
		return nil, errors.New(LastGoodFile + " is damaged")
	}
	return &last, nil
}

// Remember stores the last good settings, which are these unless they are a fallback. It writes nothing that is unchanged.
func (s Settings) Remember(root hostfs.Root) error {
	if s.good == nil {
		return nil
	}
	_, err := hostfs.WriteJSON(root.Path(LastGoodFile), s.good, 0o600)
	return err
}
