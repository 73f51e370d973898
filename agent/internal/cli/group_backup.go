package cli

import "github.com/spf13/cobra"

func backupCommands(_ *globals) []*cobra.Command { return nil }
