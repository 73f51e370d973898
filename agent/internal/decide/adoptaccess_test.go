package decide

import "testing"

func TestWhichKeyMayReplaceAnAdoptedCertificate(t *testing.T) {
	for _, c := range []struct {
		trusted, ofKey Answer
		key, says      string
	}{
		{Yes, Yes, "ca.key", ""},
		{Yes, No, "", ""},
		{Unknown, Unknown, "ca.key", ""},
		{No, No, "", "no CA in ca.crt signed etcd.crt"},
	} {
		key, err := IssuingKey(AdoptedCertificate{File: "etcd.crt", CAFile: "ca.crt", Key: "ca.key", Trusted: c.trusted, OfKey: c.ofKey})
		if expectRefusal(t, c.says, err, c.says); key != c.key {
			t.Errorf("%+v: got the key %q", c, key)
		}
	}
}

func TestWhichAccessTheAgentNeeds(t *testing.T) {
	for _, c := range []struct {
		access     Access
		user, says string
	}{
		{FullAccess, "", ""},
		{NotRoot, "admin", `grant-role "admin" root`},
		{Nameless, "admin", "--client-cert-auth"},
		{Nameless, "", "no common name"},
	} {
		expectRefusal(t, c.says, CheckAccess(c.access, c.user), c.says)
	}
}
