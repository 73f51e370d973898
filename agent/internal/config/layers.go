package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// DefaultFile is the host path of the first layer.
const DefaultFile = "/etc/etcdboot/config.yaml"

// Layer is one document of a configuration.
type Layer struct {
	// Name is what problems call it.
	Name string
	Data []byte
}

// Paths returns where this process opens the configuration file, which need
// not exist, and the drop-ins beside it, in the order in which they apply.
// An empty file means DefaultFile under the root. Any other is taken as typed
// if it exists, and else under the root.
func Paths(root hostfs.Root, file string) (main string, dropIns []string, err error) {
	open := func(name string) string { return root.Path(name) }
	if file == "" {
		file = DefaultFile
	} else if _, err := os.Stat(file); err == nil || root.IsHost() {
		open = filepath.Clean
	}
	dir := path.Join(path.Dir(file), "config.d")
	entries, err := os.ReadDir(open(dir))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for _, entry := range entries {
		name := entry.Name()
		if ext := path.Ext(name); (ext == ".yaml" || ext == ".yml") && !strings.HasPrefix(name, ".") {
			dropIns = append(dropIns, open(path.Join(dir, name)))
		}
	}
	if main = open(file); slices.Contains(dropIns, main) {
		dropIns = nil
	}
	return main, dropIns, err
}

// ReadFiles reads the layers that Paths names. Only the default file may be absent.
func ReadFiles(root hostfs.Root, file string) ([]Layer, error) {
	main, dropIns, err := Paths(root, file)
	if err != nil {
		return nil, unreadable(main, err)
	}
	var layers []Layer
	room := MaxSize
	for i, name := range append([]string{main}, dropIns...) {
		data, err := hostfs.ReadAtMost(name, room+1)
		if i == 0 && file == "" && errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, unreadable(name, err)
		}
		if room -= len(data); room < 0 {
			return nil, tooLarge(name)
		}
		layers = append(layers, Layer{name, data})
	}
	return layers, nil
}

func unreadable(name string, err error) Problems {
	var pathErr *fs.PathError
	if errors.As(err, &pathErr) {
		name, err = pathErr.Path, pathErr.Err
	}
	suggestion := "name a readable file with --config"
	if errors.Is(err, fs.ErrPermission) {
		suggestion = "run this as root"
	}
	return ProblemIn(name, "cannot be read: "+err.Error(), suggestion)
}

func tooLarge(name string) Problems {
	return ProblemIn(name, "the configuration is larger than 1 MiB", "check that this is the right file")
}

// UserDataLayers names the #etcdboot documents of user-data.
func UserDataLayers(documents [][]byte) []Layer { return NamedLayers("user-data", documents) }

// NamedLayers names documents that share one source, numbering them if there are several.
func NamedLayers(source string, documents [][]byte) []Layer {
	var layers []Layer
	for i, data := range documents {
		name := source
		if len(documents) > 1 {
			name = fmt.Sprintf("%s#%d", source, i+1)
		}
		layers = append(layers, Layer{name, data})
	}
	return layers
}
