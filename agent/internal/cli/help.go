package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

var completionExamples = map[string]string{
	"bash":       "  source <(etcdboot completion bash)",
	"zsh":        "  source <(etcdboot completion zsh)",
	"fish":       "  etcdboot completion fish | source",
	"powershell": "  etcdboot completion powershell | Out-String | Invoke-Expression",
}

// finishHelp completes the commands that cobra adds, and the completion of flags.
func finishHelp(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Example = "  etcdboot help snapshot save"
		case "completion":
			cmd.Example = completionExamples["bash"]
			for _, shell := range cmd.Commands() {
				shell.Example = completionExamples[shell.Name()]
			}
		}
	}
	// These fail only for a flag that does not exist.
	cobra.CheckErr(root.MarkPersistentFlagDirname("root"))
	cobra.CheckErr(root.RegisterFlagCompletionFunc("cluster", completeFromConfig(func(c config.Cluster) []string { return []string{c.Name} })))
	cobra.CheckErr(root.RegisterFlagCompletionFunc("member", completeFromConfig(func(c config.Cluster) (names []string) {
		for _, m := range c.Members {
			names = append(names, m.Name)
		}
		return names
	})))
}

// completeFromConfig reads the files only: a key press must not wait for metadata.
func completeFromConfig(namesOf func(config.Cluster) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if cfg, err := config.Load(hostfs.Root(cmd.Flag("root").Value.String()), cmd.Flag("config").Value.String()); err == nil {
			for _, c := range cfg.Clusters {
				names = append(names, namesOf(c)...)
			}
		}
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}
