// Package cloudinit reads what cloud-init has learned of the machine.
package cloudinit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

const (
	cloudInitData = "/run/cloud-init/instance-data.json"
	// cloud-init's systemd generator writes this before any unit starts.
	cloudInitEnabled = "/run/cloud-init/enabled"
	// cloud-init writes this for every instance, empty if there is no user-data.
	cloudInitUserData = "/var/lib/cloud/instance/user-data.txt"
)

type instanceData struct {
	V1 struct {
		InstanceID string `json:"instance_id"`
		Hostname   string `json:"local_hostname"`
		Region     string `json:"region"`
		Zone       string `json:"availability_zone"`
	} `json:"v1"`
	DS struct {
		MetaData struct {
			Tags json.RawMessage `json:"tags"`
			// Meta is OpenStack's name for tags.
			Meta json.RawMessage `json:"meta"`
		} `json:"meta_data"`
	} `json:"ds"`
}

// Provider is the platform cloud-init.
type Provider struct{}

// Name implements provider.Provider.
func (Provider) Name() config.Platform { return "cloud-init" }

// Detect finds cloud-init even before it has run.
func (Provider) Detect(root hostfs.Root, _ config.Source) provider.Evidence {
	return provider.DetectedIf(provider.Exists(root, cloudInitData) || provider.Exists(root, cloudInitEnabled))
}

// Read implements provider.Provider.
func (Provider) Read(_ context.Context, root hostfs.Root, _ config.Source) (provider.Metadata, error) {
	raw, err := provider.ReadFile(root, cloudInitData)
	if err != nil {
		return provider.Metadata{}, cloudInitError(err)
	}
	var data instanceData
	if err := json.Unmarshal(raw, &data); err != nil {
		return provider.Metadata{}, cloudInitError(fmt.Errorf("%s: %w", cloudInitData, err))
	}
	userData, err := provider.ReadFile(root, cloudInitUserData)
	if err != nil {
		return provider.Metadata{}, cloudInitError(err)
	}
	tags := decodeTags(data.DS.MetaData.Tags)
	if len(tags) == 0 {
		tags = decodeTags(data.DS.MetaData.Meta)
	}
	v1 := data.V1
	return provider.Metadata{Identity: provider.Identity{InstanceID: v1.InstanceID, Hostname: v1.Hostname, Region: v1.Region, Zone: v1.Zone, Tags: tags}, UserData: userData}, nil
}

func cloudInitError(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run this as root, or set 'platform: none'", err)
	}
	return fmt.Errorf("%w; see whether cloud-init has run with 'cloud-init status --long', or set 'platform: none'", err)
}

// decodeTags reads the forms that data sources use: a list of key=value, a map, or EC2's map under "instance".
func decodeTags(raw json.RawMessage) map[string]string {
	// cloud-init makes a list of Tinkerbell's tags only if there are several.
	var lines string
	if json.Unmarshal(raw, &lines) == nil {
		return provider.ParseTags(strings.Split(lines, "\n"))
	}
	var items []string
	if json.Unmarshal(raw, &items) == nil {
		return provider.ParseTags(items)
	}
	var values map[string]json.RawMessage
	if json.Unmarshal(raw, &values) != nil {
		return nil
	}
	if nested := values["instance"]; bytes.HasPrefix(nested, []byte("{")) {
		return decodeTags(nested)
	}
	tags := map[string]string{}
	for key, value := range values {
		text := string(value)
		// A number or boolean keeps its JSON text.
		_ = json.Unmarshal(value, &text)
		tags[key] = text
	}
	return tags
}
