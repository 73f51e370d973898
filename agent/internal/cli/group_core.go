package cli

import "github.com/spf13/cobra"

func coreCommands(_ *globals) []*cobra.Command { return nil }
