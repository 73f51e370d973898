package ignition

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_3/types"
	"github.com/coreos/ignition/v2/config/v3_5"
)

// DefaultSpec is the oldest Ignition spec offered. Flatcar reads it from release 3185.
const DefaultSpec = "3.3.0"

// Each of these is a superset of the one before, so one set of types serves them all.
var specs = []string{DefaultSpec, "3.4.0", "3.5.0"}

// Ignition returns the node as an Ignition config of spec 3.3.0, 3.4.0 or 3.5.0,
// which can be used alone or merged into another.
func (n Node) Ignition(spec string) ([]byte, error) {
	if !slices.Contains(specs, spec) {
		return nil, fmt.Errorf("cannot write Ignition spec %q; use one of %s", spec, strings.Join(specs, ", "))
	}
	updaters, err := n.updaterFiles()
	if err != nil {
		return nil, err
	}
	// A caller's own file at one of these paths stands.
	updaters = slices.DeleteFunc(updaters, func(u File) bool { return slices.ContainsFunc(n.Files, func(f File) bool { return f.Path == u.Path }) })
	n.Files = append(updaters, n.Files...)
	p, err := n.plan("https", "http", "s3", "gs", "tftp")
	if err != nil {
		return nil, err
	}
	config := types.Config{Ignition: types.Ignition{Version: spec}}
	for _, f := range p.files {
		if isUnit(f) {
			config.Systemd.Units = append(config.Systemd.Units, types.Unit{Name: path.Base(f.Path), Contents: util.StrToPtr(string(f.Data))})
			continue
		}
		source := "data:;base64," + base64.StdEncoding.EncodeToString(f.Data)
		config.Storage.Files = append(config.Storage.Files, ignitionFile(f, types.Resource{Source: &source}))
	}
	if p.download.URL != "" {
		config.Storage.Files = append(config.Storage.Files, ignitionFile(p.target, types.Resource{
			Source: &p.download.URL, Verification: types.Verification{Hash: util.StrToPtr("sha256-" + strings.ToLower(p.download.SHA256))},
		}))
	}
	config.Systemd.Units = enable(config.Systemd.Units, p.enable)

	data, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	// This validates against the spec that the config names. Warnings count too.
	if _, report, err := v3_5.ParseCompatibleVersion(data); len(report.Entries) > 0 {
		return nil, fmt.Errorf("the Ignition config is not valid: %s", strings.TrimSpace(report.String()))
	} else if err != nil {
		return nil, err
	}
	return append(data, '\n'), nil
}

func isUnit(f File) bool { return path.Dir(f.Path) == "/etc/systemd/system" }

func ignitionFile(f File, contents types.Resource) types.File {
	return types.File{
		// Ignition stops the boot at a file that exists, unless it may overwrite it.
		Node:          types.Node{Path: f.Path, Overwrite: util.BoolToPtr(true)},
		FileEmbedded1: types.FileEmbedded1{Contents: contents, Mode: util.IntToPtr(int(f.Mode.Perm()))},
	}
}

func enable(units []types.Unit, name string) []types.Unit {
	i := slices.IndexFunc(units, func(u types.Unit) bool { return u.Name == name })
	if i < 0 {
		i, units = len(units), append(units, types.Unit{Name: name})
	}
	units[i].Enabled = util.BoolToPtr(true)
	return units
}
