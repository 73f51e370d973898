package main

import (
	"bytes"
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

// noticesPath is where the third-party notices lie in every format.
const noticesPath = "/usr/share/doc/" + name + "/THIRD-PARTY-NOTICES"

const noticesPreface = `etcdboot contains the Go modules below, unchanged. The source of each can be had with
"go mod download MODULE@VERSION". Modules whose files have the same text are listed together.

The container images also hold the CA certificates of the machine that built them. Those are
usually Mozilla's list, which is under the Mozilla Public License 2.0.
`

var (
	licenceFile = regexp.MustCompile(`(?i)^((un)?licen[cs]e|copying)([-_.].*)?$`)
	noticeFile  = regexp.MustCompile(`(?i)^(notice|patents|copyright)([-_.].*)?$`)
)

// module is what `go mod download -json` says of one.
type module struct{ Path, Version, Dir string }

// linkedModules asks the binary, so the list is what was linked and not what go.mod names.
func linkedModules(binary, checkout string) ([]module, error) {
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return nil, err
	}
	download := []string{"go", "-C", checkout, "mod", "download", "-json"}
	for _, dep := range info.Deps {
		if dep.Replace != nil {
			return nil, fmt.Errorf("%s was built with %s replaced, so its notices would be wrong; build it without that", binary, dep.Path)
		}
		download = append(download, dep.Path+"@"+dep.Version)
	}
	listing, err := output(download...)
	if err != nil {
		return nil, err
	}
	var modules []module
	for decoder := json.NewDecoder(bytes.NewReader(listing)); decoder.More(); {
		var m module
		if err := decoder.Decode(&m); err != nil {
			return nil, err
		}
		modules = append(modules, m)
		// Distributions take these files out of GOROOT. The Go project's modules have the same ones.
		if m.Path == "golang.org/x/sys" {
			modules = append(modules, module{"Go and its standard library", info.GoVersion, m.Dir})
		}
	}
	return modules, nil
}

// notices gives each text once, under the names of all that it belongs to.
func notices(modules []module) ([]byte, error) {
	var texts []string
	owners := map[string][]string{}
	for _, m := range modules {
		files, err := m.legalFiles()
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			data, err := os.ReadFile(path.Join(m.Dir, file))
			if err != nil {
				return nil, err
			}
			text := strings.Trim(string(data), "\r\n")
			if owners[text] == nil {
				texts = append(texts, text)
			}
			owners[text] = append(owners[text], fmt.Sprintf("%s %s: %s", m.Path, m.Version, file))
		}
	}
	all := []byte(noticesPreface)
	for _, text := range texts {
		all = fmt.Appendf(all, "\n%s\n%s\n%[1]s\n\n%[3]s\n", strings.Repeat("=", 100), strings.Join(owners[text], "\n"), text)
	}
	return all, nil
}

// legalFiles looks below the top too, where a module keeps the licences of code that it has copied.
func (m module) legalFiles() (files []string, err error) {
	err = fs.WalkDir(os.DirFS(m.Dir), ".", func(file string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "testdata" || entry.Name() == ".github"):
			return fs.SkipDir
		case !entry.IsDir() && path.Ext(file) != ".go" && (licenceFile.MatchString(entry.Name()) || noticeFile.MatchString(entry.Name())):
			files = append(files, file)
		}
		return nil
	})
	if err == nil && !slices.ContainsFunc(files, func(file string) bool { return path.Dir(file) == "." && licenceFile.MatchString(file) }) {
		err = fmt.Errorf("%s %s is linked in, but has no licence file in %s; find its terms, or do without it", m.Path, m.Version, m.Dir)
	}
	return files, err
}
