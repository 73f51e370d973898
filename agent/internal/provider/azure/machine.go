// Package azure is what Azure offers the agent: so far a backup store, which serves on any platform.
package azure

import (
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

const platform config.Platform = "azure"

// metadataHost is fixed in Azure's libraries.
const metadataHost = "169.254.169.254"

// onAzure goes by the asset tag, which sets Azure apart from other Hyper-V.
func onAzure(root hostfs.Root) bool {
	return provider.Text(root, "/sys/class/dmi/id/chassis_asset_tag") == "7783-7084-3265-9085-8269-3286-77"
}
