package adopt

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	sdbus "github.com/coreos/go-systemd/v22/dbus"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/systemd"
)

// eventsUnit is Kubespray's second cluster.
const defaultUnit, eventsUnit = "etcd.service", "etcd-events.service"

// discoverSystemd reads the settings from the running etcd and not from its unit. So drop-ins, specifiers,
// variables and wrapper scripts have all been dealt with, by the programs that define them.
func discoverSystemd(ctx context.Context, root hostfs.Root, names []string) (l layout, err error) {
	if !hasSystemd(root) {
		return l, notFound(Systemd, errors.New("the host does not run systemd"))
	}
	conn, err := systemd.Connect(root)
	if err != nil {
		return l, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, systemd.CallTimeout)
	defer cancel()
	if len(names) == 0 {
		// A cluster that is left out could not be added later.
		if names = []string{defaultUnit}; exists(root, path.Join(unitDir, eventsUnit)) {
			names = append(names, eventsUnit)
		}
	}
	for i, name := range names {
		s, err := askAbout(ctx, conn, name)
		if err != nil {
			return l, fmt.Errorf("ask systemd about %s: %w", name, err)
		}
		if slices.Contains(l.units, s.Name) {
			return l, fmt.Errorf("%s is %s, which is named already; give each unit once", name, s.Name)
		}
		m, err := s.member(root, clusterOf(s.Name, i))
		if err != nil {
			return l, err
		}
		l.units, l.members = append(l.units, s.Name), append(l.members, m)
	}
	return l, nil
}

// clusterOf names the first unit's cluster main, and takes "events" from etcd-events.service or etcd@events.service.
func clusterOf(unit string, position int) string {
	if position == 0 {
		return "main"
	}
	name := strings.TrimSuffix(unit, ".service")
	if _, instance, ok := strings.Cut(name, "@"); ok {
		return instance
	}
	return strings.TrimPrefix(name, "etcd-")
}

// service is what systemd says of a unit. Its Name is the unit's own, whichever alias was asked for.
type service struct {
	decide.UnitFacts
	mainPID int
	// files are the unit's and its drop-ins, in the order in which they apply.
	files []string
	// needs are the files without which it does not start.
	needs []string
	// hasHooks is true if the unit runs more than its ExecStart.
	hasHooks bool
}

func askAbout(ctx context.Context, conn *sdbus.Conn, name string) (s service, err error) {
	if !strings.HasSuffix(name, ".service") {
		name += ".service"
	}
	all, err := conn.GetAllPropertiesContext(ctx, name)
	if err != nil {
		return s, err
	}
	s.Name, _ = all["Id"].(string)
	s.LoadState, _ = all["LoadState"].(string)
	s.DynamicUser, _ = all["DynamicUser"].(bool)
	pid, _ := all["MainPID"].(uint32)
	fragment, _ := all["FragmentPath"].(string)
	dropIns, _ := all["DropInPaths"].([]string)
	s.mainPID, s.Running, s.files = int(pid), pid != 0, append([]string{fragment}, dropIns...)
	for _, relation := range []string{"BoundBy", "RequisiteOf"} {
		tied, _ := all[relation].([]string)
		s.Tied = append(s.Tied, tied...)
	}
	for _, hook := range []string{"ExecStartPre", "ExecStartPost", "ExecStop", "ExecStopPost"} {
		commands, _ := all[hook].([][]any)
		s.hasHooks = s.hasHooks || len(commands) > 0
	}
	s.needs = []string{fragment}
	// Each entry begins with a path, and that of a file says next whether it may be missing.
	for _, property := range []string{"ExecStart", "EnvironmentFiles"} {
		entries, _ := all[property].([][]any)
		for _, entry := range entries {
			file, _ := entry[0].(string)
			if optional, _ := entry[1].(bool); !optional && !strings.ContainsAny(file, "*?[") {
				s.needs = append(s.needs, file)
			}
		}
	}
	return s, nil
}

func (s service) member(root hostfs.Root, cluster string) (*oldMember, error) {
	p, found, err := findEtcd(root, s.mainPID)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; run this as root, in the host's PID namespace", s.Name, err)
	}
	s.RunsEtcd, s.Contained = found, found && !p.sees("/")
	if err := decide.CheckUnit(s.UnitFacts); err != nil {
		return nil, err
	}
	m, err := p.member(cluster)
	if err == nil {
		m.tuning, err = readTuning(root, s.files)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Name, err)
	}
	if s.hasHooks {
		m.note("the commands that " + s.Name + " runs before and after etcd will no longer run; see 'systemctl cat " + s.Name + "'")
	}
	if exists(root, "/var/lib/dpkg/info/etcd-server.postrm") {
		m.note("never purge the package etcd-server: that deletes /var/lib/etcd and the user etcd")
	}
	return m, nil
}
