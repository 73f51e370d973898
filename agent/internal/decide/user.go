package decide

// EtcdUser is what is known of the unprivileged user that etcd's unit should run as.
type EtcdUser struct {
	// Unmakeable is true if the host lacks the user, and making it has failed.
	Unmakeable bool
	// RanAsRoot is true if root has run this member so far.
	RanAsRoot bool
	// LockedOut is true if the user cannot use a file that is not the agent's to change.
	LockedOut bool
}

// StaysRoot reports whether etcd runs as root. A member that works as root is not stopped for the sake of a
// better user; any other that is locked out waits for the file to be mended.
func (u EtcdUser) StaysRoot() bool { return u.Unmakeable || u.RanAsRoot && u.LockedOut }
