package cli

import "github.com/spf13/cobra"

func adoptCommands(g *globals) []*cobra.Command { return []*cobra.Command{newAdoptCommand(g)} }
