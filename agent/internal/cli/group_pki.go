package cli

import "github.com/spf13/cobra"

func pkiCommands(_ *globals) []*cobra.Command { return nil }
