// Package cli is etcdboot's command line: one file per command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/node"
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
	verbose    bool
	log        *slog.Logger
}

func (g *globals) logTo(w io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: either(g.verbose, slog.LevelDebug, slog.LevelInfo)}))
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
	return exitCode(err)
}

func exitCode(err error) int {
	if errors.As(err, &usageError{}) || errors.As(err, &node.BadConfig{}) || errors.As(err, &admin.BadStore{}) {
		return exitUsage
	}
	return exitFailure
}

// explain words an error for the user with this ID.
func explain(err error, user int) string {
	said := decide.ExplainDenial(text.Lines(err.Error()))
	if user != 0 && errors.Is(err, os.ErrPermission) && !strings.Contains(said, "as root") {
		said += "; run it as root"
	}
	return said
}

func newRootCommand(g *globals) *cobra.Command {
	var rootDir string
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
			g.log = g.commandLog(cmd)
			return nil
		},
	}
	flags := cmd.PersistentFlags()
	flags.StringVar(&g.configFile, "config", "", "configuration `FILE` (default /etc/etcdboot/config.yaml under the root)")
	flags.StringVar(&rootDir, "root", "/", "`DIR` at which the host's / is seen")
	flags.StringVar(&g.member, "member", "", "this node's member `NAME`")
	flags.StringVar(&g.cluster, "cluster", "", "act on the cluster with this `NAME` only")
	flags.BoolVarP(&g.verbose, "verbose", "v", false, "print the detailed log in place of the steps")

	// The help is ordered by what an operator has come for.
	addCommands(cmd, "Run:", runCommand(g), demoCommand(g), waitCommand(g), isNewCommand(g), signalCommand(g), locksmithCommand(g), builtInEtcdCommand())
	addCommands(cmd, "Look:", statusCommand(g), planCommand(g), historyCommand(g), etcdctlCommand(g), bundleCommand(g))
	addCommands(cmd, "Change and repair:", maintenanceCommand(g), snapshotCommand(g), recoverCommand(g), recloneCommand(g), leaveCommand(g), quarantineCommand(g), adoptCommand(g))
	addCommands(cmd, "Set up:", validateCommand(g), schemaCommand(), pkiCommand(g), authCommand(g), installCommand(g), actionCommand(g), ignitionCommand(g), cloudConfigCommand(g))
	addCommands(cmd, "", versionCommand(), manCommand())
	finishHelp(cmd)
	return cmd
}

// addCommands lists commands in a section of the parent's help, or in none. One whose usage names no operand takes none.
func addCommands(parent *cobra.Command, section string, commands ...*cobra.Command) {
	if section != "" {
		parent.AddGroup(&cobra.Group{ID: section, Title: section})
	}
	for _, cmd := range commands {
		if cmd.GroupID = section; cmd.Use == cmd.Name() {
			cmd.Args = cobra.NoArgs
		}
	}
	parent.AddCommand(commands...)
}

// commandGroup is a command that only holds others.
func commandGroup(name, short, example string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use: name, Short: short, Example: example,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return usageError{fmt.Errorf("%s needs a subcommand; run '%s --help'", name, cmd.CommandPath())}
		},
	}
	addCommands(group, "", commands...)
	return group
}
