package cli

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

type snapshotListOutput struct {
	Snapshots []listedSnapshot `json:"snapshots"`
}

// listedSnapshot is one entry of `snapshot list --json`. What another tool did not record is left out.
type listedSnapshot struct {
	Cluster      string         `json:"cluster"`
	Name         string         `json:"name"`
	Taken        time.Time      `json:"taken"`
	ClusterID    record.ID      `json:"clusterID,omitempty"`
	Generation   int            `json:"generation"`
	Revision     int64          `json:"revision,omitempty"`
	Version      string         `json:"version,omitempty"`
	Size         int64          `json:"size"`
	Reason       string         `json:"reason,omitempty"`
	Encrypted    bool           `json:"encrypted"`
	ChecksumOnly bool           `json:"checksumOnly,omitempty"`
	Tool         string         `json:"tool,omitempty"`
	Damage       string         `json:"damage,omitempty"`
	History      decide.Kinship `json:"history,omitempty"`
}

func newListedSnapshot(s storedSnapshot) listedSnapshot {
	l := listedSnapshot{
		Cluster: s.cluster, Name: s.Name, Taken: s.Taken, ClusterID: record.ID(s.ClusterID), Generation: s.Generation, Revision: s.Revision,
		Size: s.Size, Reason: s.Reason, Encrypted: s.Encrypted, ChecksumOnly: s.ChecksumOnly, Tool: s.Tool, Damage: s.Damage, History: s.history,
	}
	if !s.Version.IsZero() {
		l.Version = s.Version.Series()
	}
	return l
}

func snapshotListCommand(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the snapshots in the backup store, best first",
		Example: `  etcdboot snapshot list
  etcdboot snapshot list --json | jq -r '.snapshots[0].name'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			stored, err := listStored(cmd.Context(), g)
			if err != nil {
				return err
			}
			all := []listedSnapshot{}
			for _, s := range stored {
				all = append(all, newListedSnapshot(s))
			}
			if asJSON {
				return jsonEncoder(cmd.OutOrStdout()).Encode(snapshotListOutput{all})
			}
			if len(all) == 0 {
				g.log.Info("the store holds no snapshot; take one with 'etcdboot snapshot save'")
				return nil
			}
			return writeSnapshotTable(cmd.OutOrStdout(), all)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func writeSnapshotTable(out io.Writer, all []listedSnapshot) error {
	rows := []string{"CLUSTER\tNAME\tAGE\tGENERATION\tREVISION\tETCD\tSIZE\tNOTE"}
	for _, s := range all {
		revision, note := "-", s.Reason
		if s.Revision > 0 {
			revision = strconv.FormatInt(s.Revision, 10)
		}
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
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, strings.Join(rows, "\n")+"\n")
	return cmp.Or(err, table.Flush())
}
