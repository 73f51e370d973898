package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/etcdctl/v3/ctlv3"

	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// Linking etcdctl turns this on for the whole program, where 'etcdboot le' would then leave the cluster.
func init() { cobra.EnablePrefixMatching = false }

func etcdctlCommand(g *globals) *cobra.Command {
	var onlyEnv, plain bool
	cmd := &cobra.Command{
		Use:   "etcdctl [--env | --plain] [--] ARG...",
		Short: "Run etcdctl against the local member, with its certificates",
		Long: `Run the built-in etcdctl, and exit as it does. Everything from the first word that
is no flag belongs to etcdctl. On a machine that is no member, it is pointed at
all members.`,
		Example: `  etcdboot etcdctl member list -w table
  etcdboot --cluster events etcdctl get /registry --prefix --keys-only
  etcdboot etcdctl --plain endpoint health --endpoints http://127.0.0.1:23790
  eval "$(etcdboot etcdctl --env)"    # for another etcdctl in this shell`,
		Args: func(_ *cobra.Command, args []string) error {
			if onlyEnv == (len(args) > 0) {
				return errors.New("give either --env or a command for etcdctl, such as 'member list'")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if plain {
				return runEtcdctl(nil, args)
			}
			flags, err := etcdctlFlags(cmd.Context(), g)
			if err != nil {
				return err
			}
			if !onlyEnv {
				return runEtcdctl(flags, args)
			}
			var exports string
			for _, flag := range slices.Sorted(maps.Keys(flags)) {
				exports += fmt.Sprintf("export %s=%s\n", etcdctlVariable(flag), text.ShellWord(flags[flag]))
			}
			return printf(cmd, "%s", exports)
		},
	}
	cmd.Flags().SetInterspersed(false)
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w; etcdctl's own flags go after its command, or after --", err)
	})
	cmd.Flags().BoolVar(&onlyEnv, "env", false, "print the ETCDCTL_ variables for a POSIX shell instead")
	cmd.Flags().BoolVar(&plain, "plain", false, "pass no endpoint or certificate, and read no configuration: for any other etcd")
	cmd.MarkFlagsMutuallyExclusive("env", "plain")
	return cmd
}

// etcdctlFlags returns the values of etcdctl's connection flags, by name.
func etcdctlFlags(ctx context.Context, g *globals) (map[string]string, error) {
	opened, _, err := node.OpenAnyRole(ctx, g.options())
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	if len(opened.Members) != 1 {
		return nil, usageError{fmt.Errorf("this node has %d clusters; choose one, as in 'etcdboot --cluster NAME etcdctl ...'", len(opened.Members))}
	}
	m := opened.Members[0]
	endpoints := m.Endpoints(ctx)
	if len(endpoints) == 0 {
		return nil, fmt.Errorf("no member of cluster %s is known here; run 'etcdboot plan'", m.Deps().Cluster.Name)
	}
	files := m.Deps().PKI.Files().Client
	flags := map[string]string{"endpoints": strings.Join(endpoints, ","), "cacert": g.root.Path(files.CA), "cert": g.root.Path(files.Cert), "key": g.root.Path(files.Key)}
	for _, flag := range []string{"cacert", "cert", "key"} {
		if _, err := os.ReadFile(flags[flag]); err != nil {
			return nil, fmt.Errorf("no client certificate to use: %w; run this as root where the agent has run, or make one with 'etcdboot pki issue NAME'", err)
		}
	}
	return flags, nil
}

func etcdctlVariable(flag string) string { return "ETCDCTL_" + strings.ToUpper(flag) }

// runEtcdctl gives the process over to etcdctl, which reads os.Args and the environment, and exits by itself if it fails.
func runEtcdctl(flags map[string]string, args []string) error {
	for flag, value := range flags {
		variable := etcdctlVariable(flag)
		err := os.Setenv(variable, value)
		// etcdctl refuses a setting that is given both ways.
		if slices.ContainsFunc(args, func(arg string) bool { return arg == "--"+flag || strings.HasPrefix(arg, "--"+flag+"=") }) {
			err = os.Unsetenv(variable)
		}
		if err != nil {
			return err
		}
	}
	// etcdctl heeds no context: a watch ends only because the signal kills it.
	signal.Reset(syscall.SIGINT, syscall.SIGTERM)
	os.Args, cobra.EnablePrefixMatching = append([]string{"etcdctl"}, args...), true
	ctlv3.MustStart()
	return nil
}
