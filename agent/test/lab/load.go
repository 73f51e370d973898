package lab

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// KeyPrefix holds every key that WriteKeys and a Load write.
const KeyPrefix = "/lab/"

// WriteKeys writes new keys through these nodes, or any member, and remembers them for CheckKeys.
func (c *Cluster) WriteKeys(count int, through ...*Node) {
	c.t.Helper()
	for range count {
		c.WriteValue(time.Now().String(), through...)
	}
}

// WriteValue is WriteKeys for one value. It returns the key.
func (c *Cluster) WriteValue(value string, through ...*Node) string {
	c.t.Helper()
	key := fmt.Sprintf("%skey/%06d", KeyPrefix, len(c.written))
	c.Try("a write is acknowledged", func(ctx context.Context) error {
		_, err := c.Client(through...).Put(ctx, key, value)
		return err
	})
	c.written[key] = value
	return key
}

// CheckKeys fails the test unless each of these nodes, or each member, serves every acknowledged write.
func (c *Cluster) CheckKeys(nodes ...*Node) {
	c.t.Helper()
	if len(c.written) == 0 {
		c.t.Fatal("no write was acknowledged, so there is nothing to check")
	}
	for _, n := range c.orMembers(nodes) {
		missing := maps.Clone(c.written)
		c.Try(n.Name+" serves a read", func(ctx context.Context) error {
			response, err := c.Client(n).Get(ctx, KeyPrefix, clientv3.WithPrefix())
			if err != nil {
				return err
			}
			for _, pair := range response.Kvs {
				if missing[string(pair.Key)] == string(pair.Value) {
					delete(missing, string(pair.Key))
				}
			}
			return nil
		})
		for key := range missing {
			c.t.Fatalf("%s lost %d of %d acknowledged writes, such as %s", n.Name, len(missing), len(c.written), key)
		}
	}
}

// Load writes new keys through every member until it is stopped.
type Load struct {
	cluster *Cluster
	cancel  context.CancelFunc
	writers sync.WaitGroup

	mutex        sync.Mutex
	acknowledged map[string]string
}

// StartLoad starts one writer for each of these nodes, or each member.
func (c *Cluster) StartLoad(nodes ...*Node) *Load {
	c.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	load := &Load{cluster: c, cancel: cancel, acknowledged: map[string]string{}}
	c.t.Cleanup(func() {
		cancel()
		load.writers.Wait()
	})
	for _, n := range c.orMembers(nodes) {
		client, prefix := c.Client(n), fmt.Sprintf("%sload/%x/%s/", KeyPrefix, time.Now().UnixNano(), n.Name)
		load.writers.Go(func() { load.write(ctx, client, prefix) })
	}
	return load
}

func (l *Load) write(ctx context.Context, client *clientv3.Client, prefix string) {
	const pace = 50 * time.Millisecond
	for i := 0; ctx.Err() == nil; i++ {
		key, value := fmt.Sprint(prefix, i), fmt.Sprint("value-", i)
		attempt, cancel := context.WithTimeout(ctx, requestTimeout)
		_, err := client.Put(attempt, key, value)
		cancel()
		if err == nil {
			l.mutex.Lock()
			l.acknowledged[key] = value
			l.mutex.Unlock()
		}
		time.Sleep(pace)
	}
}

// Acknowledged counts the writes that have succeeded so far.
func (l *Load) Acknowledged() int {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return len(l.acknowledged)
}

// Stop ends the load, and adds its acknowledged writes to those that CheckKeys checks.
func (l *Load) Stop() {
	l.cancel()
	l.writers.Wait()
	l.Remember()
}

// Remember adds the writes acknowledged so far to those that CheckKeys checks.
func (l *Load) Remember() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	maps.Copy(l.cluster.written, l.acknowledged)
}

// Written counts the acknowledged writes that CheckKeys checks.
func (c *Cluster) Written() int { return len(c.written) }
