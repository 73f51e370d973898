package adopt

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/admin/adopt/adopttest"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

func TestOnlyTheKeyThatSignedACertificateReplacesIt(t *testing.T) {
	const dir = "/etc/etcd/pki/"
	h := newHost(t)
	h.start(h.Etcdadm())()
	o, other := h.options(Etcdadm), adopttest.NewCA(t)
	o.Binary = "/etcd"
	resign := func(file string) {
		old, err := os.ReadFile(h.Root.Path(file))
		h.must(err)
		h.Write(file, other.Resign(t, string(old), time.Now().Add(time.Hour)))
	}
	described := func() string {
		c, _ := h.dryRun(o)
		p := c.Clusters[0].PKI
		return fmt.Sprintf("key %s, server %s, peer %s", p.CAKey, p.Server.Cert, p.Peer.Cert)
	}
	h.Write(dir+"ca.crt", h.CA.Cert+other.Cert)
	wantEqual(t, described(), "key "+dir+"ca.key, server , peer ")
	resign(dir + "peer.crt")
	wantEqual(t, described(), "key "+dir+"ca.key, server , peer "+dir+"peer.crt")
	resign(dir + "server.crt")
	wantEqual(t, described(), "key , server "+dir+"server.crt, peer "+dir+"peer.crt")
	h.Write(dir+"ca.crt", h.CA.Cert)
	h.wantRefusal(o, "no CA in "+dir+"ca.crt signed "+dir+"server.crt")
}

func TestWithAuthenticationOnTheAgentMustBeRoot(t *testing.T) {
	for _, release := range []string{"3.4", version, "3.7.4"} {
		t.Run(release, func(t *testing.T) {
			h := newHost(t)
			h.Version = release
			old := h.Etcdadm()
			stop := h.start(old)
			o := h.options(Etcdadm)
			o.Image = "example.com/etcd"
			// The member's own certificate is the user etcd-a.
			own := pki.New(h.Root, config.PKI{CACert: old.Flags["trusted-ca-file"], Dir: "/absent", Server: keyPair("/etc/etcd/pki/server")}, nil)
			conn, err := client.NewClient(own.ClientTLS, adoptee{}.dial).Dial(fmt.Sprint("127.0.0.1:", h.ClientPort))
			h.must(err)
			defer func() { _ = conn.Close() }()
			auth := pb.NewAuthClient(conn)
			must := func(_ any, err error) { h.must(err) }
			add := func(user string) {
				must(auth.UserAdd(t.Context(), &pb.AuthUserAddRequest{Name: user, Options: &authpb.UserAddOptions{NoPassword: true}}))
			}
			grant := func(user string) {
				must(auth.UserGrantRole(t.Context(), &pb.AuthUserGrantRoleRequest{User: user, Role: "root"}))
			}
			for _, user := range []string{"root", "etcd-a"} {
				add(user)
				grant(user)
			}
			must(auth.AuthEnable(t.Context(), &pb.AuthEnableRequest{}))

			const advice = `etcdctl user grant-role "etcdboot" root`
			h.wantRefusal(o, advice)
			add("etcdboot")
			h.wantRefusal(o, advice)
			stop()
			h.wantRefusal(o, advice)
			stop = h.start(old)
			h.must(admin.Await(t.Context(), time.Minute, func(ctx context.Context) error {
				_, err := auth.UserList(ctx, &pb.AuthUserListRequest{})
				return err
			}))
			grant("etcdboot")
			// This one comes after the check.
			h.wantRefusal(o, "no systemd to stop it")
			stop()
			h.dryRun(o)
		})
	}
}
