package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

func pkiInitCommand(g *globals) *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Make a new CA",
		Long: `Make a CA that lasts ten years, where the configuration expects it, or with no
configuration in ` + pki.DefaultCADir + `. Run it once and give the same files to every
node. It never overwrites a CA.`,
		Example: `  etcdboot pki init
  etcdboot pki init --dir ./ca`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			places := []config.KeyPair{{Cert: filepath.Join(dir, "ca.crt"), Key: filepath.Join(dir, "ca.key")}}
			if dir == "" {
				var err error
				if places, err = configuredCAs(cmd.Context(), g); err != nil {
					return err
				}
			}
			var existing []error
			for _, place := range places {
				if err := pki.InitFiles(place.Cert, place.Key); errors.Is(err, fs.ErrExist) {
					existing = append(existing, err)
				} else if err != nil {
					return err
				} else if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s\n%s\n", place.Cert, place.Key); err != nil {
					return err
				}
			}
			if len(existing) < len(places) {
				return nil
			}
			return errors.Join(existing...)
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "write ca.crt and ca.key to `DIR`, whatever the configuration says")
	return cmd
}

// configuredCAs returns each CA's files once, as this process opens them.
func configuredCAs(ctx context.Context, g *globals) ([]config.KeyPair, error) {
	clusters, _, err := configuredClusters(ctx, g, true)
	if err != nil {
		return nil, err
	}
	var places []config.KeyPair
	for _, c := range clusters {
		for _, ca := range []config.KeyPair{{Cert: c.PKI.CACert, Key: c.PKI.CAKey}, {Cert: c.PKI.PeerCACert, Key: c.PKI.PeerCAKey}} {
			if ca.Cert == "" {
				continue
			}
			if ca.Key == "" || ca.Key == ca.Cert || pki.IsURL(ca.Cert) || pki.IsURL(ca.Key) {
				return nil, usageError{fmt.Errorf("cluster %s does not keep its CA in two local files; run 'etcdboot pki init --dir DIR' and put them where the configuration says", c.Name)}
			}
			if place := (config.KeyPair{Cert: g.root.Path(ca.Cert), Key: g.root.Path(ca.Key)}); !slices.Contains(places, place) {
				places = append(places, place)
			}
		}
	}
	return places, nil
}
