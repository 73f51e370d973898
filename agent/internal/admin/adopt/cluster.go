package adopt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

const (
	requestTimeout = 5 * time.Second
	// turnKey holds the name of the one member that is being stopped.
	turnKey = "/etcdboot/adopt"
)

// place is where a member's etcd is found. The journal keeps it.
type place struct {
	Cluster   string `json:"cluster"`
	Member    string `json:"member"`
	DataDir   string `json:"dataDir"`
	ClientURL string `json:"clientURL"`
	// Version is the one that the old tool ran.
	Version etcd.Version `json:"version"`
}

// local talks to this node's member of one cluster, and to its peers.
type local struct {
	place
	root hostfs.Root
	pki  *pki.Manager
}

func newLocal(root hostfs.Root, p place, c config.PKI, fetch pki.Fetch) local {
	return local{p, root, pki.New(root, c, fetch)}
}

func (l local) running() (bool, error) { return isLocked(databasePath(l.root, l.DataDir)) }

func (l local) checkStopped(context.Context) error {
	running, err := l.running()
	if running {
		return fmt.Errorf("etcd still runs on %s", l.DataDir)
	}
	return err
}

// call runs one request against one member.
func (l local) call(ctx context.Context, url string, request func(context.Context, *clientv3.Client) error) error {
	credentials, err := l.pki.ClientTLS()
	if err != nil {
		return err
	}
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{url}, TLS: credentials, Logger: zap.NewNop()})
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := request(ctx, client); err != nil {
		return fmt.Errorf("%s: %w", url, err)
	}
	return nil
}

// read is linearizable. The raw client fails at once, and says why, where etcd's own would retry in silence.
func (l local) read(ctx context.Context, url string) (header *pb.ResponseHeader, err error) {
	err = l.call(ctx, url, func(ctx context.Context, client *clientv3.Client) error {
		response, err := pb.NewKVClient(client.ActiveConnection()).Range(ctx, &pb.RangeRequest{Key: []byte(turnKey)})
		header = response.GetHeader()
		return err
	})
	return header, err
}

// view is the cluster as this member knows it.
type view struct {
	members []*pb.Member
	// clusterID and memberID are known only while etcd runs.
	clusterID, memberID uint64
	// version has no patch when etcd is stopped.
	version etcd.Version
}

func (l local) view(ctx context.Context) (v view, err error) {
	if running, err := l.running(); err != nil {
		return view{}, err
	} else if !running {
		return l.viewFromDisk()
	}
	err = l.call(ctx, l.ClientURL, func(ctx context.Context, client *clientv3.Client) error {
		status, err := pb.NewMaintenanceClient(client.ActiveConnection()).Status(ctx, &pb.StatusRequest{})
		if err != nil {
			return err
		}
		list, err := pb.NewClusterClient(client.ActiveConnection()).MemberList(ctx, &pb.MemberListRequest{})
		if err != nil {
			return err
		}
		v = view{members: list.Members, clusterID: status.Header.ClusterId, memberID: status.Header.MemberId}
		v.version, err = etcd.ParseVersion(status.Version)
		return err
	})
	if err == nil {
		return v, nil
	}
	// An etcd that is stopping closes its ports before its database.
	if await(ctx, 2*time.Second, l.checkStopped) == nil {
		return l.viewFromDisk()
	}
	return view{}, fmt.Errorf("etcd is running but does not answer: %w; repair it, or stop it and run this again", err)
}

func (l local) viewFromDisk() (v view, err error) {
	db, err := bolt.Open(databasePath(l.root, l.DataDir), 0, &bolt.Options{ReadOnly: true, Timeout: requestTimeout})
	if err != nil {
		return view{}, fmt.Errorf("read the member list: %w", err)
	}
	defer func() { _ = db.Close() }()
	err = db.View(func(tx *bolt.Tx) error {
		members, cluster := tx.Bucket(schema.Members.Name()), tx.Bucket(schema.Cluster.Name())
		if members == nil || cluster == nil {
			return fmt.Errorf("%s holds no member list; start the old etcd once, then run this again", db.Path())
		}
		v.version, _ = etcd.ParseVersion(string(cluster.Get(schema.ClusterClusterVersionKeyName)))
		return members.ForEach(func(_, encoded []byte) error {
			v.members = append(v.members, &pb.Member{})
			return json.Unmarshal(encoded, v.members[len(v.members)-1])
		})
	})
	return v, err
}

