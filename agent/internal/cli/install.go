package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin/install"
	"github.com/etcdboot/etcdboot/agent/internal/config"
)

func installCommand(g *globals) *cobra.Command {
	var options install.Options
	var check bool
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Put this program, its units and a configuration into a root",
		Long: `Copies this program and its systemd units into --root, and enables the agent for the next boot.
With --config, that file is checked and becomes /etc/etcdboot/config.yaml. Without --root, the user
etcd is made too. Nothing is started, and nothing that is already right is rewritten.

With --check, installs nothing: lists what an image must not hold (member data, the agent's
records, a machine ID), and exits 1 if there is any.`,
		Example: `  etcdboot install --root /mnt/image --config config.yaml
  etcdboot install --prefix /opt           # where /usr is read-only
  etcdboot install --root /mnt/image --check`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if check {
				return checkImage(cmd, g)
			}
			if g.configFile != "" {
				var err error
				if options.Config, err = configToInstall(g); err != nil {
					return usageError{err}
				}
				options.ConfigName = g.configFile
			}
			if err := options.Validate(); err != nil {
				return usageError{err}
			}
			changed, err := install.Install(g.root, options)
			if err != nil {
				return err
			}
			if g.root.IsHost() {
				if err := install.MakeUser(cmd.Context()); err != nil {
					g.log.Warn("the agent tries again when it starts etcd", "error", err)
				}
			}
			if len(changed) > 0 && g.root.IsHost() {
				g.log.Info("nothing was started; to start now, run: systemctl daemon-reload && systemctl restart etcdboot")
			}
			return printChanged(cmd, changed)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&check, "check", false, "only check that the root holds no state of one machine")
	flags.StringVar(&options.Prefix, "prefix", install.DefaultPrefix, "put the program in `DIR`/bin; with any but /usr, the units go to /etc")
	flags.StringVar(&options.Source, "binary", "", "copy this `FILE` instead of this program, such as a build for another architecture")
	flags.BoolVar(&options.NoEnable, "no-enable", false, "do not enable the agent's unit")
	for _, flag := range []string{"prefix", "binary", "no-enable"} {
		cmd.MarkFlagsMutuallyExclusive("check", flag)
	}
	return cmd
}

func configToInstall(g *globals) ([]byte, error) {
	data, err := os.ReadFile(g.configFile)
	if errors.Is(err, fs.ErrNotExist) {
		data, err = os.ReadFile(g.root.Path(g.configFile))
	}
	if err != nil {
		return nil, fmt.Errorf("--config %s: %w", g.configFile, err)
	}
	if len(data) == 0 {
		return nil, fmt.Errorf("--config %s is empty; leave the flag out to install no configuration", g.configFile)
	}
	return data, nil
}

func printChanged(cmd *cobra.Command, changed []string) error {
	if len(changed) == 0 {
		return printf(cmd, "already installed; nothing changed\n")
	}
	return printf(cmd, "wrote %s\n", strings.Join(changed, "\nwrote "))
}

func checkImage(cmd *cobra.Command, g *globals) error {
	var clusters []config.Cluster
	// An image often holds only part of a configuration, which names no further places.
	if c, err := config.Load(g.root, g.configFile); err == nil {
		clusters = c.Clusters
	} else if g.configFile != "" {
		return usageError{err}
	}
	leftovers, err := install.Leftovers(g.root, clusters)
	if err != nil {
		return fmt.Errorf("cannot check the whole image: %w; run this as root", err)
	} else if len(leftovers) == 0 {
		return printf(cmd, "no leftover state\n")
	}
	for _, leftover := range leftovers {
		_ = printf(cmd, "%q holds %s\n", leftover.Path, leftover.What)
	}
	return errors.New("this root holds one machine's state, so it is not fit to be an image")
}
