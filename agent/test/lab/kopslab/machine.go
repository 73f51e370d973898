package kopslab

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/provider/aws/awsfake"
	"github.com/etcdboot/etcdboot/agent/internal/provider/cloudfake"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/kopslab/host"
)

const nodeup = "#!/bin/bash\necho nodeup\n"

// Machine is a control-plane instance. Its Name is its member's, and its commands, etcdboot too, run on the host.
type Machine struct {
	*lab.Node
	// Instance is nil in another cloud.
	Instance *awsfake.Instance

	other      *cloudfake.Instance
	site       *Site
	terminated bool
}

func (s *Site) writeOperatingSystem() {
	s.t.Helper()
	for path, content := range map[string]string{
		"/etc/hosts": "127.0.0.1 localhost\n::1 localhost\n", "/etc/resolv.conf": "nameserver 127.0.0.1\n", "/etc/nsswitch.conf": "hosts: files dns\n",
		"/etc/passwd": "root:x:0:0::/root:/bin/sh\n", "/etc/group": "root:x:0:\n", "/etc/fstab": "",
	} {
		s.WriteFile(path, content)
	}
}

// Launch starts a machine in a member's zone, at a new address and with a blank root disk.
// Its manifests name this image; if that is empty, it has none.
func (s *Site) Launch(member, image string) *Machine {
	s.t.Helper()
	m := &Machine{Node: s.AddNode(member), site: s}
	launch := m.launchOnAWS
	if s.Other != nil {
		launch = m.launchOther
	}
	m.WriteFile(host.SettingsFile, s.toJSON(host.Settings{Env: launch(), Grace: s.Options.Grace}))
	if image != "" {
		m.SetImage(image)
	}
	s.machines = append(s.machines, m)
	s.expectLiveMachines()
	m.PowerOn()
	m.ShortenTCPTimeout()
	return m
}

func (m *Machine) launchOnAWS() (podEnv []string) {
	s := m.site
	group, tags := m.instanceGroup()+".masters."+ClusterName, s.kops.Machine(s.etcds[0].member(m.Name), 0).Tags
	tags["Name"], tags["kops.k8s.io/instancegroup"] = group, m.instanceGroup()
	m.Instance = s.Cloud.Launch(awsfake.Machine{Zone: s.zone(m.Name), Address: m.Address, Root: m.Root, Group: group, UserData: nodeup, Tags: tags})
	m.Env = m.Instance.Env()
	return m.Env
}

func (m *Machine) instanceID() string {
	if m.other != nil {
		return m.other.ID
	}
	return m.Instance.ID
}

// Machines returns those that are not terminated, by member.
func (s *Site) Machines() []*Machine {
	live := slices.DeleteFunc(slices.Clone(s.machines), func(m *Machine) bool { return m.terminated })
	slices.SortStableFunc(live, func(a, b *Machine) int { return strings.Compare(a.Name, b.Name) })
	return live
}

// Machine returns a member's oldest live machine.
func (s *Site) Machine(member string) *Machine {
	s.t.Helper()
	live := s.Machines()
	i := slices.IndexFunc(live, func(m *Machine) bool { return m.Name == member })
	if i < 0 {
		s.t.Fatalf("%q has no machine", member)
	}
	return live[i]
}

func (s *Site) expectLiveMachines() {
	var nodes []*lab.Node
	for _, m := range s.Machines() {
		nodes = append(nodes, m.Node)
	}
	for _, e := range s.etcds {
		e.Expect(nodes...)
	}
}

func (m *Machine) instanceGroup() string { return "control-plane-" + m.site.zone(m.Name) }

// ManifestPath is where nodeup puts a cluster's manifest.
func (m *Machine) ManifestPath(key Key) string {
	return host.ManifestDir + "/etcd-" + string(key) + "-" + m.instanceGroup() + ".manifest"
}

// SetImage writes the manifests of these clusters, or all, from Site.Options and this image. It does not wait for the kubelet.
func (m *Machine) SetImage(image string, clusters ...Key) {
	m.site.t.Helper()
	for _, e := range m.site.etcds {
		if clusters == nil || slices.Contains(clusters, e.Key) {
			m.WriteFile(m.ManifestPath(e.Key), e.Manifest(m.Name, image))
		}
	}
}

// Sync flushes the machine's volumes, as half a minute would. etcd-manager never syncs its state, so an early power cut loses that.
func (m *Machine) Sync() {
	m.site.t.Helper()
	m.Shell(`grep -E '^/dev/(nvme|sd)' /proc/mounts | cut -d' ' -f2 | xargs -r sync --file-system`)
}

// PowerCut drops what the machine's volumes have not synced. They stay attached, and PowerOn boots it again.
func (m *Machine) PowerCut() {
	m.site.t.Helper()
	for _, e := range m.site.etcds {
		for _, v := range e.volumes {
			// This tells the lab whose unsynced writes to drop.
			if name := "/dev/.held-" + v.ID; v.Holder() == m.instanceID() {
				m.Attach(v.Disk, name)
				defer m.Detach(name)
			}
		}
	}
	m.Node.PowerCut()
}

// Shutdown stops an agent on the host, lets the kubelet stop the pods, unmounts the volumes and switches off.
func (m *Machine) Shutdown() {
	m.site.t.Helper()
	if m.Running() {
		m.Stop()
	}
	m.signal(host.KubeletPIDFile, "TERM")
	m.site.Eventually("the pods on "+m.Name+" have stopped", func() error {
		if _, err := os.Stat(m.Path(host.KubeletPIDFile)); err == nil {
			return errors.New("the kubelet still runs")
		}
		return nil
	})
	m.Shell(`for device in /dev/nvme* /dev/sd*; do ! grep -q "^$device " /proc/mounts || umount --all-targets "$device"; done`)
	m.PowerCut()
}

// Terminate is Shutdown, after which the instance is gone and its volumes are free.
func (m *Machine) Terminate() {
	m.site.t.Helper()
	m.Shutdown()
	m.Destroy()
}

// Destroy is Terminate by a power cut.
func (m *Machine) Destroy() {
	m.site.t.Helper()
	m.PowerCut()
	if m.other != nil {
		m.other.Terminate()
	} else {
		m.Instance.Terminate()
	}
	m.terminated = true
	m.site.expectLiveMachines()
}

// waitPID returns what a file of the kubelet's holds, once it is there.
func (m *Machine) waitPID(file string) string {
	m.site.t.Helper()
	var pid []byte
	m.site.Eventually(m.Name+" has "+file, func() (err error) {
		pid, err = os.ReadFile(m.Path(file))
		return err
	})
	return string(pid)
}

// signal goes from inside the machine, where the process ID means something.
func (m *Machine) signal(pidFile, name string) (pid string) {
	m.site.t.Helper()
	m.site.Eventually(m.Name+" sends SIG"+name, func() error {
		pid = m.waitPID(pidFile)
		return m.TryShell(`kill -s "$1" "$2"`, name, pid)
	})
	return pid
}
