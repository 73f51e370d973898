package record

// Place is where a member's data lay when the agent last saw it, and what ran etcd on it.
// It is kept on the root disk beside Machine, and counts only together with that.
type Place struct {
	Format  int    `json:"format"`
	DataDir string `json:"dataDir"`
	// Mount is the mount point of the filesystem that held DataDir.
	Mount  string `json:"mount,omitempty"`
	Device Device `json:"volume,omitzero"`
	// UUID is that of the volume's filesystem, when it held Disk. Empty is unknown.
	UUID string `json:"uuid,omitempty"`
	Disk DiskID `json:"disk"`
	// Runner is zero until etcd has answered under it.
	Runner Runner `json:"etcd,omitzero"`
	// Platform is the configuration's, which says where the machine's instance ID came from.
	Platform string `json:"platform,omitempty"`
}

// Device is a `volume` of the configuration. It is zero if the agent mounts none.
type Device struct {
	Path       string `json:"device,omitempty"`
	Serial     string `json:"serial,omitempty"`
	Label      string `json:"label,omitempty"`
	WWN        string `json:"wwn,omitempty"`
	MountPoint string `json:"mountPoint,omitempty"`
	// MountOptions are separated by commas.
	MountOptions string `json:"mountOptions,omitempty"`
}

// Exists reports whether there is a volume at all.
func (d Device) Exists() bool { return d.MountPoint != "" }

// Runner is what runs a member's etcd, with the settings that mean something only to it.
type Runner struct {
	// External is true if another tool does.
	External bool   `json:"external,omitempty"`
	Runtime  string `json:"runtime"`
	// Manifest is empty unless etcd is a static pod, of the agent's or of another tool's.
	Manifest    string `json:"manifest,omitempty"`
	Binary      string `json:"binary,omitempty"`
	Image       string `json:"image,omitempty"`
	MetricsPort uint16 `json:"metricsPort,omitempty"`
}
