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

// clustersOrDefaultCA returns the selected clusters. Where there is no configuration
// at all, it returns one nameless cluster with the CA at the default place.
func clustersOrDefaultCA(ctx context.Context, g *globals) ([]config.Cluster, *config.Config, error) {
	s, err := g.options().Load(ctx)
	if err != nil && len(s.Documents) == 0 && g.configFile == "" {
		if _, readErr := config.ReadFiles(g.root, ""); readErr == nil {
			return []config.Cluster{{PKI: caInDirectory(pki.DefaultCADir)}}, &config.Config{Platform: config.PlatformNone}, nil
		}
	}
	if err != nil {
		return nil, nil, usageError{err}
	}
	clusters, err := s.Config.Select(g.cluster)
	if err != nil {
		return nil, nil, usageError{err}
	}
	return clusters, s.Config, nil
}
