package demo

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const dataDir = "/var/lib/etcd/main"

const configuration = `version: 1
platform: none
metrics: {listen: "off"}
pki: {caCert: /etc/etcdboot/pki/ca.crt, caKey: /etc/etcdboot/pki/ca.key}
clusters:
  - name: main
    members:
      - {name: a, address: 127.0.0.11}
      - {name: b, address: 127.0.0.12}
      - {name: c, address: 127.0.0.13}
    ports: {client: %d, peer: %d, agent: %d}
    etcd: {runtime: process}
`

// machine is a directory that stands for a host, and the agent that runs on it.
type machine struct {
	node.Options
	clientURL string

	agent *node.Agent
	// stop is nil until the agent is started.
	stop func()
}

func newMachines(dir string, runtimes runtime.List, say narrator) ([]*machine, error) {
	ports, err := freePorts()
	if err != nil {
		return nil, err
	}
	ca := filepath.Join(dir, "ca")
	if err := pki.Init(ca); err != nil {
		return nil, err
	}
	var machines []*machine
	for i, name := range []string{"a", "b", "c"} {
		m := &machine{
			Options:   node.Options{Member: name, Root: hostfs.Root(filepath.Join(dir, name)), Log: slog.New(&decisions{to: say, member: name}), Runtimes: runtimes},
			clientURL: fmt.Sprintf("https://127.0.0.%d:%d", 11+i, ports[0]),
		}
		if err := os.CopyFS(m.Root.Path("/etc/etcdboot/pki"), os.DirFS(ca)); err != nil {
			return nil, err
		}
		if _, err := hostfs.WriteFile(m.Root.Path(config.DefaultFile), fmt.Appendf(nil, configuration, ports[0], ports[1], ports[2]), 0o644); err != nil {
			return nil, err
		}
		machines = append(machines, m)
	}
	return machines, nil
}

func freePorts() (ports [3]int, err error) {
	for i := range ports {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 11)})
		if err != nil {
			return ports, err
		}
		defer func() { _ = listener.Close() }()
		ports[i] = listener.Addr().(*net.TCPAddr).Port
	}
	return ports, nil
}

// awaitVoting looks often, since the demo tells how long this took.
func (m *machine) awaitVoting(ctx context.Context) error {
	for {
		if messages, _ := m.agent.Messages(); len(messages) > 0 && messages[0].Status.Phase == record.Voting {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s does not vote: %w", m.Member, context.Cause(ctx))
		case <-time.After(10 * time.Millisecond):
		}
	}
}
