package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const (
	wrongLayer   = "/etc/etcdboot/config.d/90-mistake.yaml"
	optionsLayer = "/etc/etcdboot/config.d/10-options.yaml"

	// These are free, and another program holds occupiedPort.
	wrongClientPort, wrongPeerPort, wrongAgentPort = 2479, 2480, 2478
	occupiedPort                                   = 4001

	// reloadTime is how long an agent may take to see that a file has changed.
	reloadTime = 1500 * time.Millisecond
	// longMistake outlasts the ten seconds after which an etcd that serves nobody gets new settings.
	longMistake = 15 * time.Second
)

// fileEdits are contents by host path.
type fileEdits map[string]string

// wrongSetting returns the edits that make a node's configuration valid and wrong.
type wrongSetting func(l *faultLab, r *faultRound, n *lab.Node) fileEdits

func wrongAtTop(yaml string) wrongSetting {
	return func(*faultLab, *faultRound, *lab.Node) fileEdits { return fileEdits{wrongLayer: yaml + "\n"} }
}

func wrongInCluster(yaml string) wrongSetting {
	return wrongAtTop("clusters: [{name: main, " + yaml + "}]")
}

func wrongPort(key string, port int) wrongSetting {
	return wrongInCluster(fmt.Sprintf("ports: {%s: %d}", key, port))
}

// wrongMembers lists the victim, the other and the third as V, O and T, at the addresses @V, @O and @T.
func wrongMembers(members ...string) wrongSetting {
	return func(l *faultLab, r *faultRound, n *lab.Node) fileEdits {
		third := l.Others(r.victim, r.other)[0]
		fill := strings.NewReplacer("@V", r.victim.Address, "@O", r.other.Address, "@T", third.Address,
			"V", r.victim.Name, "O", r.other.Name, "T", third.Name, " ", ", address: ")
		var list []string
		for _, member := range members {
			list = append(list, "{name: "+fill.Replace(member)+"}")
		}
		return wrongInCluster("members: ["+strings.Join(list, ", ")+"]")(l, r, n)
	}
}

// withOtherCA also puts a CA that signed nothing of this cluster's at /other/ca.crt and /other/ca.key.
func withOtherCA(setting wrongSetting) wrongSetting {
	return func(l *faultLab, r *faultRound, n *lab.Node) fileEdits {
		edits := setting(l, r, n)
		edits["/other/ca.crt"], edits["/other/ca.key"] = l.otherCA()
		return edits
	}
}

// otherCA is the same for every node.
func (l *faultLab) otherCA() (cert, key string) {
	n := l.members[0]
	if _, err := os.Stat(l.Shared + "/other-ca/ca.key"); err != nil {
		n.MustRun("pki", "init", "--dir", n.Shell(`echo "$ROOT/shared/other-ca"`))
	}
	return n.ReadFile("/shared/other-ca/ca.crt"), n.ReadFile("/shared/other-ca/ca.key")
}

