package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/member"
)

// runner is a command's RunE.
type runner = func(*cobra.Command, []string) error

// onNode runs a command on the node's members, one for each cluster.
func onNode(g *globals, run func(*cobra.Command, []string, []*member.Member) error) runner {
	return func(cmd *cobra.Command, args []string) error {
		opened, err := g.open(cmd.Context())
		if err != nil {
			return err
		}
		defer opened.Close()
		return run(cmd, args, opened.Members)
	}
}

// onMember runs a command that asks something of the agent, and must not act on several clusters at once.
func onMember(g *globals, run func(*cobra.Command, *member.Member, member.View) error) runner {
	return onNode(g, func(cmd *cobra.Command, _ []string, members []*member.Member) error {
		if len(members) != 1 {
			return usageError{fmt.Errorf("this node has %d clusters; choose one with --cluster", len(members))}
		}
		v, err := admin.Actionable(cmd.Context(), members[0])
		if err != nil {
			return err
		}
		return run(cmd, members[0], v)
	})
}

// requestFlags are shared by the commands that ask the agent to change a member.
type requestFlags struct {
	yes, noWait bool
	timeout     time.Duration
}

func (f *requestFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "ask no question")
	cmd.Flags().BoolVar(&f.noWait, "no-wait", false, "return once the agent has taken the request")
	cmd.Flags().DurationVar(&f.timeout, "timeout", 15*time.Minute, "give up after this long; a request that the agent has not taken by then is withdrawn")
}

func (f requestFlags) asks() bool { return !f.yes && isTerminal(os.Stdin) }

func (f requestFlags) requester(g *globals) admin.Requester {
	return admin.Requester{Options: g.options(), NoWait: f.noWait, Timeout: f.timeout, Quiet: !g.verbose}
}

// confirm asks on standard input. No answer is no, and so is Ctrl-C.
func confirm(cmd *cobra.Command, question string) error {
	cmd.PrintErrf("%s Type yes to go on: ", question)
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		typed <- line
	}()
	var answer string
	select {
	case answer = <-typed:
	case <-cmd.Context().Done():
	}
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "yes" && answer != "y" {
		cmd.PrintErrln()
		return errors.New("not confirmed, so nothing was changed; pass --yes to go on without a question")
	}
	return nil
}
