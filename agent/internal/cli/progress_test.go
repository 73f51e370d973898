package cli

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestProgressIsStepsAndTheLogOnlyOnRequest(t *testing.T) {
	tell := func(g *globals, cmd *cobra.Command) string {
		var out strings.Builder
		cmd.SetErr(&out)
		log := g.commandLog(cmd)
		log.Debug("looking")
		log.Info("waiting for b")
		log.Info("waiting for b")
		log.With("cluster", "main").Warn("cannot save", "error", errors.New("full\x1b[2J\nline"), "next", "make room")
		log.Info("saved", "revision", 7)
		return out.String()
	}
	const warning = "Warning: cannot save (cluster main): full?[2J line; make room\n"
	if got, want := tell(&globals{}, withSteps(&cobra.Command{})), " 1. waiting for b\n"+warning+" 2. saved (revision 7)\n"; got != want {
		t.Errorf("a long command says\n%s\nwant\n%s", got, want)
	}
	if got, want := tell(&globals{}, &cobra.Command{}), "waiting for b\n"+warning+"saved (revision 7)\n"; got != want {
		t.Errorf("a short command says\n%s\nwant\n%s", got, want)
	}
	if got := tell(&globals{verbose: true}, withSteps(&cobra.Command{})); !strings.Contains(got, "level=DEBUG msg=looking") {
		t.Errorf("--verbose says\n%s", got)
	}
}
