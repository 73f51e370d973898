package cli

import "github.com/spf13/cobra"

func configCommands(g *globals) []*cobra.Command {
	return []*cobra.Command{validateCommand(g), schemaCommand(), ignitionCommand(g), cloudConfigCommand(g)}
}
