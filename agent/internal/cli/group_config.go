package cli

import "github.com/spf13/cobra"

func configCommands(_ *globals) []*cobra.Command { return nil }
