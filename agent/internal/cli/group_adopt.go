package cli

import "github.com/spf13/cobra"

func adoptCommands(_ *globals) []*cobra.Command { return nil }
