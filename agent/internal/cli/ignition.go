package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/ignition"
)

func ignitionCommand(g *globals) *cobra.Command {
	var flags firstBootFlags
	var spec string
	var noRebootLock bool
	cmd := &cobra.Command{
		Use:   "ignition [FILE]",
		Short: "Print an Ignition config for Flatcar or Fedora CoreOS",
		Long: `Check the configuration in FILE (default: --config) and print an Ignition config that writes it,
with its config.d, and enables the agent. It can be merged into another config. It touches no
disk, and holds no CA key unless told to. Without a URL, the image must already hold etcdboot.
After an OS update, a node then reboots only when etcd can spare it.`,
		Example: `  etcdboot ignition config.yaml --ca-dir pki \
    --sysext-url https://example.com/etcdboot.sysext.raw --sha256 HASH > etcd.ign`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return flags.print(cmd, g, args, func(n ignition.Node, layers []config.Layer) (_ []byte, err error) {
				if n.NoRebootLock = noRebootLock; !noRebootLock {
					if n.FleetLock, err = ownFleetLock(g, layers); err != nil {
						return nil, err
					}
				}
				return n.Ignition(spec)
			})
		},
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&flags.sysextURL, "sysext-url", "", "download the systemd-sysext image from this `URL`")
	cmd.Flags().StringVar(&spec, "spec", ignition.DefaultSpec, "Ignition spec `VERSION`: 3.3.0, 3.4.0 or 3.5.0")
	cmd.Flags().BoolVar(&noRebootLock, "no-reboot-lock", false, "leave Zincati and locksmithd as they are; nodes may then reboot together")
	cmd.MarkFlagsMutuallyExclusive("binary-url", "sysext-url")
	return cmd
}

// ownFleetLock returns the fleetLock.listen that the layers set, or nothing if the default can be added to them.
func ownFleetLock(g *globals, layers []config.Layer) (string, error) {
	if cfg, err := config.Build(g.root, layers); err != nil {
		return "", err
	} else if cfg.FleetLock.Listen != "" {
		return cfg.FleetLock.Listen, nil
	}
	added := ignition.FleetLockFile()
	cfg, err := config.Build(g.root, append([]config.Layer{{Name: added.Path, Data: added.Data}}, layers...))
	if err == nil && cfg.FleetLock.Listen == "" {
		err = errors.New("fleetLock.listen is off, so Zincati would never be allowed to reboot; remove that key, or pass --no-reboot-lock")
	}
	return "", err
}

// firstBootFlags are what ignition and cloud-config share.
type firstBootFlags struct {
	binaryURL, sysextURL, sha256, caDir string
	embedCAKey                          bool
}

func (f *firstBootFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.binaryURL, "binary-url", "", "download etcdboot from this `URL` to /opt/bin, and write its units")
	flags.StringVar(&f.sha256, "sha256", "", "the download's SHA-256, in `HEX`")
	flags.StringVar(&f.caDir, "ca-dir", "", "embed ca.crt from this `DIR`, as 'pki init --dir' made it")
	flags.BoolVar(&f.embedCAKey, "embed-ca-key", false, "embed ca.key too; whoever can read the output can then use etcd")
}

func (f *firstBootFlags) print(cmd *cobra.Command, g *globals, args []string, render func(ignition.Node, []config.Layer) ([]byte, error)) error {
	node, layers, err := f.node(cmd, g, args)
	if err != nil {
		return usageError{err}
	}
	data, err := render(node, layers)
	if err != nil {
		return usageError{err}
	}
	return printf(cmd, "%s", data)
}

