package adopt

import (
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

// checkOldCertificates fails unless the old tool's etcd would still be accepted by clients and peers.
func (j *journal) checkOldCertificates(a adoptee) (problems error) {
	// It issues new ones at every start.
	if j.Manager == etcdManager {
		return nil
	}
	files := a.pki.Files()
	for _, old := range []struct{ cert, ca, kubeadmName string }{
		{a.ServerCert, files.Server.CA, "etcd-server"},
		{j.PeerPairs[a.Cluster].Cert, files.Peer.CA, "etcd-peer"},
	} {
		// The journal of an earlier release names neither.
		if old.cert == "" {
			continue
		}
		if err := decide.CheckOldCertificate(readOldCertificate(a.root, old.cert, old.ca), time.Now()); err != nil {
			advice := "renew it"
			if j.From == Kubeadm {
				advice = "run 'kubeadm certs renew " + old.kubeadmName + "'"
			}
			problems = errors.Join(problems, fmt.Errorf("%w, and the old etcd would start on it; %s, then run this again", err, advice))
		}
	}
	return problems
}

func readOldCertificate(root hostfs.Root, file, caFile string) decide.OldCertificate {
	chain, err := pki.ReadCertificates(root.Path(file))
	if err != nil {
		return decide.OldCertificate{File: file, Unreadable: err}
	}
	old := decide.OldCertificate{File: file, End: chain[0].NotAfter, Trusted: decide.Unknown}
	if cas, err := pki.ReadCertificates(root.Path(caFile)); err == nil {
		old.Trusted = decide.Yes
		if _, err := chain[0].Verify(x509.VerifyOptions{Roots: poolOf(cas), Intermediates: poolOf(chain[1:]), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}); err != nil {
			old.Trusted = decide.No
		}
	}
	return old
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range certificates {
		pool.AddCert(c)
	}
	return pool
}
