package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

func snapshotExportCommand(g *globals) *cobra.Command {
	var point pointArgs
	cmd := &cobra.Command{
		Use:   "export [NAME | --at WHEN] FILE",
		Short: "Write a plain snapshot file, which etcdutl restores",
		Long: `Write what 'etcdctl snapshot save' would have written at that point, verified and
not encrypted. FILE must not exist; - is standard output.

` + pointHelp,
		Example: `  etcdboot snapshot export latest.db
  etcdboot snapshot export --at 10m before.db
  etcdboot snapshot export 20270104T120000Z-5f3a9c01 - | gzip > snapshot.db.gz`,
		RunE: func(cmd *cobra.Command, args []string) error {
			file := args[len(args)-1]
			switch {
			case file == "":
				return usageError{errors.New("the FILE is empty; give a path, or - for standard output")}
			case file == "-" && isTerminal(os.Stdout):
				return usageError{errors.New("a snapshot is not written to a terminal; redirect it, or give a FILE")}
			case file == "-":
				from, err := point.open(cmd, g)
				if err != nil {
					return err
				}
				defer from.Close()
				return from.CopyTo(cmd.Context(), cmd.OutOrStdout())
			}
			exported, err := admin.ExportPoint(cmd.Context(), g.options(), point.choice, file, g.showTransfer)
			if err != nil {
				return err
			}
			reportPoint(cmd, exported)
			return printf(cmd, "Wrote %s. It holds every key and secret.\n", text.Plain(file))
		},
	}
	point.register(cmd, "FILE")
	return withSteps(cmd)
}
