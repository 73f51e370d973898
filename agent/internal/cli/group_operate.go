package cli

import "github.com/spf13/cobra"

func operateCommands(_ *globals) []*cobra.Command { return nil }
