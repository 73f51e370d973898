package cli

import (
	"bufio"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

func snapshotRestoreKeysCommand(g *globals) *cobra.Command {
	var point pointArgs
	var selection decide.KeySelection
	var overwrite, yes, dryRun bool
	cmd := &cobra.Command{
		Use:   "restore-keys [NAME | --at WHEN] (--prefix P | --namespace NS)...",
		Short: "Bring keys back into the running cluster",
		Long: `Show the keys that existed at that point and are missing now, ask, and write them
while the cluster serves. Nothing is deleted, and a key that changes after it was
shown is left alone. A key that had a lease gets a new one of the same length.

` + pointHelp,
		Example: `  etcdboot snapshot restore-keys --at 10m --prefix /app/ --dry-run
  etcdboot snapshot restore-keys --at 10m --prefix /app/ --overwrite
  etcdboot snapshot restore-keys --at 10m --namespace shop    # Kubernetes`,
		PreRunE: func(*cobra.Command, []string) error {
			if err := selection.Check(); err != nil {
				return usageError{err}
			}
			return nil
		},
		RunE: onNode(g, func(cmd *cobra.Command, _ []string, members []*member.Member) error {
			if len(members) != 1 {
				return usageError{fmt.Errorf("this node has %d clusters; choose one with --cluster", len(members))}
			}
			target, err := admin.FindKeyTarget(cmd.Context(), members[0])
			if err != nil {
				return err
			}
			from, err := point.open(cmd, g)
			if err != nil {
				return err
			}
			defer from.Close()
			g.log.Info("comparing its keys with the running cluster's")
			plan, err := target.Plan(cmd.Context(), from, selection, overwrite)
			if err != nil {
				return fmt.Errorf("nothing was written: %w", err)
			}
			err = describeKeys(cmd.OutOrStdout(), plan.KeyPlan)
			if printWarnings(cmd, plan.Warnings); err != nil || dryRun || len(plan.Rounds) == 0 {
				return err
			}
			if !yes {
				if err := confirm(cmd, "They will be written to cluster "+members[0].Deps().Cluster.Name+"."); err != nil {
					return err
				}
			}
			g.log.Info("writing the keys")
			return writeKeys(cmd, plan)
		}),
	}
	point.register(cmd, "")
	flags := cmd.Flags()
	flags.StringArrayVar(&selection.Prefixes, "prefix", nil, "bring back the keys that begin with `P`; may be repeated")
	flags.StringArrayVar(&selection.Namespaces, "namespace", nil, "bring back the Kubernetes namespace `NS` and its objects; may be repeated")
	flags.StringVar(&selection.Registry, "etcd-prefix", decide.DefaultRegistry, "the `PREFIX` that kube-apiserver is given by its flag of this name")
	flags.BoolVar(&overwrite, "overwrite", false, "also replace keys whose value differs")
	flags.BoolVar(&dryRun, "dry-run", false, "show what would be written, and stop")
	flags.BoolVarP(&yes, "yes", "y", false, "ask no question")
	return withSteps(cmd)
}

// describeKeys names every key that is written or differs, and shows no value.
func describeKeys(to io.Writer, p decide.KeyPlan) error {
	w := bufio.NewWriter(to)
	for _, key := range p.Differing {
		_, _ = fmt.Fprintf(w, "differs  %s\n", printableKey(key))
	}
	writes, replaced, size := p.Writes(), 0, int64(0)
	for _, k := range writes {
		verb, lease := "create ", ""
		if size += k.Size; k.Unchanged != 0 {
			verb, replaced = "replace", replaced+1
		}
		if k.TTL > 0 {
			lease = fmt.Sprintf(", expires in %s", time.Duration(k.TTL)*time.Second)
		} else if k.Lease != 0 {
			lease = ", keeps its lease"
		}
		_, _ = fmt.Fprintf(w, "%s  %s (%s%s)\n", verb, printableKey(k.Key), text.Bytes(k.Size), lease)
	}
	if len(writes) == 0 {
		_, _ = fmt.Fprint(w, "Nothing to write.")
	} else {
		_, _ = fmt.Fprintf(w, "To create: %d. To replace: %d. In all: %s.", len(writes)-replaced, replaced, text.Bytes(size))
	}
	_, _ = fmt.Fprintf(w, " Already the same: %d.\n", p.Same)
	if len(p.Differing) > 0 {
		_, _ = fmt.Fprintf(w, "Different, and left alone without --overwrite: %d.\n", len(p.Differing))
	}
	return w.Flush()
}

func writeKeys(cmd *cobra.Command, plan *admin.KeyRestore) error {
	all := len(plan.Writes())
	written, err := plan.Write(cmd.Context(), func(key string, why error) { cmd.PrintErrf("skipped  %s: %v\n", printableKey(key), why) })
	if err != nil {
		return fmt.Errorf("stopped after %d of %d keys, and the same command at the same revision writes the rest: %w", written, all, err)
	} else if written < all {
		return fmt.Errorf("wrote %d of %d keys, and skipped those above; run it again to see how they stand", written, all)
	}
	return printf(cmd, "Keys written: %d.\n", written)
}
