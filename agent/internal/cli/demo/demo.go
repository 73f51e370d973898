// Package demo shows three real agents and their etcds on loopback.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

const (
	keys   = 100
	prefix = "/demo/"
	// timeout is for the whole demo, on a slow machine.
	timeout = 3 * time.Minute
)

// Run founds a cluster, writes keys, wipes a member, and checks that it comes back with all of them.
func Run(ctx context.Context, runtimes runtime.List, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	dir, err := os.MkdirTemp("", "etcdboot-demo-")
	if err != nil {
		return err
	}
	say := narrator{log.New(out, "", 0)}
	machines, err := newMachines(dir, runtimes, say)
	defer func() {
		for _, m := range machines {
			if m.stop != nil {
				m.stop()
			}
		}
		if err = errors.Join(err, os.RemoveAll(dir)); err == nil {
			say.Print("Done, and cleaned up.")
		}
	}()
	if err != nil {
		return err
	}
	victim := machines[1]

	say.Print("1. Three blank machines boot with one and the same configuration.")
	if err := boot(ctx, say, machines, machines...); err != nil {
		return err
	}
	say.Printf("2. A client writes %d keys over mutual TLS.", keys)
	if err := withClient(machines[0], func(c *clientv3.Client) error { return write(ctx, c) }); err != nil {
		return err
	}
	say.Print("3. " + victim.Member + " loses its disk, and boots again.")
	victim.stop()
	if err := os.RemoveAll(victim.Root.Path(dataDir)); err != nil {
		return err
	}
	if err := boot(ctx, say, machines, victim); err != nil {
		return err
	}
	say.Print("4. Each member is asked for the keys.")
	for _, m := range machines {
		if err := withClient(m, func(c *clientv3.Client) error { return check(ctx, c) }); err != nil {
			return fmt.Errorf("member %s: %w", m.Member, err)
		}
		say.line(m.Member, fmt.Sprintf("all %d keys intact", keys))
	}
	return nil
}

// boot starts some machines, and waits until all vote.
func boot(ctx context.Context, say narrator, all []*machine, booting ...*machine) error {
	began := time.Now()
	waiting, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	for _, m := range booting {
		m.agent = &node.Agent{Options: m.Options}
		m.stop = admin.Background(ctx, m.agent, func(err error) { fail(fmt.Errorf("the agent of %s has ended: %w", m.Member, err)) })
	}
	for _, m := range all {
		if err := m.awaitVoting(waiting); err != nil {
			return err
		}
	}
	say.line("", fmt.Sprintf("all three vote after %.1f s", time.Since(began).Seconds()))
	return nil
}

func withClient(m *machine, use func(*clientv3.Client) error) error {
	tlsConfig, err := pki.New(m.Root, m.agent.Settings().Config.Clusters[0].PKI, nil).ClientTLS()
	if err != nil {
		return err
	}
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{m.clientURL}, TLS: tlsConfig, Logger: zap.NewNop()})
	if err != nil {
		return err
	}
	return errors.Join(use(client), client.Close())
}

func pair(i int) (key, value string) {
	return fmt.Sprintf("%s%03d", prefix, i), fmt.Sprint("value ", i)
}

func write(ctx context.Context, client *clientv3.Client) error {
	for i := range keys {
		key, value := pair(i)
		// etcd's client does not repeat a write that an election has dropped.
		if err := admin.Await(ctx, 30*time.Second, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
			defer cancel()
			_, err := client.Put(ctx, key, value)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

func check(ctx context.Context, client *clientv3.Client) error {
	response, err := client.Get(ctx, prefix, clientv3.WithPrefix())
	if err != nil {
		return err
	}
	if len(response.Kvs) != keys {
		return fmt.Errorf("it holds %d keys of %d", len(response.Kvs), keys)
	}
	for i, kv := range response.Kvs {
		if key, value := pair(i); string(kv.Key) != key || string(kv.Value) != value {
			return fmt.Errorf("it holds %s=%q where %s=%q was written", kv.Key, kv.Value, key, value)
		}
	}
	return nil
}
