package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/kopslab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const dropIn = "etcdboot-kops"

var mainOnly = []kopslab.Key{kopslab.Main}

// kopsSite is a control plane whose machines can run the drop-in.
type kopsSite struct {
	*kopslab.Site
	t    *testing.T
	main *kopslab.Etcd
}

// newKopsSite launches every member with an image. The packaged one runs in `make test-vm`.
func newKopsSite(t *testing.T, o kopslab.Options, image string) *kopsSite {
	t.Parallel()
	o.Grace, o.Flags = 5*time.Second, append(o.Flags, "--discovery-poll-interval=1s")
	s := &kopsSite{Site: kopslab.New(t, o), t: t}
	const agent = "/usr/bin/etcdboot"
	s.AddImage(dropIn, kopslab.Image{
		Programs: map[string]string{agent: need.Agent(t)},
		Links:    map[string]string{"/go-runner": agent, "/ko-app/etcd-manager": agent, "/etcd-manager": agent, "/bin/sh": agent},
		Dir:      dirWithTmp(t),
	})
	s.main = s.Etcd(kopslab.Main)
	for _, member := range s.Options.Members {
		s.Launch(member, image)
	}
	return s
}

func dirWithTmp(t *testing.T) string {
	dir := t.TempDir()
	if err := os.Mkdir(dir+"/tmp", 0o755); err != nil {
		t.Fatal(err)
	}
	return dir
}

// roll replaces machines one by one, as `kops rolling-update` does, under load. The members stay the same.
func (s *kopsSite) roll(image string, members ...string) {
	s.t.Helper()
	before := s.WaitAllHealthy()
	for _, member := range members {
		var loads []*lab.Load
		for _, e := range s.Etcds() {
			loads = append(loads, e.StartLoad())
		}
		s.Machine(member).Terminate()
		s.Launch(member, image)
		if after := s.WaitAllHealthy(); !reflect.DeepEqual(after, before) {
			s.t.Fatalf("with %s on %s the members are %v, want %v", member, image, after, before)
		}
		for _, load := range loads {
			if load.Stop(); load.Acknowledged() == 0 {
				s.t.Errorf("no write was acknowledged while %s was replaced", member)
			}
		}
	}
	for _, e := range s.Etcds() {
		e.CheckKeys()
	}
}

// flood writes many keys at once, and then reads their number back through every member that the returned function finds.
func (s *kopsSite) flood(e *kopslab.Etcd, count int) (check func()) {
	client := e.Client()
	e.WriteKeys(1)
	var writers errgroup.Group
	writers.SetLimit(200)
	for i := range count {
		writers.Go(func() (err error) {
			for range 20 {
				ctx, cancel := context.WithTimeout(s.t.Context(), 10*time.Second)
				_, err = client.Put(ctx, fmt.Sprint("/flood/", i), "x")
				if cancel(); err == nil {
					break
				}
				time.Sleep(time.Second)
			}
			return err
		})
	}
	if err := writers.Wait(); err != nil {
		s.t.Fatal(err)
	}
	return func() {
		for _, m := range s.Machines() {
			e.Try(m.Name+" has the flood", func(ctx context.Context) error {
				read, err := e.Client(m.Node).Get(ctx, "/flood/", clientv3.WithPrefix(), clientv3.WithCountOnly())
				if err == nil && read.Count != int64(count) {
					err = fmt.Errorf("it has %d keys of %d", read.Count, count)
				}
				return err
			})
		}
	}
}

func (s *kopsSite) etcdboot(member string, arguments ...string) lab.Result {
	return s.Machine(member).Pod(kopslab.Main).Exec(append([]string{"/usr/bin/etcdboot"}, arguments...)...)
}

// waitQuiet waits for what the docs ask before going back.
func (s *kopsSite) waitQuiet() {
	s.t.Helper()
	for _, e := range s.Etcds() {
		s.Eventually("status is healthy, with no warning", func() error {
			status := s.Machines()[0].Pod(e.Key).Exec("/usr/bin/etcdboot", "status")
			if status.Code != 0 || strings.Contains(strings.ToLower(status.Stdout), "warning") {
				return errors.New(status.String())
			}
			return nil
		})
	}
}

func (s *kopsSite) waitVersion(version string) {
	s.t.Helper()
	for _, m := range s.Machines() {
		s.Try(m.Name+" runs etcd "+version, func(ctx context.Context) error {
			client := s.Client(m.Node)
			status, err := client.Status(ctx, client.Endpoints()[0])
			if err == nil && status.Version != version {
				err = errors.New("it runs " + status.Version)
			}
			return err
		})
	}
}
