package cli

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/member"
)

func authCommand(g *globals) *cobra.Command {
	return commandGroup("auth", "Let the agent in where etcd's authentication is on", "  etcdboot auth setup", authSetupCommand(g))
}

func authSetupCommand(g *globals) *cobra.Command {
	var as, passwordFile, cert, key, snapshot, out string
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Make the agent's user in etcd, with the root role",
		Long: `Make the user that the agent's certificate names, with no password and with the
root role. Every client certificate with that common name gets the role.

If etcd's authentication locks the agent out, this asks for the password of a
user who has the root role. Before 'auth enable' it needs none. It never turns
authentication on or off, and doing it again changes nothing.`,
		Example: `  etcdboot auth setup
  etcdboot auth setup --user admin --password-file /run/secrets/etcd
  etcdboot auth setup --cert root.crt --key root.key
  etcdboot auth setup --snapshot locked.db --out fixed.db`,
		RunE: onNode(g, func(cmd *cobra.Command, _ []string, members []*member.Member) error {
			if strings.Contains(as, ":") {
				return usageError{errors.New("--user takes a name alone; type the password when asked, or pass --password-file")}
			} else if len(members) != 1 {
				return usageError{fmt.Errorf("this node has %d clusters; choose one with --cluster", len(members))}
			}
			by := admin.Administrator{Login: func() (client.Login, error) {
				password, err := readPassword(cmd, as, passwordFile)
				return client.Login{User: as, Password: password}, err
			}}
			if cert != "" {
				pair, err := tls.LoadX509KeyPair(cert, key)
				if err != nil {
					return usageError{fmt.Errorf("cannot use --cert and --key: %w", err)}
				}
				by.Certificate = &pair
			}
			v := members[0].Observe(cmd.Context())
			user, err := admin.AgentUser(v)
			if err != nil {
				return err
			}
			where := "cluster " + v.Cluster.Name
			if snapshot != "" {
				where, err = out, admin.SetUpUserIn(snapshot, out, user)
			} else {
				err = admin.SetUpUser(cmd.Context(), v, user, by)
			}
			if err != nil {
				return err
			}
			return printf(cmd, "The agent's user %q has the root role in %s.\n", user, where)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&as, "user", "root", "log in as the user with this `NAME`")
	flags.StringVar(&passwordFile, "password-file", "", "read that user's password from `FILE`, or with - from standard input")
	flags.StringVar(&cert, "cert", "", "log in with the client certificate in `FILE` instead")
	flags.StringVar(&key, "key", "", "the `FILE` with that certificate's key")
	flags.StringVar(&snapshot, "snapshot", "", "leave the cluster alone, and add the user to a copy of this snapshot `FILE`")
	flags.StringVar(&out, "out", "", "the new `FILE` for that copy")
	cmd.MarkFlagsRequiredTogether("cert", "key")
	cmd.MarkFlagsRequiredTogether("snapshot", "out")
	cmd.MarkFlagsMutuallyExclusive("cert", "user", "snapshot")
	cmd.MarkFlagsMutuallyExclusive("cert", "password-file", "snapshot")
	return cmd
}

// readPassword ends on Ctrl-C, which the program catches, and gives the terminal its echo back.
func readPassword(cmd *cobra.Command, user, file string) (string, error) {
	const longest = 4096
	input := int(os.Stdin.Fd())
	read := func() ([]byte, error) { return io.ReadAll(io.LimitReader(cmd.InOrStdin(), longest)) }
	switch state, notTerminal := term.GetState(input); {
	case file != "" && file != "-":
		read = func() ([]byte, error) { return os.ReadFile(file) }
	case notTerminal == nil:
		cmd.PrintErrf("Password of etcd's user %s: ", user)
		defer func() { _ = term.Restore(input, state); cmd.PrintErrln() }()
		read = func() ([]byte, error) { return term.ReadPassword(input) }
	case file == "":
		return "", usageError{fmt.Errorf("etcd's authentication is on, so this needs the password of %q; run it on a terminal, or pass --password-file, or --cert and --key", user)}
	}
	var password []byte
	done := make(chan error, 1)
	go func() {
		var err error
		password, err = read()
		done <- err
	}()
	select {
	case <-cmd.Context().Done():
		return "", errors.New("interrupted, so nothing was changed")
	case err := <-done:
		if cause, ok := errors.AsType[*os.PathError](err); ok {
			// What was given as the file's name may be the password itself.
			return "", usageError{fmt.Errorf("cannot read the file that --password-file names: %w", cause.Err)}
		}
		return strings.TrimRight(string(password), "\r\n"), err
	}
}
