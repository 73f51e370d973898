package provider

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/config/userdata"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// Metadata is one reading of the platform.
type Metadata struct {
	Identity Identity
	// UserData is as the platform gave it: packed, and perhaps not ours.
	UserData []byte
}

// Read asks the platform once. On an error, Identity holds only the platform,
// and an unknown role. Tags that alone are unreadable are no error: see Identity.TagsErr.
func Read(ctx context.Context, root hostfs.Root, source config.Source) (Metadata, error) {
	name := source.Platform
	if name == config.PlatformAuto {
		name = Detect(root, source)
	}
	var m Metadata
	var err error
	switch name {
	case config.PlatformAWS:
		m, err = readAWS(ctx, source.AWSRegion)
	case config.PlatformTinkerbell:
		m, err = readTinkerbell(ctx, root, source.TinkerbellURL)
	case config.PlatformCloudInit:
		m, err = readCloudInit(root)
	case config.PlatformAfterburn:
		m, err = readAfterburn(root)
	}
	if err != nil {
		err = fmt.Errorf("platform %s: %w", name, err)
		m = Metadata{Identity: Identity{TagsErr: err}}
	}
	m.Identity.Platform = name
	return m, err
}

// Detect names the platform from evidence on this machine. It uses no network.
func Detect(root hostfs.Root, source config.Source) config.Platform {
	switch {
	case source.TinkerbellURL != "":
		return config.PlatformTinkerbell
	case onEC2(root):
		return config.PlatformAWS
	case tinkerbellURLFromKernel(root) != "":
		return config.PlatformTinkerbell
	case exists(root, cloudInitData) || exists(root, cloudInitEnabled):
		return config.PlatformCloudInit
	case exists(root, afterburnFile) || exists(root, flatcarFile):
		return config.PlatformAfterburn
	}
	return config.PlatformNone
}

// OnAWS reports whether EC2's metadata service may be asked for a region or credentials.
// Under most platforms that is left to detection: cloud-init and Afterburn run on EC2 too.
func OnAWS(root hostfs.Root, configured config.Platform) bool {
	says := map[config.Platform]decide.Answer{config.PlatformAWS: decide.Yes, config.PlatformNone: decide.No}
	return decide.MayAskEC2(says[configured], onEC2(root))
}

func exists(root hostfs.Root, hostPath string) bool {
	_, err := os.Stat(root.Path(hostPath))
	return err == nil
}

// evidence is a small file's text, or "" if it cannot be read.
func evidence(root hostfs.Root, hostPath string) string {
	data, _ := readFile(root, hostPath)
	return strings.TrimSpace(string(data))
}

func readFile(root hostfs.Root, hostPath string) ([]byte, error) {
	f, err := os.Open(root.Path(hostPath))
	if err != nil {
		return nil, err
	}
	return readBounded(f)
}

// readBounded stops one byte past the limit on user-data, so that its reader sees the excess.
func readBounded(r io.ReadCloser) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, userdata.MaxSize+1))
	return data, errors.Join(err, r.Close())
}

// parseTags reads "key=value" items. An item without "=" is a key with an empty value.
func parseTags(items []string) map[string]string {
	tags := map[string]string{}
	for _, item := range items {
		if key, value, _ := strings.Cut(item, "="); strings.TrimSpace(key) != "" {
			tags[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	return tags
}
