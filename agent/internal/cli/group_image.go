package cli

import "github.com/spf13/cobra"

func imageCommands(_ *globals) []*cobra.Command { return nil }
