package decide

import (
	"fmt"
	"strings"
)

// denials are how etcd's authentication turns a caller down. Before 3.6, the maintenance calls pass its inner errors on.
var denials = map[string]Access{
	"etcdserver: user name is empty": Nameless, "auth: user name is empty": Nameless,
	"etcdserver: user name not found": NotRoot, "auth: user not found": NotRoot,
	"etcdserver: permission denied": NotRoot, "auth: permission denied": NotRoot,
}

// Denial recognises them in an error's words, which is all that is left of one that an agent has passed to a command.
func Denial(said string) (access Access, is bool) {
	for words, access := range denials {
		if strings.Contains(said, words) {
			return access, true
		}
	}
	return FullAccess, false
}

const setUpUser = "run 'etcdboot auth setup'"

// ExplainDenial adds the cause and the way out to an error of etcd's authentication, and leaves any other as it is.
func ExplainDenial(said string) string {
	if _, denied := Denial(said); denied && !strings.Contains(said, "auth setup") {
		return said + "; etcd's authentication is on, and the agent's certificate is no user with the root role; " + setUpUser
	}
	return said
}

// LockOutWarning is "" for an agent that may do all that it has to.
func LockOutWarning(a Access, user string) string {
	const found = "etcd's authentication locks the agent out, so it cannot take snapshots, defragment or replace members: "
	switch {
	case a == FullAccess:
		return ""
	case user == "":
		return found + "its certificate has no common name to be a user by; set pki.client to one that has, and " + setUpUser
	case a == Nameless:
		return found + "without --client-cert-auth, etcd takes no user from a certificate; restart every member with that flag, and " + setUpUser
	}
	return fmt.Sprintf(found+"there is no user %q with the root role; %s", user, setUpUser)
}
