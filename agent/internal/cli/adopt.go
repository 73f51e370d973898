package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin/adopt"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

func adoptCommand(g *globals) *cobra.Command {
	var o adopt.Options
	var revert bool
	cmd := &cobra.Command{
		Use:   "adopt --from kops|kube-aws|etcdadm|kubeadm|systemd",
		Short: "Take this node's members over from the tool that set them up",
		Long: `Write a configuration for the members that another tool set up on this node, stop
the old etcd and start the agent. Data, member IDs, URLs and CAs stay as they are.

Run it on one node at a time. It first tries out the new etcd, and checks that the
other members hold quorum. If it is interrupted, run it again.`,
		Example: `  etcdboot adopt --from kops --dry-run
  etcdboot adopt --from kops --stop-manager
  etcdboot adopt --from kube-aws --etcd-binary /opt/bin/etcd
  etcdboot adopt --from systemd --unit etcd-member
  etcdboot adopt --revert`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case !slices.Contains(adopt.Tools, o.From) && (!revert || o.From != ""):
				return usageError{fmt.Errorf("--from is %q; expected one of %v", o.From, adopt.Tools)}
			case o.External && o.From != adopt.Kubeadm:
				return usageError{errors.New("--external is only for --from kubeadm")}
			case len(o.Units) > 0 && (o.From != adopt.Systemd || revert):
				return usageError{errors.New("--unit is only for --from systemd, and a revert knows its units")}
			case g.cluster != "":
				return usageError{errors.New("a node's clusters are adopted together; leave out --cluster")}
			case o.Timeout <= 0:
				return usageError{errors.New("--timeout must be positive, such as 5m")}
			}
			o.Options = g.options()
			run := adopt.Run
			if revert {
				run = adopt.Revert
			}
			result, err := run(cmd.Context(), o)
			if err == nil || o.DryRun {
				err = errors.Join(err, printf(cmd, "%s", adoptionText(result, o.DryRun)))
			}
			if errors.As(err, &config.Problems{}) {
				return usageError{err}
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar((*string)(&o.From), "from", "", "the `TOOL` that runs etcd now: kops, kube-aws, etcdadm, kubeadm or systemd")
	flags.StringArrayVar(&o.Units, "unit", nil, "with --from systemd, the `NAME` of etcd's unit, once for each cluster (default etcd)")
	flags.BoolVar(&o.DryRun, "dry-run", false, "print the configuration and the steps, and change nothing")
	flags.BoolVar(&revert, "revert", false, "hand the members back to the old tool")
	flags.StringVar(&o.Binary, "etcd-binary", "", "run the etcd at this host `PATH`, instead of the old tool's")
	flags.StringVar(&o.Image, "image", "", "run this `IMAGE` as a static pod, instead of the old tool's etcd")
	flags.BoolVar(&o.StopManager, "stop-manager", false, "stop a running etcd-manager, together with its etcd")
	flags.BoolVar(&o.External, "external", false, "leave members and manifest to kubeadm, and stop nothing")
	flags.BoolVar(&o.AllowDowntime, "allow-downtime", false, "restart a member of a cluster of one or two")
	flags.DurationVar(&o.Timeout, "timeout", 3*time.Minute, "how long to wait for etcd to stop, and to come back")
	cmd.MarkFlagsMutuallyExclusive("etcd-binary", "image", "external", "revert")
	return withSteps(cmd)
}

// adoptionText makes a dry run's output a valid configuration, with all else in comments.
func adoptionText(r adopt.Result, dryRun bool) string {
	var out strings.Builder
	step, note := "Done: ", "Note: "
	if dryRun {
		out.WriteString(r.Configuration)
		step, note = "# Would ", "# Note: "
	}
	for _, s := range r.Steps {
		out.WriteString(step + text.Plain(s) + "\n")
	}
	for _, n := range r.Notes {
		out.WriteString(note + text.Plain(n) + "\n")
	}
	if r.Next != "" {
		out.WriteString(r.Next + "\n")
	}
	return out.String()
}
