package cli

import (
	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/config"
)

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the configuration's JSON Schema, for editors",
		Long: `Print a JSON Schema that fits any one layer of the configuration. It knows the keys
and the form of their values. Only 'etcdboot validate' knows what is missing or clashes.`,
		Example: "  etcdboot schema > etcdboot.schema.json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			schema, err := config.Schema()
			if err == nil {
				_, err = cmd.OutOrStdout().Write(schema)
			}
			return err
		},
	}
}
