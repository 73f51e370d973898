package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/config/userdata"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

func validateCommand(g *globals) *cobra.Command {
	var userDataFile string
	var partial bool
	cmd := &cobra.Command{
		Use:   "validate [FILE]",
		Short: "Report every problem in a configuration, each with its line",
		Long: `Check FILE (- for standard input; default: --config) with the config.d/*.yaml beside it.
FILE may also be user-data that is gzipped or multipart. This uses no network, so it
does not see the machine's own user-data. It exits 2 if there is a problem.`,
		Example: `  etcdboot validate config.yaml
  etcdboot validate config.yaml --user-data user-data.gz
  etcdboot validate --partial base.yaml    # a layer that user-data will complete`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			layers, err := readLayers(cmd, g, args)
			if err == nil && userDataFile != "" {
				var more []config.Layer
				more, err = readUserData(userDataFile)
				layers = append(layers, more...)
			}
			if err != nil {
				return usageError{err}
			}
			verdict, err := validate(g, layers, partial)
			if err != nil {
				return usageError{err}
			}
			return printf(cmd, "%s", verdict)
		},
	}
	cmd.Flags().StringVar(&userDataFile, "user-data", "", "lay the #etcdboot documents in this `FILE` over the configuration")
	cmd.Flags().BoolVar(&partial, "partial", false, "check each key, but not what is missing or clashes")
	return cmd
}

// readLayers reads the configuration that a command's FILE argument, or else --config, names.
func readLayers(cmd *cobra.Command, g *globals, args []string) (layers []config.Layer, err error) {
	file := cmp.Or(append(args, g.configFile)...)
	if file == "-" {
		layers = []config.Layer{{Name: "stdin"}}
		layers[0].Data, err = io.ReadAll(io.LimitReader(cmd.InOrStdin(), config.MaxSize+1))
	} else {
		layers, err = config.ReadFiles(g.root, file)
	}
	if err != nil || len(layers) == 0 || !userdata.Packed(layers[0].Data) {
		return layers, err
	}
	return userDataLayers(layers[0].Name, layers[0].Data)
}

func readUserData(file string) ([]config.Layer, error) {
	data, err := hostfs.ReadAtMost(file, userdata.MaxSize+1)
	if err != nil {
		return nil, err
	}
	return userDataLayers(file, data)
}

func userDataLayers(name string, data []byte) ([]config.Layer, error) {
	documents, err := userdata.Documents(data)
	if err != nil {
		return nil, fmt.Errorf("%s %w", name, err)
	}
	if len(documents) == 0 {
		return nil, fmt.Errorf("%s holds no document whose first line is %s, so the agent would ignore it", name, userdata.Marker)
	}
	return config.NamedLayers(name, documents), nil
}

func validate(g *globals, layers []config.Layer, partial bool) (verdict string, err error) {
	if partial && len(layers) > 0 {
		_, err := config.Peek(layers)
		return "valid as part of a configuration\n", err
	}
	cfg, err := config.Build(g.root, layers)
	if err != nil {
		return "", err
	}
	clusters, err := cfg.Select(g.cluster)
	for _, c := range clusters {
		members := fmt.Sprintf("%d members", len(c.Members))
		switch len(c.Members) {
		case 0:
			members = "members found at run time"
		case 1:
			members = "1 member"
		}
		verdict += fmt.Sprintf("cluster %s is valid: %s, data in %s\n", c.Name, members, c.DataDir)
	}
	return verdict, err
}
