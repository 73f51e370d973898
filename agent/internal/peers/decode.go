// Package peers is how agents see each other: one JSON document per cluster, over mutual TLS.
//
//	GET  /v1/facts     the Message
//	POST /v1/wake      look again now
//	GET  /v1/backup/*  the snapshots and changes in its backup directory
//
// The TLS server name CLUSTER.etcdboot picks the cluster, since each may have its own CA.
package peers

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// maxMessage bounds the memory that a peer can cost.
const maxMessage = 256 << 10

// Decode reads a peer's message, and refuses any that a decision could not rest on.
func Decode(r io.Reader, cluster string) (decide.Message, error) {
	var m decide.Message
	if err := json.NewDecoder(io.LimitReader(r, maxMessage)).Decode(&m); err != nil {
		return decide.Message{}, fmt.Errorf("its answer is not valid: %w", err)
	}
	if m.Protocol != decide.Protocol || m.Cluster != cluster {
		return decide.Message{}, fmt.Errorf("it speaks protocol %d for cluster %.64q, not %d for %q", m.Protocol, m.Cluster, decide.Protocol, cluster)
	}
	if m.Report == nil {
		return m, nil
	}
	switch report := m.Report; {
	case !record.ValidMemberName(report.Name):
		return decide.Message{}, fmt.Errorf("it calls itself %.64q", report.Name)
	case report.Disk == decide.Unavailable || report.Disk == decide.Foreign:
	case report.Disk != decide.Blank && report.Disk != decide.Intact && report.Disk != decide.Lost:
		return decide.Message{}, fmt.Errorf("it calls its disk %.64q", report.Disk)
	case report.Record.Disk == "" || report.Record.Format < 1 || report.Record.Format > record.Format:
		return decide.Message{}, fmt.Errorf("its record has no disk ID, or the unknown format %d", report.Record.Format)
	}
	return m, nil
}

func serverName(cluster string) string { return cluster + ".etcdboot" }
