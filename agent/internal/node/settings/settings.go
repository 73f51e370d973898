// Package settings puts the configuration files and the platform's metadata
// together, and falls back on the last good configuration when either fails.
package settings

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/config/userdata"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// ErrMetadata means that the configuration may need user-data which cannot be read yet.
var ErrMetadata = errors.New("metadata is unreadable")

// timeout is how long metadata may hold up a node that can run without it.
const timeout = time.Second

// Settings is what the agent runs on.
type Settings struct {
	Config   *config.Config
	Identity provider.Identity
	// MetadataErr is set when metadata was unreadable. The last good user-data
	// stands in for the real one, and the role is unknown.
	MetadataErr error
	// ConfigErr is set when the current configuration is bad. Config is then the last good one.
	ConfigErr error
	// LastGoodErr is set by Load when a last good configuration is stored, and cannot be used. That stops no member.
	LastGoodErr error
	// Dropped are the clusters in Config that are no longer configured, and of which this machine is still a member.
	Dropped []string
	// Layers are as they were read, in order, valid or not.
	Layers []config.Layer

	// good is what Remember stores: these settings, or those that they fall back on.
	good *lastGood
}

// Load reads the configuration files, the platform's identity and its
// user-data. It changes nothing. It fails only if there is no last good
// configuration: with config.Problems, or with ErrMetadata if waiting may help.
// Identity is set even then, since a node with another role needs no configuration.
//
// With a last good configuration it gives metadata one second.
func Load(ctx context.Context, providers provider.Registry, root hostfs.Root, file string) (Settings, error) {
	last, lastErr := recall(root)
	s, err := load(ctx, providers, root, file, last, timeout)
	s.LastGoodErr = lastErr
	return s, err
}

// Reload is Load for an agent that runs on s, and can wait for slow metadata.
// It falls back on s, which a slow or full disk may not hold yet.
func (s Settings) Reload(ctx context.Context, providers provider.Registry, root hostfs.Root, file string) (Settings, error) {
	return load(ctx, providers, root, file, s.good, time.Minute)
}

func load(ctx context.Context, providers provider.Registry, root hostfs.Root, file string, last *lastGood, timeout time.Duration) (Settings, error) {
	layers, readErr := config.ReadFiles(root, file)
	source, configErr := config.Source{}, readErr
	if readErr == nil {
		source, configErr = config.Peek(layers)
	}
	if last != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	if configErr != nil && last != nil {
		source = last.Source
	} else if source.Platform() == "" {
		// The files do not say clearly where metadata is, and nothing is asked on a guess.
		return Settings{Identity: provider.Identity{TagsErr: configErr}, Layers: layers}, configErr
	}

	metadata, metadataErr := read(ctx, providers, root, source, last)
	good := &lastGood{Version: formatVersion, Source: source}
	var userDataErr error
	if metadataErr != nil && last != nil {
		good.UserData = last.UserData
	} else {
		good.UserData, userDataErr = unpack(metadata.UserData)
	}
	layers = append(layers, config.UserDataLayers(good.UserData)...)
	s := Settings{Identity: metadata.Identity, MetadataErr: metadataErr, Layers: layers}
	faultyFiles := configErr != nil
	if configErr = cmp.Or(readErr, userDataErr); configErr == nil {
		good.Config, configErr = config.Build(root, layers)
	}
	if configErr == nil && last != nil {
		s.Dropped, configErr = keepMembers(root, last, good)
	}
	switch {
	case configErr == nil:
		s.Config, s.good = good.Config, good
	case last != nil:
		s.Config, s.good, s.ConfigErr = last.Config, last, configErr
	case metadataErr != nil && !faultyFiles:
		return s, fmt.Errorf("%w, and the files alone are not a whole configuration: %w", ErrMetadata, metadataErr)
	default:
		return s, configErr
	}
	// User-data can only say this after it has been read.
	if s.Config.Platform == config.PlatformNone && metadataErr == nil {
		s.Identity = provider.Identity{Platform: config.PlatformNone}
	}
	return s, nil
}

// read takes a platform that is no longer detected as unreadable. Its user-data
// may have named the volume, and its silence does not take that back.
func read(ctx context.Context, providers provider.Registry, root hostfs.Root, source config.Source, last *lastGood) (provider.Metadata, error) {
	metadata, err := providers.Read(ctx, root, source)
	if source.Platform() == config.PlatformAuto && metadata.Identity.Platform == config.PlatformNone && last != nil && len(last.UserData) > 0 {
		err = errors.New("the platform that supplied user-data is no longer detected; if it is gone for good, put the whole configuration in " +
			config.DefaultFile + " with 'platform: none'")
		metadata.Identity.TagsErr = err
	}
	return metadata, err
}

func unpack(raw []byte) ([][]byte, error) {
	found, err := userdata.Documents(raw)
	if err != nil {
		return nil, config.ProblemIn("user-data", err.Error(), "correct it, or set 'platform: none' in "+config.DefaultFile)
	}
	return found, nil
}

// Stamp changes when a configuration file does. It reads no file's contents.
func Stamp(root hostfs.Root, file string) string {
	main, dropIns, err := config.Paths(root, file)
	var stamp strings.Builder
	fmt.Fprintln(&stamp, err)
	for _, name := range append(dropIns, main) {
		var info unix.Stat_t
		if unix.Stat(name, &info) == nil {
			fmt.Fprintln(&stamp, name, info.Ino, info.Size, info.Mtim, info.Ctim)
		}
	}
	return stamp.String()
}
