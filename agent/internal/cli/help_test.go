package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func allCommands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		all = append(all, allCommands(child)...)
	}
	return all
}

func execute(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	root := newRootCommand(&globals{})
	root.SetOut(&out)
	root.SetErr(&out)
	root.SetArgs(args)
	if err := root.ExecuteContext(t.Context()); err != nil {
		t.Fatalf("%q: %v", args, err)
	}
	return out.String()
}

func readText(t *testing.T, file string) string {
	t.Helper()
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// invocation finds a command line, up to where the shell or the prose takes over.
var invocation = regexp.MustCompile("(?m)(?:^ *|[`(])etcdboot ([^#|&>)`\n]+)")

// expectRealInvocations checks that each command line in a text names a command, and only its flags.
func expectRealInvocations(t *testing.T, where, text string) {
	t.Helper()
	for _, match := range invocation.FindAllStringSubmatch(text, -1) {
		cmd, rest, err := newRootCommand(&globals{}).Find(strings.Fields(match[1]))
		if err == nil {
			cmd.InitDefaultHelpFlag()
			err = cmd.ParseFlags(rest)
		}
		if err == nil && cmd.HasSubCommands() {
			err = cobra.NoArgs(cmd, cmd.Flags().Args())
		}
		if err != nil {
			t.Errorf("%s: etcdboot %s: %v", where, match[1], err)
		}
	}
}

func TestEveryCommandHasAWorkingExample(t *testing.T) {
	for _, cmd := range allCommands(newRootCommand(&globals{})) {
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s lacks a summary, or an example of itself", cmd.CommandPath())
		}
		expectRealInvocations(t, cmd.CommandPath(), cmd.Example)
	}
	if help := execute(t, "--help"); !strings.Contains(help, "\n  etcd ") {
		t.Errorf("the built-in etcd is missing from\n%s", help)
	}
}

func TestTheReferenceMatchesTheCommands(t *testing.T) {
	reference := readText(t, "../../../docs/reference/commands.md")
	for _, cmd := range allCommands(newRootCommand(&globals{})) {
		entry := reference
		if cmd.HasParent() {
			if cmd.HasSubCommands() || cmd.Parent().Name() == "completion" {
				continue
			}
			entry = regexp.MustCompile("(?m)^\\| `" + strings.TrimPrefix(cmd.CommandPath(), "etcdboot ") + "[ `].*").FindString(reference)
			for _, flag := range regexp.MustCompile("`--([a-z0-9-]+)").FindAllStringSubmatch(entry, -1) {
				if cmd.Flag(flag[1]) == nil {
					t.Errorf("%s has no --%s", cmd.CommandPath(), flag[1])
				}
			}
		}
		if entry == "" {
			t.Errorf("%s is not in the reference", cmd.CommandPath())
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden && !regexp.MustCompile("`--"+flag.Name+"[ `]").MatchString(entry) {
				t.Errorf("%s --%s is not in the reference", cmd.CommandPath(), flag.Name)
			}
		})
	}
	for _, page := range []string{"reference/commands", "operate/monitoring", "operate/runbooks", "operate/security"} {
		expectRealInvocations(t, page, readText(t, "../../../docs/"+page+".md"))
	}
}

func TestManualPagesAreReproducible(t *testing.T) {
	t.Setenv("SOURCE_DATE_EPOCH", "1000000000")
	dir := filepath.Join(t.TempDir(), "man1")
	execute(t, "man", dir)
	for page, want := range map[string]string{"etcdboot.1": "Sep 2001", "etcdboot-snapshot-save.1": "EXAMPLE", "etcdboot-status.1": "--watch"} {
		if got := readText(t, filepath.Join(dir, page)); !strings.Contains(got, want) || strings.Contains(got, "Auto generated") {
			t.Errorf("want %q and no build date in %s:\n%s", want, page, got)
		}
	}
}

func TestCompletionKnowsClustersAndMembers(t *testing.T) {
	file := filepath.Join(t.TempDir(), "config.yaml")
	document := "version: 1\npki: {caCert: /ca.crt, caKey: /ca.key}\nclusters: [{name: events, members: [{name: west, address: 10.0.0.1}]}]\n"
	if err := os.WriteFile(file, []byte(document), 0o600); err != nil {
		t.Fatal(err)
	}
	for flag, want := range map[string]string{"--cluster": "events\n", "--member": "west\n"} {
		if got := execute(t, cobra.ShellCompRequestCmd, "status", "--root", filepath.Dir(file), "--config", file, flag, ""); !strings.HasPrefix(got, want) {
			t.Errorf("%s completes to %q, want %q", flag, got, want)
		}
	}
}
