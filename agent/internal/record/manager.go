package record

// ManagerState is the file "state" on a kops volume, from which etcd-manager starts etcd. With no token it starts none.
type ManagerState struct {
	// Token names the data directory, under data/.
	Token string
	// Version names the binary, under /opt.
	Version string
	Nodes   []ManagerNode
	// NewCluster has etcd found one. Quarantined has it serve etcd-manager alone, as during a restore.
	NewCluster, Quarantined bool
}

// ManagerNode is a member as etcd-manager knew it when this one joined.
type ManagerNode struct {
	Name, PeerURL, ClientURL string
	TLS                      bool
}

// Node finds a member by name.
func (s ManagerState) Node(name string) (ManagerNode, bool) {
	for _, n := range s.Nodes {
		if n.Name == name {
			return n, true
		}
	}
	return ManagerNode{}, false
}

// Takeover lies in a kops cluster's store, and tells the commands that were meant for etcd-manager from later ones.
type Takeover struct {
	Format int `json:"format"`
	// LastBackup was etcd-manager's newest. It takes one whenever it begins to lead, so a later one shows that it has been back.
	LastBackup string   `json:"lastBackup,omitempty"`
	Ignored    []string `json:"ignored,omitempty"`
}

// RestoreAttempt lies beside a restore command from when an agent first sees it.
type RestoreAttempt struct {
	Format int `json:"format"`
	// Before are the clusters that there were. A recovery since then, whoever ordered it, ends the command.
	Before  []ID   `json:"before,omitempty"`
	Begun   bool   `json:"begun,omitempty"`
	Failure string `json:"failure,omitempty"`
}
