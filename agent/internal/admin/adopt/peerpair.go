package adopt

import (
	"fmt"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

// peerPair is the files with which the old tool's etcd talks to its peers.
type peerPair struct {
	Cert string `json:"cert"`
	Key  string `json:"key"`
}

func peerPairsOf(members []*oldMember) map[string]peerPair {
	pairs := map[string]peerPair{}
	for _, m := range members {
		pairs[m.cluster] = peerPair{m.flags["peer-cert-file"], m.flags["peer-key-file"]}
	}
	return pairs
}

// checkPeersAdmit keeps a member from going back to a certificate that the others have since closed their ports to.
func (a adoptee) checkPeersAdmit(old peerPair) error {
	if old.Cert == "" || etcd.RestrictsPeers(a.cluster.Etcd.Flags) || !pki.ForCluster(a.root, a.cluster, nil).ShutsOut(old.Cert) {
		return nil
	}
	return fmt.Errorf("the members admit only peer certificates that cover %s, and %s does not; on every node set the cluster's pki.peer to {cert: %[2]s, key: %s}, "+
		"wait until the members have restarted, and run this again", etcd.PeerMark, old.Cert, old.Key)
}
