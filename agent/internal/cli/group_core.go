package cli

import "github.com/spf13/cobra"

func coreCommands(g *globals) []*cobra.Command {
	return []*cobra.Command{
		runCommand(g), planCommand(g), statusCommand(g), demoCommand(), waitCommand(g), isNewCommand(g),
		leaveCommand(g), recloneCommand(g), recoverCommand(g), quarantineCommand(g), versionCommand(),
	}
}
