package cli

import (
	"context"
	"path"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

func pkiCommand(g *globals) *cobra.Command {
	return commandGroup("pki", "Make a CA, and issue or renew certificates",
		`  etcdboot pki init
  etcdboot pki issue admin
  etcdboot pki renew`,
		pkiInitCommand(g), pkiIssueCommand(g), pkiRenewCommand(g))
}

// caInDirectory is the CA that `pki init --dir` makes.
func caInDirectory(dir string) config.PKI {
	return config.PKI{CACert: path.Join(dir, "ca.crt"), CAKey: path.Join(dir, "ca.key")}
}

// configuredClusters returns the selected clusters, and the reader of their secrets. With orDefault,
// where there is no configuration at all, it returns one nameless cluster with the CA at the default place.
func configuredClusters(ctx context.Context, g *globals, orDefault bool) (clusters []config.Cluster, _ pki.Fetch, err error) {
	s, err := g.options().Load(ctx)
	if err == nil {
		clusters, err = s.Config.Select(g.cluster)
	} else if orDefault && len(s.Layers) == 0 && g.configFile == "" {
		if _, readErr := config.ReadFiles(g.root, ""); readErr == nil {
			return []config.Cluster{{PKI: caInDirectory(pki.DefaultCADir)}}, nil, nil
		}
	}
	if err != nil {
		return nil, nil, usageError{err}
	}
	return clusters, g.providers.Fetch(g.root, s.Config), nil
}
