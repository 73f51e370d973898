package member

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/volume"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// dataDirArgument is how kubeadm writes the flag. Its paths are the same in the pod as on the host.
var dataDirArgument = regexp.MustCompile(`(?m)^\s*- ["']?--data-dir=([^\s"']+)`)

// strayDataDir is where another tool's manifest keeps etcd's data, if that is not the configured place.
func strayDataDir(root hostfs.Root, c config.Cluster) (string, error) {
	if c.Membership != config.MembershipExternal {
		return "", nil
	}
	manifest, err := os.ReadFile(root.Path(c.Etcd.Manifest))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if found := dataDirArgument.FindSubmatch(manifest); found != nil && root.Path(string(found[1])) != root.Path(c.DataDir) {
		return path.Clean(string(found[1])), nil
	}
	return "", nil
}

// externalObstacle explains a disk that stays blank although its owner has set etcd up.
func (m *Member) externalObstacle(v *View) decide.Obstacle {
	if v.Facts.Self.Disk == decide.Intact {
		return decide.Obstacle{}
	}
	// This only improves the reason for a wait.
	stray, _ := strayDataDir(m.root, m.Cluster)
	if stray == "" {
		return decide.Obstacle{}
	}
	return decide.Obstacle{
		Reason: fmt.Sprintf("%s keeps etcd's data in %s, and the agent's dataDir is %s, so the member is not guarded or backed up", m.Cluster.Etcd.Manifest, stray, m.Cluster.DataDir),
		Next:   "set etcd.local.dataDir in kubeadm's ClusterConfiguration and replace this node; or, to leave the data where it is, make that the agent's dataDir, without a volume",
	}
}

// guardMountPoint keeps an etcd that is not the agent's off the root disk.
func (m *Member) guardMountPoint() {
	if c := m.Cluster; c.Membership == config.MembershipExternal && m.daemon() {
		m.warnErr("guard", volume.Guard(m.root, c.Volume.MountPoint, c.DataDir))
	}
}

// externalAddress is where the cluster lists this member, so that the agents find each other
// with no 'members'. Until that is known, kubeadm's etcd is reached on loopback.
func (m *Member) externalAddress(ctx context.Context, rec record.Volume) string {
	for _, member := range rec.Members {
		if host := hostOf(member.PeerURL); member.ID == rec.Launch.MemberID && m.lookUp(ctx, host).answer == decide.Yes {
			return host
		}
	}
	return "127.0.0.1"
}

// ExplainCertificates keeps an operator from making a CA that another tool is about to make.
func (t tools) ExplainCertificates(err error) error {
	var missing *fs.PathError
	if t.Cluster.Membership == config.MembershipExternal && errors.Is(err, fs.ErrNotExist) && errors.As(err, &missing) {
		return fmt.Errorf("%s is missing; kubeadm makes the CA when it sets this node up, so do not run 'etcdboot pki init'", missing.Path)
	}
	return err
}
