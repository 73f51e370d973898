// Package cli is etcdboot's command line: one file per command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// Exit codes.
const (
	exitFailure = 1
	exitUsage   = 2
)

// globals are the flags that every command takes.
type globals struct {
	providers provider.Registry
	runtimes  runtime.List
	root      hostfs.Root
	// configFile is as typed, or empty for the default under the root.
	configFile string
	member     string
	cluster    string
	log        *slog.Logger
}

// usageError is bad usage or bad configuration.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// errReported fails a command that has already said why.
var errReported = errors.New("already reported")

// Main runs the command line and returns the exit code.
func Main(args []string, providers provider.Registry, runtimes runtime.List) int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()

	g := &globals{providers: providers, runtimes: runtimes}
	root := newRootCommand(g)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(os.Stderr, "etcdboot:", explain(err, os.Geteuid()))
	}
	// The logger is set only once cobra has accepted the command line.
	if g.log == nil {
		fmt.Fprintf(os.Stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return exitUsage
	}
	if errors.As(err, &usageError{}) {
		return exitUsage
	}
	return exitFailure
}

// explain words an error for the user with this ID.
func explain(err error, user int) string {
	said := text.Lines(err.Error())
	if user != 0 && errors.Is(err, os.ErrPermission) && !strings.Contains(said, "as root") {
		said += "; run it as root"
	}
	return said
}

func newRootCommand(g *globals) *cobra.Command {
	var rootDir string
	var verbose bool
	cmd := &cobra.Command{
		Use:   "etcdboot",
		Short: "Turn this machine into a correct member of its etcd cluster, and keep it one",
		Example: `  etcdboot demo      # three real members on loopback, no root
  etcdboot plan      # what the agent would do now, and why
  etcdboot status    # every member, as a table`,
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
				return err
			}
			abs, err := filepath.Abs(rootDir)
			if err != nil {
				return err
			}
			if info, err := os.Stat(abs); err != nil || !info.IsDir() {
				return fmt.Errorf("--root %s is not a directory", rootDir)
			}
			g.root = hostfs.Root(abs)
			level := slog.LevelInfo
			if verbose {
				level = slog.LevelDebug
			}
			g.log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
			return nil
		},
	}
	flags := cmd.PersistentFlags()
	flags.StringVar(&g.configFile, "config", "", "configuration `FILE` (default /etc/etcdboot/config.yaml under the root)")
	flags.StringVar(&rootDir, "root", "/", "`DIR` at which the host's / is seen")
	flags.StringVar(&g.member, "member", "", "this node's member `NAME`")
	flags.StringVar(&g.cluster, "cluster", "", "act on the cluster with this `NAME` only")
	flags.BoolVarP(&verbose, "verbose", "v", false, "log every step")

	cmd.AddCommand(
		runCommand(g), planCommand(g), statusCommand(g), historyCommand(g), waitCommand(g), isNewCommand(g),
		leaveCommand(g), recloneCommand(g), recoverCommand(g), quarantineCommand(g), snapshotCommand(g), pkiCommand(g),
		adoptCommand(g), bundleCommand(g), signalCommand(g), etcdctlCommand(g), builtInEtcdCommand(),
		validateCommand(g), schemaCommand(), ignitionCommand(g), cloudConfigCommand(g), installCommand(g), actionCommand(g),
		demoCommand(g), versionCommand(), manCommand(),
	)
	finishHelp(cmd)
	return cmd
}

// commandGroup is a command that only holds others.
func commandGroup(name, short, example string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use: name, Short: short, Example: example, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return usageError{fmt.Errorf("%s needs a subcommand; run '%s --help'", name, cmd.CommandPath())}
		},
	}
	group.AddCommand(commands...)
	return group
}
