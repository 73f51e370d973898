package decide

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// ManagerFiles are what says where the data is on a kops volume. Each name is a token: a directory under data/.
type ManagerFiles struct {
	State record.ManagerState
	// Linked is where the data directory leads, if it leads anywhere.
	Linked string
	// Logs are the directories that hold an etcd's log.
	Logs []string
}

// ChooseToken names the directory that holds the member, or will. etcd-manager's word comes first, since it may have run since the agent did.
func ChooseToken(f ManagerFiles, fresh record.Token) (string, error) {
	const handBack = "set manager.image back, and let etcd-manager bring this member up first"
	others := slices.DeleteFunc(slices.Clone(f.Logs), func(token string) bool { return token == f.Linked })
	switch token := f.State.Token; {
	case f.State.Quarantined:
		return "", errors.New("etcd-manager has left the member quarantined, so the cluster's first start, a restore or an upgrade is half done; " + handBack)
	case strings.ContainsAny(token, "./"):
		return "", fmt.Errorf("etcd-manager's state has the token %q, expected the name of a data directory; %s", token, handBack)
	case token != "":
		return token, nil
	case len(others) > 0:
		return "", fmt.Errorf("data/%s on the volume holds an etcd's log, and etcd-manager's state, which would say whether that is the member, is missing or damaged; "+
			"move that directory out of data/ to have the member replaced, or if it is the member, link etcdboot-data to it", others[0])
	}
	return cmp.Or(f.Linked, string(fresh)), nil
}

// followManager says why the data directory of a kops volume cannot be read, unless a step is about to link it.
func (in *interpreter) followManager() error {
	failure := in.m.place.linkErr
	in.m.place.linkErr = nil
	if err := cmp.Or(failure, in.read(ReadManagerFiles)); err != nil {
		return err
	}
	token, err := ChooseToken(in.seen.Manager, in.Fresh)
	if err != nil || token == in.seen.Manager.Linked {
		return err
	}
	if in.DryRun {
		return fmt.Errorf("%s does not lead to the data yet; the agent links it, and decides then", in.Place.DataDir)
	}
	in.Preparation = append(in.Preparation, Step{Effect: LinkData, Token: token, Text: fmt.Sprintf("link %s to data/%s", in.Place.DataDir, token), Routine: true})
	return nil
}

// ManagerStateFor is the state from which etcd-manager would do right by this disk, and whether it differs from the one that is there.
// The member runs this etcd, and the cluster spec asks for that.
func ManagerStateFor(f ManagerFiles, self Report, clientPort uint16, running, spec etcd.Version) (next record.ManagerState, differs bool) {
	rec, old := self.Record, f.State
	switch {
	case self.Disk != Intact && self.Disk != Lost:
		return old, false
	case self.Disk == Lost, rec.Left, rec.Superseded, rec.Proposal.Exists():
		// etcd-manager knows none of the reasons why data must not run.
		return next, old.Token != ""
	case running.IsZero():
		return old, false
	}
	// The version is a path in the pod, where every patch stands for its minor.
	if written, _ := etcd.ParseVersion(old.Version); written.Series() == running.Series() {
		running = written
	} else if spec.Series() == running.Series() {
		running = spec
	}
	node := func(name, peerURL string) record.ManagerNode {
		return record.ManagerNode{Name: name, PeerURL: peerURL, ClientURL: "https://" + etcd.HostPort(etcd.HostOf(peerURL), clientPort), TLS: true}
	}
	next = record.ManagerState{Token: f.Linked, Version: running.String(), Nodes: []record.ManagerNode{node(self.Name, self.PeerURL)}}
	for _, m := range rec.Members {
		if m.Name != "" && m.Name != self.Name {
			next.Nodes = append(next.Nodes, node(m.Name, m.PeerURL))
		}
	}
	// With a log to start from, etcd ignores the other nodes.
	own, _ := old.Node(self.Name)
	return next, old.Token != next.Token || old.Version != next.Version || old.NewCluster || own.PeerURL != self.PeerURL || !own.TLS
}

// planManagerState keeps the volume fit to be handed back to etcd-manager.
func (in *interpreter) planManagerState() {
	if in.Config.Kops == nil || in.Self.Disk == Unavailable {
		return
	}
	var running etcd.Version
	if in.hasStarted() {
		running = in.Choice.State.Started.Etcd.Version
	}
	if state, differs := ManagerStateFor(in.seen.Manager, in.Self, in.Config.Ports.Client, running, in.Config.Kops.Version); differs {
		in.begin(Task{Kind: SaveManagerState, Key: fmt.Sprint(state), ManagerState: state, Routine: true})
	} else {
		in.m.warn(string(SaveManagerState), "")
	}
}
