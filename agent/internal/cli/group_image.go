package cli

import "github.com/spf13/cobra"

func imageCommands(g *globals) []*cobra.Command {
	return []*cobra.Command{installCommand(g), actionCommand()}
}
