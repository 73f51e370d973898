package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const pointHelp = `NAME is a snapshot in the store, or a file. WHEN is a revision, an RFC 3339 time,
or a duration ago. With neither, it is the latest point that the store can restore.`

// pointArgs is the `[NAME | --at WHEN]` with which a command's arguments begin.
type pointArgs struct {
	at     string
	choice admin.PointChoice
}

// register lets the command take one more operand, if that has a name.
func (p *pointArgs) register(cmd *cobra.Command, operand string) {
	cmd.Flags().StringVar(&p.at, "at", "", "go back to `WHEN`: a revision, an RFC 3339 time, or a duration ago such as 10m")
	cmd.Args = func(cmd *cobra.Command, args []string) (err error) {
		if operand != "" {
			if len(args) == 0 {
				return fmt.Errorf("the %s is missing", operand)
			}
			args = args[:len(args)-1]
		}
		switch timed := cmd.Flags().Changed("at"); {
		case len(args) > 1:
			return fmt.Errorf("too many arguments; expected %s", cmd.Use)
		case len(args) == 1 && timed:
			return errors.New("give either a snapshot's NAME or --at, not both")
		case len(args) == 1 && args[0] == "":
			return errors.New("the NAME is empty; give one from 'etcdboot snapshot list', or a file")
		case len(args) == 1:
			p.choice.Name = args[0]
		case timed:
			p.choice.At, err = decide.ParseWhen(p.at, time.Now())
		}
		return err
	}
}

// open says on standard error what the choice has resolved to. The caller closes the file.
func (p *pointArgs) open(cmd *cobra.Command, g *globals) (admin.PointFile, error) {
	point, err := admin.OpenPoint(cmd.Context(), g.options(), p.choice, g.showTransfer)
	if err == nil {
		reportPoint(cmd, point.PointInfo)
	}
	return point, err
}

func reportPoint(cmd *cobra.Command, p admin.PointInfo) {
	s := p.Snapshot
	if p.IsFile {
		// A file's time is that of its last copying.
		cmd.PrintErrf("At revision %d, from the file %s.\n", s.Revision, text.Plain(s.Name))
	} else {
		cmd.PrintErrf("At revision %d, of %s (%s ago), from %s.\n", s.Revision, s.Taken.UTC().Format(time.RFC3339), age(time.Since(s.Taken)), text.Plain(s.Name))
	}
	printWarnings(cmd, p.Warnings)
}

func printWarnings(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		cmd.PrintErrln("Warning:", text.Plain(warning))
	}
}
