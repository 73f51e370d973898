package admin

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/member"
)

// authTimeout outlasts the 7 s after which etcd gives a request up.
const authTimeout = 10 * time.Second

// Administrator is who may change etcd's users.
type Administrator struct {
	// Certificate, if set, is used in place of a password.
	Certificate *tls.Certificate
	// Login is called only if a password is needed.
	Login func() (client.Login, error)
}

// AgentUser is who the agent is to etcd's authentication.
func AgentUser(v member.View) (string, error) {
	user, err := v.Etcd.User()
	if err != nil {
		return "", fmt.Errorf("this node has no client certificate to name the user: %w; run this as root on a member", v.ExplainCertificates(err))
	} else if user == "" {
		return "", decide.CheckAccess(decide.Nameless, user)
	}
	return user, nil
}

// SetUpUser gives a user the root role, and checks that etcd then lets the agent in. Doing it again changes nothing.
func SetUpUser(ctx context.Context, v member.View, user string, by Administrator) error {
	address, access, err := askAccess(ctx, v)
	if err != nil {
		return err
	}
	granting, login := v.Etcd, client.Login{}
	switch {
	case access == decide.FullAccess:
		// Authentication may be off for now, and the agent's own certificate then does.
	case access == decide.Nameless:
		return decide.CheckAccess(access, user)
	case by.Certificate != nil:
		granting = client.NewClient(func() (*tls.Config, error) {
			config, err := v.PKI.ClientTLS()
			if err == nil {
				config = config.Clone()
				config.Certificates, config.GetClientCertificate = []tls.Certificate{*by.Certificate}, nil
			}
			return config, err
		}, v.Dial)
	default:
		if login, err = by.Login(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, authTimeout)
	defer cancel()
	if err = granting.GrantRoot(ctx, address, user, login); errors.Is(err, client.ErrLogin) {
		return fmt.Errorf("etcd does not accept that password for the user %q; try again, name another with --user, or pass --cert and --key", login.User)
	} else if err != nil {
		if _, denied := decide.Denial(err.Error()); denied {
			return errors.New("only a user with etcd's root role may do this, and that one lacks it; name another with --user, or pass its --cert and --key")
		}
		return fmt.Errorf("cannot set up the user %q at %s: %w; see 'etcdboot status', and run this again", user, address, err)
	}
	if access, err = v.Etcd.Access(ctx, address); err != nil {
		return fmt.Errorf("the user %q is set up, but etcd does not say whether it lets the agent in: %w; see 'etcdboot status'", user, err)
	}
	v.WakeAgent(ctx)
	return decide.CheckAccess(access, user)
}

// askAccess finds a member that answers. A probe does not tell: some releases of etcd 3.6 turn it down too.
func askAccess(ctx context.Context, v member.View) (address string, access decide.Access, err error) {
	var addresses []string
	for _, p := range v.Probes {
		if p.Members != nil {
			addresses = append(addresses, p.Address)
		}
	}
	if v.Self.Name != "" {
		addresses = append(addresses, v.ClientAddresses()...)
	}
	for _, m := range v.Cluster.Members {
		addresses = append(addresses, etcd.HostPort(m.Address, v.Cluster.Ports.Client))
	}
	err = errors.New("none is configured")
	for _, address := range addresses {
		ctx, cancel := context.WithTimeout(ctx, decide.AskTimeout)
		access, err = v.Etcd.Access(ctx, address)
		if cancel(); err == nil {
			return address, access, nil
		}
	}
	return "", 0, fmt.Errorf("no member's etcd answers: %w; run 'etcdboot status'", err)
}

// SetUpUserIn writes a copy of a snapshot file in which a user has the root role.
func SetUpUserIn(snapshot, out, user string) error {
	err := backup.CopyAdmitting(snapshot, out, user)
	switch {
	case errors.Is(err, backup.ErrAdmitted):
		return fmt.Errorf("%s lets the user %q in already, so no copy was written; restore it as it is", snapshot, user)
	case errors.Is(err, backup.ErrDamaged):
		return fmt.Errorf("%w; 'etcdboot snapshot export' writes a plain file of a snapshot that is compressed or in the store", err)
	}
	return err
}
