package cli

import "github.com/spf13/cobra"

func awsCommands(_ *globals) []*cobra.Command { return nil }