var wrongSettings = []struct {
	name  string
	edits wrongSetting
}{
	{"name is another", func(_ *faultLab, _ *faultRound, n *lab.Node) fileEdits {
		rename := func(file string) string { return strings.ReplaceAll(n.ReadFile(file), "name: main", "name: prod") }
		return fileEdits{lab.ConfigFile: rename(lab.ConfigFile), optionsLayer: rename(optionsLayer)}
	}},

	{"members lacks one", wrongMembers("O @O", "T @T")},
	{"members has only the node itself", func(l *faultLab, r *faultRound, n *lab.Node) fileEdits {
		return wrongMembers(n.Name+" "+n.Address)(l, r, n)
	}},
	{"members has two that do not exist", wrongMembers("V @V", "O @O", "T @T", "x 192.0.2.201", "y 192.0.2.202")},
	{"members has two addresses swapped", wrongMembers("V @O", "O @V", "T @T")},
	{"members has other addresses", wrongMembers("V 192.0.2.201", "O 192.0.2.202", "T 192.0.2.203")},
	{"members has other names", wrongMembers("x @V", "y @O", "z @T")},

	{"ports.client is another", wrongPort("client", wrongClientPort)},
	{"ports.client is taken", wrongPort("client", occupiedPort)},
	{"ports.peer is another", wrongPort("peer", wrongPeerPort)},
	{"ports.peer is taken", wrongPort("peer", occupiedPort)},
	{"ports.agent is another", wrongPort("agent", wrongAgentPort)},
	{"ports.agent is taken", wrongPort("agent", occupiedPort)},
	{"ports.metrics is taken", wrongPort("metrics", occupiedPort)},

	{"dataDir is another", wrongInCluster("dataDir: " + lab.MountPoint + "/other")},
	{"volume is left out", wrongInCluster("volume: null")},
	{"volume.device is missing", wrongInCluster("volume: {device: /dev/xvdz}")},
	{"volume.device is a blank disk", func(l *faultLab, r *faultRound, n *lab.Node) fileEdits {
		device := fmt.Sprint("/dev/blank", l.random.Uint32())
		n.Attach(l.NewDisk(lab.VolumeSize), device)
		return wrongInCluster("volume: {device: "+device+"}")(l, r, n)
	}},
	{"volume.mountPoint is another", wrongInCluster("volume: {mountPoint: /mnt/other}")},
	{"volume.filesystem is another", wrongInCluster("volume: {filesystem: xfs}")},
	{"volume.mountOptions is ro", wrongInCluster("volume: {mountOptions: [ro]}")},
	{"volume.mountOptions is mistyped", wrongInCluster("volume: {mountOptions: [noatmie]}")},

	{"pki has its CA files replaced", func(l *faultLab, _ *faultRound, _ *lab.Node) fileEdits {
		cert, key := l.otherCA()
		return fileEdits{lab.CACertFile: cert, lab.CAKeyFile: key}
	}},
	{"pki has an empty CA file", func(*faultLab, *faultRound, *lab.Node) fileEdits { return fileEdits{lab.CACertFile: ""} }},
	{"pki.caCert is missing", wrongAtTop("pki: {caCert: /absent/ca.crt, caKey: /absent/ca.key}")},
	{"pki.caKey is another CA's", withOtherCA(wrongAtTop("pki: {caKey: /other/ca.key}"))},
	{"pki.peerCACert is another CA", withOtherCA(wrongAtTop("pki: {peerCACert: /other/ca.crt, peerCAKey: /other/ca.key}"))},
	{"pki.server is a stranger's", withOtherCA(wrongAtTop("pki: {caKey: null, server: {cert: /other/ca.crt, key: /other/ca.key}}"))},
	{"pki.dir is another", wrongAtTop("pki: {dir: /var/lib/other-pki}")},
	{"pki.dir cannot be made", wrongAtTop("pki: {dir: /etc/hostname/pki}")},

	{"etcd.flags has an unknown one", wrongInCluster("etcd: {flags: {snapshot-cuont: 5000}}")},
	{"etcd.flags keeps etcd from starting", wrongInCluster("etcd: {flags: {heartbeat-interval: 5000}}")},
	{"etcd.flags forbids transactions", wrongInCluster("etcd: {flags: {max-txn-ops: 0}}")},
	{"etcd.flags has a tiny quota", wrongInCluster("etcd: {flags: {quota-backend-bytes: 8192}}")},
	{"etcd.flags locks peers out", wrongInCluster("etcd: {flags: {peer-cert-allowed-cn: nobody}}")},
	{"etcd.flags locks clients out", wrongInCluster("etcd: {flags: {client-cert-allowed-hostname: nobody.test}}")},
	{"etcd.binary is missing", wrongInCluster("etcd: {binary: /opt/absent}")},
	{"etcd.binary is an older minor", func(l *faultLab, r *faultRound, n *lab.Node) fileEdits {
		n.Install(need.Etcd(l.t, "3.5.36"), "/opt/older")
		return wrongInCluster("etcd: {binary: /opt/older, version: '3.5'}")(l, r, n)
	}},
	{"etcd.binary dies on real data", func(l *faultLab, r *faultRound, n *lab.Node) fileEdits {
		n.Install(need.Etcd(l.t, "3.7.4"), "/opt/sound")
		n.Shell(`printf '%s\n' '#!/bin/sh' "$1" >"$ROOT/opt/unsound"; chmod 755 "$ROOT/opt/unsound"`,
			`case "$*" in --version|*/.trial-*) exec `+n.Shell(`echo "$ROOT/opt/sound"`)+` "$@"; esac; exit 2`)
		return wrongInCluster("etcd: {binary: /opt/unsound}")(l, r, n)
	}},
	{"etcd.version is older", wrongInCluster("etcd: {version: '3.6'}")},
	{"etcd.version is newer", wrongInCluster("etcd: {version: '3.8'}")},
	{"etcd.runtime has no kubelet", wrongInCluster("etcd: {runtime: static-pod, image: 'localhost/etcd:3.7.4'}")},

	{"backup.store is missing", wrongInCluster("backup: {store: 'file:///absent/store'}")},
	{"backup.store is on the data volume", wrongInCluster("backup: {store: 'file://" + lab.MountPoint + "/store', every: 1s}")},
	{"backup.keep is next to nothing", wrongInCluster("backup: {every: 1s, keep: {last: 1, hourly: 0, daily: 0, weekly: 0}}")},
	{"backup.ageRecipients has a key that nobody holds", func(l *faultLab, r *faultRound, n *lab.Node) fileEdits {
		// What was stored meanwhile stays unreadable. The present must not.
		r.check = func() {
			l.Eventually("the store can be read again", func() error {
				now := l.present()
				time.Sleep(2 * faultStream)
				if result := l.members[0].Run("snapshot", "get", "--at", now.at(), "--prefix", "--keys-only", ""); result.Code != 0 {
					return errors.New(result.String())
				}
				return nil
			})
		}
		return wrongInCluster("backup: {every: 1s, ageRecipients: [age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p]}")(l, r, n)
	}},

	{"recovery is the other policy", func(l *faultLab, r *faultRound, n *lab.Node) fileEdits {
		if l.policy == config.RecoveryAuto {
			return wrongInCluster("recovery: manual")(l, r, n)
		}
		return wrongInCluster("recovery: auto")(l, r, n)
	}},
	{"replaceAfter is a second", wrongInCluster("replaceAfter: 1s")},
	{"membership is external", wrongInCluster("membership: external, recovery: manual")},
	{"platform is one that is not there", wrongAtTop("platform: cloud-init")},
	{"metrics.listen is taken", wrongAtTop(fmt.Sprintf("metrics: {listen: '127.0.0.1:%d'}", occupiedPort))},
}

