package ignition

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

type cloudConfig struct {
	// MergeHow keeps the lists of other cloud-configs in the same user-data, which these would replace.
	MergeHow   string      `yaml:"merge_how"`
	WriteFiles []cloudFile `yaml:"write_files,omitempty"`
	RunCmd     [][]string  `yaml:"runcmd"`
}

type cloudFile struct {
	Path        string `yaml:"path"`
	Permissions string `yaml:"permissions"`
	Encoding    string `yaml:"encoding,omitempty"`
	Content     string `yaml:"content"`
}

// fetchScript takes URL, SHA-256, path and mode as arguments, so that none of them is shell text.
// Nothing unverified ever has the final name.
const fetchScript = `set -e
mkdir -p "$(dirname "$3")"
curl --fail --silent --show-error --location --globoff --retry 10 --retry-connrefused --output "$3.part" "$1"
echo "$2  $3.part" | sha256sum --check
chmod "$4" "$3.part"
sync "$3.part"
mv "$3.part" "$3"
`

// CloudConfig returns the node as a #cloud-config document. A download needs curl on the node.
func (n Node) CloudConfig() ([]byte, error) {
	if n.Sysext != (Download{}) {
		return nil, errors.New("a cloud-config does not install a sysext image; use the binary, or an image with the package")
	}
	p, err := n.plan("https", "http")
	if err != nil {
		return nil, err
	}
	config := cloudConfig{MergeHow: "list(append)+dict(no_replace,recurse_list)+str()"}
	for _, f := range p.files {
		config.WriteFiles = append(config.WriteFiles, newCloudFile(f))
	}
	if p.download.URL != "" {
		config.RunCmd = [][]string{
			{"sh", "-c", fetchScript, "fetch-etcdboot", p.download.URL, p.download.SHA256, p.target.Path, permissions(p.target)},
			{"systemd-sysusers"},
			{"systemctl", "daemon-reload"},
		}
	}
	// Without --no-block, a start could wait for a job that waits for cloud-init.
	config.RunCmd = append(config.RunCmd, []string{"systemctl", "enable", "--now", "--no-block", p.enable})

	out := bytes.NewBufferString("#cloud-config\n")
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	err = errors.Join(encoder.Encode(config), encoder.Close())
	return out.Bytes(), err
}

func permissions(f File) string { return fmt.Sprintf("%#o", f.Mode.Perm()) }

// newCloudFile keeps plain text readable. cloud-init's YAML reader may alter anything else.
func newCloudFile(f File) cloudFile {
	file := cloudFile{Path: f.Path, Permissions: permissions(f), Content: string(f.Data)}
	unusual := func(r rune) bool { return r != '\n' && (r < ' ' || r > '~') }
	if strings.ContainsFunc(file.Content, unusual) || strings.TrimLeft(file.Content, " \n") != file.Content {
		file.Encoding, file.Content = "b64", base64.StdEncoding.EncodeToString(f.Data)
	}
	return file
}
