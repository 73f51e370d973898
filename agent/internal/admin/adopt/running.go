package adopt

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const databaseFile = "/member/snap/db"

// runningEtcd is a process that has a member's database open.
type runningEtcd struct {
	procfs.Proc
	root hostfs.Root
	// dir is its directory under /proc, as this process opens it.
	dir string
	// database is the path by which it knows that file.
	database string
}

// findEtcd looks at a process and all below it.
func findEtcd(root hostfs.Root, top int) (p runningEtcd, found bool, err error) {
	if top == 0 {
		return p, false, nil
	}
	all, err := listProcesses(root)
	if err != nil {
		return p, false, err
	}
	children, queue := map[int]procfs.Procs{}, procfs.Procs{}
	for _, proc := range all {
		if stat, err := proc.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], proc)
		}
		if proc.PID == top {
			queue = append(queue, proc)
		}
	}
	if len(queue) == 0 {
		return p, false, fmt.Errorf("its process %d is not in /proc", top)
	}
	for ; len(queue) > 0; queue = append(queue[1:], children[queue[0].PID]...) {
		files, err := queue[0].FileDescriptorTargets()
		if err != nil && !os.IsNotExist(err) {
			return p, false, err
		}
		if i := slices.IndexFunc(files, func(file string) bool { return strings.HasSuffix(file, databaseFile) }); i >= 0 {
			return runningEtcd{queue[0], root, path.Join(procDir(root), strconv.Itoa(queue[0].PID)), files[i]}, true, nil
		}
	}
	return p, false, nil
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	second, otherErr := os.Stat(b)
	return err == nil && otherErr == nil && os.SameFile(first, second)
}

// sees reports whether a path means to the process what it means to the host.
func (p runningEtcd) sees(hostPath string) bool {
	return sameFile(p.dir+"/root"+hostPath, p.root.Path(hostPath))
}

// member reads the settings as etcd has: a configuration file alone, or else flags over variables.
func (p runningEtcd) member(cluster string) (*oldMember, error) {
	words, wordsErr := p.CmdLine()
	assignments, environErr := p.Environ()
	program, programErr := p.Executable()
	workDir, workDirErr := p.Cwd()
	if err := cmp.Or(wordsErr, environErr, programErr, workDirErr); err != nil || len(words) == 0 || workDir == "" {
		return nil, fmt.Errorf("read process %d: %w; run this again", p.PID, cmp.Or(err, os.ErrProcessDone))
	}
	absolute := func(file string) string {
		if path.IsAbs(file) {
			return path.Clean(file)
		}
		return path.Join(workDir, file)
	}
	e := environment{}
	for _, assignment := range assignments {
		name, value, _ := strings.Cut(assignment, "=")
		e[name] = value
	}
	m := &oldMember{cluster: cluster, flags: map[string]string{}, binary: p.binary(words, program)}
	m.setEnvironment(e)
	maps.Copy(m.flags, parseArguments(words))
	if file := m.flags["config-file"]; file != "" {
		m.flags, m.notes = map[string]string{}, nil
		if err := m.setConfigFile(p.root, absolute(file)); err != nil {
			return nil, err
		}
	}
	maps.DeleteFunc(m.flags, func(_, value string) bool { return value == "" })
	m.setDefaults()
	for _, name := range slices.Sorted(maps.Keys(m.flags)) {
		if !isPathFlag(name) {
			continue
		}
		file := absolute(m.flags[name])
		// systemd takes a unit's credentials away when it stops.
		if m.flags[name] = file; strings.HasPrefix(file, "/run/credentials/") || !p.sees(file) {
			return nil, fmt.Errorf("--%s is %s, which is gone or is there only for this unit; give etcd the host's own path and restart it", name, file)
		}
	}
	if options := m.flags["auth-token"]; options != "" {
		m.flags["auth-token"] = withKeyPaths(options, absolute)
	}
	if !sameFile(p.root.Path(p.database), p.root.Path(m.dataDir(), databaseFile)) {
		return nil, fmt.Errorf("etcd has %s open, but its settings now say %s; put them back as it was started", p.database, m.dataDir())
	}
	// Kubespray names its administrator's certificate here. A peer's is a client's too, which a server's need not be.
	if m.client = (config.KeyPair{Cert: e["ETCDCTL_CERT"], Key: e["ETCDCTL_KEY"]}); m.client.Key == "" && m.flags["trusted-ca-file"] == m.flags["peer-trusted-ca-file"] {
		m.client = config.KeyPair{Cert: m.flags["peer-cert-file"], Key: m.flags["peer-key-file"]}
	}
	return m, nil
}

// withKeyPaths changes the files that --auth-token names.
func withKeyPaths(options string, change func(string) string) string {
	all := strings.Split(options, ",")
	for i, option := range all {
		if name, file, _ := strings.Cut(option, "="); file != "" && (name == "pub-key" || name == "priv-key") {
			all[i] = name + "=" + change(file)
		}
	}
	return strings.Join(all, ",")
}

// binary prefers the path that the unit gives, which may be a link that upgrades move. It is "" for 'etcdboot etcd'.
func (p runningEtcd) binary(words []string, program string) string {
	switch {
	case len(words) > 1 && words[1] == "etcd":
		return ""
	case path.IsAbs(words[0]) && sameFile(p.root.Path(words[0]), p.dir+"/exe"):
		return words[0]
	}
	// A package may have replaced the file since. Its version is checked before anything stops.
	return strings.TrimSuffix(program, " (deleted)")
}

// setDefaults fills in what etcd does without.
func (m *oldMember) setDefaults() {
	f := m.flags
	f["name"] = cmp.Or(f["name"], embed.DefaultName)
	f["data-dir"] = cmp.Or(f["data-dir"], f["name"]+".etcd")
	f["advertise-client-urls"] = cmp.Or(f["advertise-client-urls"], embed.DefaultAdvertiseClientURLs)
	if f["initial-advertise-peer-urls"] != "" {
		return
	}
	// A member with data needs no --initial flags, so some units drop them. The member list has to confirm this one.
	listen, _, _ := strings.Cut(cmp.Or(f["listen-peer-urls"], embed.DefaultListenPeerURLs), ",")
	if host := etcd.HostOf(listen); isEverywhere(host) {
		client, _, _ := strings.Cut(f["advertise-client-urls"], ",")
		listen = withHost(listen, etcd.HostOf(client))
	}
	f["initial-advertise-peer-urls"] = listen
}
