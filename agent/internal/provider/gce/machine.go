// Package gce is what Google Cloud offers the agent: so far a backup store, which serves on any platform.
package gce

import (
	"os"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

const platform config.Platform = "gce"

// onGCE goes by the hardware, or by a metadata service that the environment names.
func onGCE(root hostfs.Root) bool {
	product := provider.Text(root, "/sys/class/dmi/id/product_name")
	return product == "Google Compute Engine" || product == "Google" || os.Getenv("GCE_METADATA_HOST") != ""
}
