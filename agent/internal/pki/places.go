package pki

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// filesOf are the host paths of leaves and of their trusted CAs.
func (m *Manager) filesOf(leaves []leaf) (files []string) {
	for _, l := range leaves {
		files = append(files, m.copyOf(l.authority), l.Key, l.Cert)
	}
	return files
}

// move takes the files in use along to a new pki.dir. If that takes none, the old one stays in use.
func (m *Manager) move() error {
	from, to := m.dir(), m.config.Dir
	if from == to {
		return nil
	}
	if err := m.copyTo(to); err != nil {
		return fmt.Errorf("the change of pki.dir is held back: cannot write to %s: %w; the certificates stay in %s until you correct it", to, hostfs.Cause(err), from)
	}
	return m.memory.change(func(r *remembered) { r.Dir = to })
}

func (m *Manager) copyTo(dir string) error {
	unlock, err := lockDir(m.root.Path(dir))
	if err != nil {
		return err
	}
	defer unlock()
	// There may be no file to copy, and so to find this out with.
	probe, err := os.CreateTemp(m.root.Path(dir), ".probe")
	if err != nil {
		return err
	}
	if err := errors.Join(probe.Close(), os.Remove(probe.Name())); err != nil {
		return err
	}
	for _, file := range m.filesOf(m.ownLeaves(Subject{})) {
		target, mode := path.Join(dir, path.Base(file)), fs.FileMode(0o600)
		if path.Ext(file) == ".crt" {
			mode = 0o644
		}
		data, err := os.ReadFile(m.root.Path(file))
		if err != nil || m.isAnyOf(target, m.sourceFiles()) || m.isAnyOf(file, m.sourceFiles()) {
			// Ensure makes what is missing.
			continue
		}
		if err := replaceFile(m.root.Path(target), data, mode); err != nil {
			return err
		}
	}
	return nil
}

// rememberDir records the first directory that works.
func (m *Manager) rememberDir() error {
	if m.memory.get().Dir != "" || m.Usable() != nil {
		return nil
	}
	return m.memory.change(func(r *remembered) { r.Dir = m.config.Dir })
}

func (m *Manager) isAnyOf(file string, files []string) bool {
	return slices.ContainsFunc(files, func(other string) bool { return m.root.Path(other) == m.root.Path(file) })
}

// checkPlace keeps a wrong path in the configuration from costing a file that is not this leaf's.
func (m *Manager) checkPlace(l leaf, trusted bundle) error {
	reserved := m.sourceFiles()
	if l.other {
		reserved = append(reserved, m.filesOf(m.ownLeaves(Subject{}))...)
	}
	for _, file := range []string{l.Cert, l.Key} {
		if m.isAnyOf(file, reserved) {
			return fmt.Errorf("the certificate of %q is not written, because the member itself needs %s; give it files of its own under 'pki'", l.profile.commonName, file)
		}
	}
	if !l.other {
		return nil
	}
	refuse := func(file, holds string) error {
		return fmt.Errorf("the certificate of %q is not written, because %s holds %s; correct pki.clients, or move that file away", l.profile.commonName, file, holds)
	}
	if chain, err := readBundle(m.root.Path(l.Cert)); err == nil {
		foreign := pair{chain: chain}.issuerIn(trusted) == nil
		if isCA(chain[0]) {
			return refuse(l.Cert, "a CA")
		} else if foreign && chain[0].Subject.CommonName != l.profile.commonName && slices.Contains(chain[0].ExtKeyUsage, x509.ExtKeyUsageServerAuth) {
			return refuse(l.Cert, "another server's certificate")
		}
	}
	if !m.holdsOnly(l.Cert, "CERTIFICATE") {
		return refuse(l.Cert, "something other than a certificate")
	}
	if !m.holdsOnly(l.Key, "PRIVATE KEY") {
		return refuse(l.Key, "something other than a key")
	}
	return nil
}

// holdsOnly reports whether a file is absent, blank, or PEM of this kind, however damaged.
func (m *Manager) holdsOnly(file, kind string) bool {
	info, err := os.Stat(m.root.Path(file))
	if err != nil {
		// The write says what is wrong, if anything.
		return true
	}
	const longest = 64 << 10
	if !info.Mode().IsRegular() || info.Size() >= longest {
		return false
	}
	data, err := os.ReadFile(m.root.Path(file))
	return err == nil && (len(bytes.Trim(data, "\x00 \r\n")) == 0 || bytes.Contains(data, []byte(kind+"-----")))
}
