package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

func pkiIssueCommand(g *globals) *cobra.Command {
	var request pki.Request
	var caDir, out string
	cmd := &cobra.Command{
		Use:   "issue NAME",
		Short: "Issue a client's certificate, or with --host a member's",
		Long: `Write NAME.crt and NAME.key, with NAME as the common name. A key that is there
already is kept, so running it again renews the certificate. The agent does not
look after it; list a client under pki.clients for that.`,
		Example: `  etcdboot pki issue admin
  etcdboot pki issue --ca-dir ./ca --host 10.0.0.11 --host etcd-a.example.com a`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Name = args[0]
			if err := checkPKIRequest(request); err != nil {
				return usageError{err}
			}
			manager, clusters, err := issuingManager(cmd.Context(), g, caDir, request.Peer)
			if err != nil {
				return err
			}
			request.Outsider = isForOutsider(request, clusters)
			request.Cert, request.Key = filepath.Join(out, request.Name+".crt"), filepath.Join(out, request.Name+".key")
			end, err := manager.Issue(cmd.Context(), request)
			if err != nil {
				return err
			}
			g.log.Info("issued a certificate", "name", request.Name, "until", end.UTC().Format(time.RFC3339))
			if request.Outsider {
				g.log.Warn("none of its hosts is a member's, so it does not open the peer and agent ports; for a member that is yet to be listed, add --peer")
			} else if len(request.Hosts) > 0 {
				g.log.Warn("this is a member's certificate, with which a machine can speak for that member; for an application leave out --host")
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n%s\n", request.Cert, request.Key)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&request.Hosts, "host", nil, "make it a member's certificate for this address or DNS `NAME` (repeatable)")
	flags.BoolVar(&request.Peer, "peer", false, "sign with the peer CA; with --host, make a member's certificate even for a host that is not listed")
	flags.StringVar(&request.Organization, "organization", "", "the subject's organization")
	flags.DurationVar(&request.Validity, "validity", 0, "how long it lasts, such as 720h (default pki.validity)")
	flags.StringVar(&caDir, "ca-dir", "", "sign with ca.crt and ca.key in `DIR`, whatever the configuration says")
	flags.StringVar(&out, "out", ".", "`DIR` to write to")
	return cmd
}

func checkPKIRequest(r pki.Request) error {
	if r.Name == "" || strings.HasPrefix(r.Name, ".") || strings.ContainsFunc(r.Name, func(c rune) bool { return c == '/' || !unicode.IsPrint(c) }) {
		return fmt.Errorf("%q cannot name a file; give a plain name such as admin, and the directory with --out", r.Name)
	}
	if r.Validity < 0 {
		return errors.New("--validity is negative; give one such as 720h")
	}
	for _, host := range r.Hosts {
		if !pki.ValidHost(host) {
			return fmt.Errorf("--host %q is not an IP address or a DNS name; give it with no scheme or port", host)
		}
	}
	return nil
}

func isForOutsider(r pki.Request, clusters []config.Cluster) bool {
	var all []decide.PeerCA
	for _, c := range clusters {
		ca := decide.PeerCA{AgentsIssue: c.PKI.Server.Cert == "" && c.PKI.Peer.Cert == "", SignsClients: c.PKI.PeerCACert == c.PKI.CACert}
		for _, m := range c.Members {
			ca.Addresses = append(ca.Addresses, m.Address)
		}
		all = append(all, ca)
	}
	return !r.Peer && decide.LetsOutsiderIn(r.Hosts, all)
}

// issuingManager also returns the clusters that the certificate is for, unless the CA is given by its directory.
func issuingManager(ctx context.Context, g *globals, caDir string, peer bool) (*pki.Manager, []config.Cluster, error) {
	if caDir != "" {
		dir, err := filepath.Abs(caDir)
		return pki.New("/", caInDirectory(dir), nil), nil, err
	}
	clusters, fetch, err := configuredClusters(ctx, g, true)
	if err != nil {
		return nil, nil, err
	}
	signer := func(c config.Cluster) string {
		if peer {
			return c.PKI.PeerCACert
		}
		return c.PKI.CACert
	}
	for _, c := range clusters[1:] {
		if signer(c) != signer(clusters[0]) {
			return nil, nil, usageError{fmt.Errorf("clusters %s and %s have different CAs; choose one with --cluster", clusters[0].Name, c.Name)}
		}
	}
	return pki.New(g.root, clusters[0].PKI, fetch), clusters, nil
}
