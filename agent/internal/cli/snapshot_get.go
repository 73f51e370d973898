package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/etcd/keyspace"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

func snapshotGetCommand(g *globals) *cobra.Command {
	var point pointArgs
	var prefix bool
	var format keyFormat
	cmd := withJSON(&cobra.Command{
		Use:   "get [NAME | --at WHEN] [--prefix] KEY",
		Short: "Print keys as they were",
		Long: `Print each key and its value as 'etcdctl get' would have at that point. It needs no
running etcd. A terminal is shown only printable text; a pipe gets the exact bytes.
Exit 1 if no key matches.

` + pointHelp,
		Example: `  etcdboot snapshot get --at 10m /app/config
  etcdboot snapshot get --at 2027-01-04T12:00:00Z --prefix /app/ --keys-only
  etcdboot snapshot get ./snapshot.db /app/config --print-value-only`,
		RunE: func(cmd *cobra.Command, args []string) error {
			key := args[len(args)-1]
			if key == "" && !prefix {
				return usageError{errors.New("the KEY is empty; to print every key, add --prefix")}
			}
			from, err := point.open(cmd, g)
			if err != nil {
				return err
			}
			defer from.Close()
			rows, err := from.Get(cmd.Context(), key, prefix)
			if err != nil {
				return err
			}
			format.json, _ = cmd.Flags().GetBool("json")
			format.terminal = isTerminal(os.Stdout)
			return format.print(cmd.Context(), cmd.OutOrStdout(), from.Snapshot.Revision, rows)
		},
	})
	point.register(cmd, "KEY")
	cmd.Flags().BoolVar(&prefix, "prefix", false, "print every key that begins with KEY")
	cmd.Flags().BoolVar(&format.keysOnly, "keys-only", false, "print no values")
	cmd.Flags().BoolVar(&format.valuesOnly, "print-value-only", false, "print no keys")
	cmd.MarkFlagsMutuallyExclusive("print-value-only", "keys-only")
	cmd.MarkFlagsMutuallyExclusive("print-value-only", "json")
	return withSteps(cmd)
}

// keyFormat is one of the outputs of `etcdctl get`.
type keyFormat struct{ keysOnly, valuesOnly, json, terminal bool }

// print holds one value at a time.
func (f keyFormat) print(ctx context.Context, to io.Writer, revision int64, rows []keyspace.Row) error {
	// It keeps its first error, and every later write returns that.
	w := bufio.NewWriter(to)
	for i, row := range rows {
		kv, err := row.Load()
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		if f.keysOnly {
			kv.Value = nil
		}
		key, value := row.Key, string(kv.Value)
		if f.terminal {
			key, value = printableKey(key), text.Lines(value)
		}
		switch {
		case f.json:
			entry, _ := json.Marshal(kv) // Numbers and bytes always encode.
			_, err = fmt.Fprintf(w, "%s%s", either(i == 0, fmt.Sprintf(`{"header":{"revision":%d},"kvs":[`, revision), ","), entry)
		case f.valuesOnly:
			_, err = fmt.Fprintln(w, value)
		default:
			_, err = fmt.Fprintf(w, "%s\n%s\n", key, value)
		}
		if err != nil {
			return err
		}
	}
	if f.json {
		_, _ = fmt.Fprintf(w, "],\"count\":%d}\n", len(rows))
	}
	return w.Flush()
}

// printableKey quotes a key that is not one plain word, so that no two look alike.
func printableKey(key string) string {
	if text.Plain(key) != key || !utf8.ValidString(key) || strings.ContainsAny(key, ` "`) {
		return strconv.Quote(key)
	}
	return key
}
