package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

func snapshotCommand(g *globals) *cobra.Command {
	return commandGroup("snapshot", "Save, check and read backups, and bring keys back",
		`  etcdboot snapshot save
  etcdboot snapshot list
  etcdboot snapshot verify`,
		snapshotSaveCommand(g), snapshotListCommand(g), snapshotVerifyCommand(g), snapshotDrillCommand(g), snapshotExportCommand(g), snapshotGetCommand(g), snapshotRestoreKeysCommand(g))
}

func snapshotSaveCommand(g *globals) *cobra.Command {
	return withSteps(&cobra.Command{
		Use:   "save",
		Short: "Take a snapshot now",
		Long: `Compare the members' hashes, stream a snapshot of this member, or else of another
that is sound, into the backup store, and print its name once it is verified.
Retention then runs as usual. Nothing is saved while the data is in doubt.`,
		Example: `  etcdboot snapshot save
  etcdboot snapshot save --cluster events`,
		RunE: onNode(g, func(cmd *cobra.Command, _ []string, members []*member.Member) error {
			return admin.SaveSnapshots(cmd.Context(), g.options(), members, g.showTransfer, linePrinter(cmd))
		}),
	})
}

func snapshotListCommand(g *globals) *cobra.Command {
	return withJSON(&cobra.Command{
		Use:   "list",
		Short: "List the snapshots, best first, and the revisions that can be restored",
		Example: `  etcdboot snapshot list
  etcdboot snapshot list --json | jq -r '.snapshots[0].name'`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := admin.ListSnapshots(cmd.Context(), g.options())
			if err != nil {
				return err
			}
			return show(cmd, all, renderSnapshots(all.Snapshots)+renderRestorable(all.Restorable), decide.ErrNoSnapshot.Error())
		},
	})
}

func renderSnapshots(all []admin.StoredSnapshot) string {
	var rows []string
	for _, s := range all {
		revision, note := either(s.Revision > 0, fmt.Sprint(s.Revision), none), s.Reason
		switch {
		case s.Damage != "":
			note = "DAMAGED: " + s.Damage
		case s.History == decide.Branch:
			note = "of another branch, cluster " + s.ClusterID.String()
		case s.History == decide.Unrelated:
			note = "of the unrelated cluster " + s.ClusterID.String()
		case s.Tool != "":
			note = "made by " + s.Tool
		case s.Encrypted:
			note += ", encrypted"
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%d\t%s\t%s\t%s\t%s", s.Cluster, s.Name, time.Since(s.Taken).Round(time.Second),
			s.Generation, revision, cmp.Or(s.Version, "-"), text.Bytes(s.Size), text.Plain(note)))
	}
	return table("CLUSTER\tNAME\tAGE\tGENERATION\tREVISION\tETCD\tSIZE\tNOTE", rows)
}

func snapshotVerifyCommand(g *globals) *cobra.Command {
	return withSteps(&cobra.Command{
		Use:   "verify [NAME | FILE]...",
		Short: "Read snapshots back and check them",
		Long: `Check snapshots as a recovery would: etcd's checksum, and every key of the database.
With no argument, check all in the store, and its changes. A FILE is one that 'etcdctl snapshot save'
wrote or a bare member/snap/db, as it is or in gzip, zstd, age, zip or tar.
Exit 1 if any is bad or cannot be read.`,
		Example: `  etcdboot snapshot verify
  etcdboot snapshot verify 20270104T120000Z-5f3a9c01
  etcdboot snapshot verify ./snapshot.db`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return admin.VerifySnapshots(cmd.Context(), g.options(), args, g.showTransfer, linePrinter(cmd))
		},
	})
}

func linePrinter(cmd *cobra.Command) func(string) error {
	return func(line string) error { return printf(cmd, "%s\n", text.Plain(line)) }
}
