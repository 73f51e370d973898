package demo

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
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

	agent  *node.Agent
	cancel context.CancelFunc
	// ended is closed when the agent has, with err.
	ended chan struct{}
	err   error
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

func (m *machine) start(ctx context.Context) {
	ctx, m.cancel = context.WithCancel(ctx)
	m.agent, m.ended = &node.Agent{Options: m.Options}, make(chan struct{})
	go func() {
		defer close(m.ended)
		m.err = m.agent.Run(ctx)
	}()
}

func (m *machine) stop() {
	if m.cancel != nil {
		m.cancel()
		<-m.ended
	}
}

func (m *machine) pki() *pki.Manager {
	return pki.New(m.Root, m.agent.Settings().Config.Clusters[0].PKI, nil)
}

func (m *machine) awaitVoting(ctx context.Context) error {
	for status := (decide.Status{}); status.Phase != record.Voting; {
		select {
		case <-m.ended:
			return fmt.Errorf("the agent of %s ended before its member voted: %w", m.Member, cmp.Or(m.err, ctx.Err()))
		case <-time.After(10 * time.Millisecond):
		}
		if messages, _ := m.agent.Messages(); len(messages) > 0 {
			status = messages[0].Status
		}
	}
	return nil
}