// wrongSettingCards has every wrong setting on one node and on all, with and without a reboot.
func wrongSettingCards() (cards []faultCard) {
	for _, setting := range wrongSettings {
		for _, way := range []struct {
			name        string
			all, reboot bool
		}{{"on one", false, false}, {"on one, rebooted", false, true}, {"on all", true, false}, {"on all, rebooted", true, true}} {
			cards = append(cards, faultCard{setting.name + ": " + way.name, func(l *faultLab, r *faultRound) func() {
				nodes := []*lab.Node{r.victim}
				if way.all {
					nodes = l.members
				}
				correct := l.misconfigure(r, setting.edits, nodes)
				r.mayRenew = 1
				if way.reboot {
					l.reboot(nodes...)
				}
				return func() {
					l.endureMistake()
					correct()
					time.Sleep(reloadTime)
				}
			}})
		}
	}
	return cards
}

// misconfigure edits the nodes' files as nearly at once as it can, and returns what puts them right.
func (l *faultLab) misconfigure(r *faultRound, setting wrongSetting, nodes []*lab.Node) (correct func()) {
	var undo []func()
	edits := map[*lab.Node]fileEdits{}
	for _, n := range nodes {
		edits[n] = setting(l, r, n)
		occupant := n.Listen(fmt.Sprint(":", occupiedPort))
		undo = append(undo, func() { _ = occupant.Close() })
	}
	for _, n := range nodes {
		for file, content := range edits[n] {
			old, err := os.ReadFile(n.Path(file))
			n.WriteFile(file, content)
			undo = append(undo, func() {
				if err == nil {
					n.WriteFile(file, string(old))
				} else if err := os.Remove(n.Path(file)); err != nil {
					l.t.Fatal(err)
				}
			})
		}
	}
	// An invalid setting would only test the parser.
	nodes[0].MustRun("validate")
	return func() {
		for _, step := range slices.Backward(undo) {
			step()
		}
	}
}

// endureMistake checks law 11 for a while. The watch goes on through the correction.
func (l *faultLab) endureMistake() {
	l.waitAllButOneServe()
	l.watchOutages()
	time.Sleep(reloadTime)
	if *faultCount == 0 || l.random.IntN(10) == 0 {
		time.Sleep(longMistake)
	} else {
		l.linger()
	}
	l.waitAllButOneServe()
	l.expectNoSecondCluster()
}
