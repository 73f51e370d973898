package decide

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// CheckManagerState fails unless etcd-manager has left a member that serves its clients from data/TOKEN.
func CheckManagerState(s record.ManagerState) error {
	switch {
	case s.Quarantined:
		return errors.New("the member is quarantined, as during an upgrade or a restore")
	case s.Token == "" || strings.ContainsAny(s.Token, "./"):
		return fmt.Errorf("found the cluster token %q, expected the name of a data directory", s.Token)
	}
	return nil
}

// KopsClusterOf finds which of kops's clusters a member is of, given whether each one's peer CA signed its certificate.
// If that does not single one out, the name does: only main's members lack their cluster in theirs.
func KopsClusterOf(member string, signedBy map[string]bool) string {
	var signers []string
	named := ""
	for cluster, signed := range signedBy {
		if signed {
			signers = append(signers, cluster)
		}
		if strings.HasPrefix(member, "etcd-"+cluster+"-") && len(cluster) > len(named) {
			named = cluster
		}
	}
	if len(signers) == 1 {
		return signers[0]
	}
	return cmp.Or(named, "main")
}

// CheckManagerResumes fails unless etcd-manager would start this member, from data/TOKEN.
func CheckManagerResumes(s record.ManagerState, token, member string) error {
	if err := CheckManagerState(s); err != nil {
		return err
	}
	if s.Token != token {
		return fmt.Errorf("it names the data directory %q, expected %q", s.Token, token)
	}
	if _, listed := s.Node(member); !listed {
		return fmt.Errorf("it does not list the member %q", member)
	}
	return nil
}
