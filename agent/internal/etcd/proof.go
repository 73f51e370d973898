package etcd

// Proof says how a trial run calls the etcd that it has started. It changes no flag, and is never stored.
type Proof struct {
	// Client is what the agent calls etcd with. If it is empty, the server's own certificate is used.
	Client TLSFiles
	// OlderClients also demands a handshake by TLS 1.2, unless the flags rule that version out.
	OlderClients bool
}