func (f *firstBootFlags) node(cmd *cobra.Command, g *globals, args []string) (node ignition.Node, layers []config.Layer, err error) {
	switch {
	case f.embedCAKey && f.caDir == "":
		return node, nil, errors.New("--embed-ca-key needs --ca-dir")
	case (f.sha256 == "") != (f.binaryURL+f.sysextURL == ""):
		return node, nil, errors.New("a download's URL and --sha256 go together; run sha256sum on the file")
	case f.sysextURL != "":
		node.Sysext = ignition.Download{URL: f.sysextURL, SHA256: f.sha256}
	default:
		node.Binary = ignition.Download{URL: f.binaryURL, SHA256: f.sha256}
	}
	if layers, err = readLayers(cmd, g, args); err != nil {
		return node, nil, err
	}
	cfg, err := config.Build(g.root, layers)
	if err != nil {
		return node, nil, err
	}
	urls := config.Prefixes(g.providers.Vocabulary().Secrets)
	if node.Files, err = f.caFiles(cfg.Clusters, urls); err != nil {
		return node, nil, err
	}
	for _, missing := range unsuppliedCAFiles(cfg.Clusters, node.Files) {
		g.log.Warn("the output does not hold this CA file, and the agent will wait for it; see --ca-dir and --embed-ca-key, or use "+urls, "path", missing)
	}
	node.Files = append(node.Files, layerFiles(layers)...)
	return node, layers, nil
}

func (f *firstBootFlags) caFiles(clusters []config.Cluster, urls string) ([]ignition.File, error) {
	if f.caDir == "" {
		return nil, nil
	}
	pki := clusters[0].PKI
	if slices.ContainsFunc(clusters, func(c config.Cluster) bool { return c.PKI.CACert != pki.CACert }) {
		return nil, errors.New("--ca-dir holds one CA, and the clusters use several; keep them in " + urls + ", or merge in a config that writes them")
	}
	cert, err := f.caFile("ca.crt", "pki.caCert", pki.CACert, 0o644)
	if err != nil {
		return nil, err
	}
	if bytes.Contains(cert.Data, []byte("PRIVATE KEY")) || !bytes.Contains(cert.Data, []byte("BEGIN CERTIFICATE")) {
		return nil, fmt.Errorf("ca.crt in %s must hold PEM certificates and no key; 'etcdboot pki init --dir DIR' makes one", f.caDir)
	}
	if !f.embedCAKey {
		return []ignition.File{cert}, nil
	}
	key, err := f.caFile("ca.key", "pki.caKey", pki.CAKey, 0o600)
	return []ignition.File{cert, key}, err
}

func (f *firstBootFlags) caFile(name, key, target string, mode fs.FileMode) (ignition.File, error) {
	if !path.IsAbs(target) {
		return ignition.File{}, fmt.Errorf("there is nowhere to put %s, because %s is not a path; make it one, or leave out the flag that embeds it", name, key)
	}
	data, err := os.ReadFile(filepath.Join(f.caDir, name))
	return ignition.File{Path: target, Data: data, Mode: mode}, err
}

func unsuppliedCAFiles(clusters []config.Cluster, supplied []ignition.File) (missing []string) {
	for _, c := range clusters {
		for _, location := range []string{c.PKI.CACert, c.PKI.CAKey, c.PKI.PeerCACert, c.PKI.PeerCAKey} {
			held := slices.ContainsFunc(supplied, func(f ignition.File) bool { return f.Path == location })
			if path.IsAbs(location) && !held && !slices.Contains(missing, location) {
				missing = append(missing, location)
			}
		}
	}
	return missing
}

// layerFiles puts the main file last: an agent that is already running must not act on it before its drop-ins.
func layerFiles(layers []config.Layer) (files []ignition.File) {
	for i, layer := range layers[1:] {
		name := path.Base(layer.Name)
		if ext := path.Ext(name); ext != ".yaml" && ext != ".yml" {
			name = fmt.Sprintf("%03d.yaml", i)
		}
		files = append(files, ignition.File{Path: path.Join(path.Dir(config.DefaultFile), "config.d", name), Data: layer.Data, Mode: 0o644})
	}
	return append(files, ignition.File{Path: config.DefaultFile, Data: layers[0].Data, Mode: 0o644})
}