// checkQuorum returns the client URL of a voter that will still serve once this member has stopped.
// It returns "" where there can be none, or where this member is stopped already.
func (l local) checkQuorum(ctx context.Context, allowDowntime bool) (string, error) {
	if running, err := l.running(); err != nil || !running {
		return "", err
	}
	v, err := l.view(ctx)
	if err != nil || v.memberID == 0 {
		return "", err
	}
	voters := slices.DeleteFunc(v.members, func(m *pb.Member) bool { return m.IsLearner })
	needed := len(voters)/2 + 1
	others := slices.DeleteFunc(voters, func(m *pb.Member) bool { return m.ID == v.memberID })
	if len(others) < needed {
		if allowDowntime {
			return "", nil
		}
		return "", fmt.Errorf("cluster %s has too few voters to serve while %s restarts; to accept that, pass --allow-downtime", l.Cluster, l.Member)
	}
	problems := make([]error, len(others))
	var asking sync.WaitGroup
	for i, m := range others {
		asking.Go(func() { problems[i] = l.checkVoter(ctx, m, v.clusterID) })
	}
	asking.Wait()
	answered := len(slices.DeleteFunc(slices.Clone(problems), func(err error) bool { return err != nil }))
	if answered < needed {
		return "", fmt.Errorf("stopping %s would cost cluster %s its quorum: %d other voters answer, and %d must; bring them back, then run this again\n%w",
			l.Member, l.Cluster, answered, needed, errors.Join(problems...))
	}
	return remoteURL(others[slices.Index(problems, nil)]), nil
}

// remoteURL skips the loopback URLs that some tools advertise too.
func remoteURL(m *pb.Member) string {
	for _, url := range m.ClientURLs {
		if !strings.Contains(url, "//127.0.0.1:") && !strings.Contains(url, "//localhost:") {
			return url
		}
	}
	return m.ClientURLs[0]
}

func (l local) checkVoter(ctx context.Context, m *pb.Member, clusterID uint64) error {
	if len(m.ClientURLs) == 0 {
		return fmt.Errorf("member %x has never started", m.ID)
	}
	header, err := l.read(ctx, remoteURL(m))
	if err != nil {
		return fmt.Errorf("%s: %w", m.Name, err)
	}
	if header.ClusterId != clusterID || header.MemberId != m.ID {
		return fmt.Errorf("%s: another member answers at %s", m.Name, remoteURL(m))
	}
	return nil
}

// takeTurn makes sure that the cluster can spare this member, and that no other node decides
// the same before it has stopped. The turn ends with release, or by itself after limit.
func (l local) takeTurn(ctx context.Context, allowDowntime bool, limit time.Duration) (release func(), err error) {
	peer, err := l.checkQuorum(ctx, allowDowntime)
	if err != nil || peer == "" {
		return func() {}, err
	}
	var lease clientv3.LeaseID
	release = func() {
		_ = l.call(context.WithoutCancel(ctx), peer, func(ctx context.Context, client *clientv3.Client) error {
			_, err := client.Revoke(ctx, lease)
			return err
		})
	}
	err = l.call(ctx, peer, func(ctx context.Context, client *clientv3.Client) error {
		granted, err := client.Grant(ctx, int64((limit + time.Minute).Seconds()))
		if err != nil {
			return err
		}
		lease = granted.ID
		put := clientv3.OpPut(turnKey, l.Member, clientv3.WithLease(lease))
		// A run that was killed left the turn in this member's name.
		ours := clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Value(turnKey), "=", l.Member)}, []clientv3.Op{put}, nil)
		result, err := client.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(turnKey), "=", 0)).Then(put).Else(clientv3.OpGet(turnKey), ours).Commit()
		if err == nil && !result.Succeeded && !result.Responses[1].GetResponseTxn().Succeeded {
			err = fmt.Errorf("member %q is being stopped; run this again when it is back", result.Responses[0].GetResponseRange().Kvs[0].Value)
		}
		return err
	})
	if err == nil {
		// The last holder may have stopped its member between the first check and now.
		_, err = l.checkQuorum(ctx, allowDowntime)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}
