package adopt

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

const requestTimeout = 5 * time.Second

// place is where a member's etcd is found. The journal keeps it.
type place struct {
	Cluster   string `json:"cluster"`
	Member    string `json:"member"`
	DataDir   string `json:"dataDir"`
	ClientURL string `json:"clientURL"`
	// Names are the members' addresses, until the host knows them.
	Names map[string]netip.Addr `json:"names,omitempty"`
	// Version is the one that the old tool ran.
	Version etcd.Version `json:"version"`
	// ServerCert is the one with which the old tool's etcd serves clients.
	ServerCert string `json:"serverCert,omitempty"`
	// Binary is the old tool's etcd, if that is a file on the host.
	Binary string `json:"binary,omitempty"`
	// Ownership is put back by a revert.
	Ownership *ownership `json:"ownership,omitempty"`
	// Tuning goes from the old unit to the agent's.
	Tuning []string `json:"tuning,omitempty"`

	// members are the cluster's. Only the run that begins an adoption needs them.
	members []config.Member
}

// adoptee talks to this node's member of one cluster, and to its peers.
type adoptee struct {
	place
	root hostfs.Root
	pki  *pki.Manager
	// cluster is what the agent will run it on, once that is known.
	cluster config.Cluster
	// mustRun is true while its settings are read from its process, so that stopping it is no way on.
	mustRun bool
}

func addressOf(url string) string {
	return strings.TrimSuffix(strings.TrimPrefix(url, "https://"), "/")
}

func probe(ctx context.Context, c *client.Client, url string) (decide.Probe, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return c.Probe(ctx, addressOf(url))
}

func (a adoptee) database() string { return a.root.Path(a.DataDir, "member", "snap", "db") }

func (a adoptee) checkStopped(context.Context) error {
	running, err := hostfs.IsLocked(a.database())
	if running {
		return fmt.Errorf("etcd still runs on %s", a.DataDir)
	}
	return err
}

func (a adoptee) checkServes(ctx context.Context) error {
	c := client.NewClient(a.pki.ClientTLS, a.dial)
	defer c.Close()
	if p, err := probe(ctx, c, a.ClientURL); p.Members == nil {
		return fmt.Errorf("%s does not serve: %w", a.Member, cmp.Or(err, errors.New("it answers no linearizable read")))
	}
	return nil
}

// view is the cluster as this member knows it, with or without quorum.
type view struct {
	members []*pb.Member
	running bool
	// version has no patch when etcd is stopped.
	version etcd.Version
}

func (a adoptee) view(ctx context.Context) (view, error) {
	if running, err := hostfs.IsLocked(a.database()); err != nil {
		return view{}, err
	} else if running {
		v, err := a.viewFromEtcd(ctx)
		if err == nil {
			return v, nil
		}
		if access, is := decide.Denial(err.Error()); is {
			return view{}, a.explain(access)
		}
		// An etcd that is stopping closes its ports before its database.
		if admin.Await(ctx, 2*time.Second, a.checkStopped) != nil {
			advice := "repair it, or stop it and run this again"
			if a.mustRun {
				advice = "mend that and run this again"
			}
			return view{}, fmt.Errorf("etcd is running but does not answer at %s: %w; %s", a.ClientURL, err, advice)
		}
	}
	return a.viewFromDisk()
}

// viewFromEtcd reads what a probe leaves out: the list of a member with no quorum, and every URL in it.
func (a adoptee) viewFromEtcd(ctx context.Context) (view, error) {
	conn, err := client.NewClient(a.pki.ClientTLS, a.dial).Dial(addressOf(a.ClientURL))
	if err != nil {
		return view{}, err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	status, statusErr := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	list, listErr := pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{})
	version, err := etcd.ParseVersion(status.GetVersion())
	return view{list.GetMembers(), true, version}, cmp.Or(statusErr, listErr, err)
}

// readDatabase is for a stopped etcd.
func (a adoptee) readDatabase(read func(*bolt.Tx) error) error {
	db, err := bolt.Open(a.database(), 0, &bolt.Options{ReadOnly: true, Timeout: requestTimeout})
	if err != nil {
		return fmt.Errorf("read etcd's database: %w", err)
	}
	defer func() { _ = db.Close() }()
	return db.View(read)
}

func (a adoptee) viewFromDisk() (v view, err error) {
	err = a.readDatabase(func(tx *bolt.Tx) error {
		members, cluster := tx.Bucket(schema.Members.Name()), tx.Bucket(schema.Cluster.Name())
		if members == nil || cluster == nil {
			return fmt.Errorf("%s holds no member list; start the old etcd once, then run this again", a.database())
		}
		v.version, _ = etcd.ParseVersion(string(cluster.Get(schema.ClusterClusterVersionKeyName)))
		return members.ForEach(func(_, encoded []byte) error {
			v.members = append(v.members, &pb.Member{})
			return json.Unmarshal(encoded, v.members[len(v.members)-1])
		})
	})
	return v, err
}
