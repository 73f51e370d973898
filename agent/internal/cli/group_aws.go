package cli

import "github.com/spf13/cobra"

func awsCommands(g *globals) []*cobra.Command {
	return []*cobra.Command{bundleCommand(g), signalCommand(g)}
}
