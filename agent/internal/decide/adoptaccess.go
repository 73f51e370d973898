package decide

import (
	"errors"
	"fmt"
)

// AdoptedCertificate is one that the old etcd presents.
type AdoptedCertificate struct {
	File, CAFile string
	// Key lies beside CAFile, or is "".
	Key string
	// Trusted says whether a CA in CAFile is above it, and OfKey whether Key signed it. With no such file, both are unknown.
	Trusted, OfKey Answer
}

// IssuingKey is the key with which the agent may replace the certificate, or "".
// Whoever trusts only the CA that signed it would turn down another's.
func IssuingKey(c AdoptedCertificate) (string, error) {
	switch {
	case c.Trusted == No:
		return "", fmt.Errorf("no CA in %s signed %s, and the agent checks etcd against that file; "+
			"on every member add the CA that did, which admits that CA's clients too, or give etcd a certificate from a CA that is there", c.CAFile, c.File)
	case c.OfKey == No:
		return "", nil
	}
	return c.Key, nil
}

// Access is what etcd's own authentication makes of the agent's certificate.
type Access int

// The kinds of access.
const (
	// FullAccess is that of the root role, and everybody's while authentication is off.
	FullAccess Access = iota
	// Nameless means that etcd takes no user from the certificate.
	Nameless
	NotRoot
)

// CheckAccess fails unless the agent could change members and take snapshots. The user is its certificate's common name.
func CheckAccess(a Access, user string) error {
	grant := fmt.Sprintf("as etcd's root run 'etcdctl user add %q --no-password', unless that user exists, and 'etcdctl user grant-role %[1]q root'", user)
	switch {
	case a == FullAccess:
		return nil
	case user == "":
		return errors.New("etcd has authentication on, and the agent's certificate has no common name to be a user by; set pki.client in config.d to one that has")
	case a == Nameless:
		return fmt.Errorf("etcd has authentication on, but without --client-cert-auth it takes no user from the agent's certificate; "+
			"restart every member with that flag, and %s", grant)
	}
	return fmt.Errorf("etcd has authentication on, and the agent's certificate is the user %q, who lacks the root role; %s", user, grant)
}
