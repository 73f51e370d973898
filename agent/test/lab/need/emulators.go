package need

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	fakeGCS, fakeGCSVersion = "github.com/fsouza/fake-gcs-server", "1.56.1"
	// Later releases need Node 22.
	azuriteVersion = "3.35.0"
)

// buildFakeGCS starts from a copy of the agent's go.mod, so that gRPC and the like are not compiled a second time.
func buildFakeGCS(dir string) error {
	module, err := moduleDir()
	if err != nil {
		return err
	}
	// gRPC imports this module, of which the server would take a later version.
	list := exec.Command("go", "list", "-m", "-f", "-replace={{.Path}}={{.Path}}@{{.Version}}", "google.golang.org/genproto/googleapis/rpc")
	list.Dir = module
	keep, err := list.Output()
	if err != nil {
		return fmt.Errorf("%s: %w", list, err)
	}
	for _, argv := range [][]string{
		{"cp", filepath.Join(module, "go.mod"), filepath.Join(module, "go.sum"), "."},
		{"go", "mod", "edit", strings.TrimSpace(string(keep))},
		{"go", "get", "-tool", fakeGCS + "@v" + fakeGCSVersion},
		{"go", "build", "-ldflags=-s -w", "-o", "fake-gcs-server", fakeGCS},
	} {
		if err := run(dir, argv...); err != nil {
			return err
		}
	}
	return nil
}

// installAzurite leaves a script that runs it on the Node that installed it.
func installAzurite(dir string) error {
	npm, err := exec.LookPath("npm")
	if err != nil {
		if npm, err = FindProgram("npm"); err != nil {
			return err
		}
	}
	path := "PATH=" + filepath.Dir(npm) + ":" + os.Getenv("PATH")
	if err := run(dir, "env", path, npm, "install", "--prefix=.", "--ignore-scripts", "--no-audit", "--no-fund", "azurite@"+azuriteVersion); err != nil {
		return fmt.Errorf("azurite is %w: %w", errUnavailable, err)
	}
	script := fmt.Sprintf("#!/bin/sh\nPATH=%s:$PATH\nexec \"${0%%/*}/node_modules/.bin/azurite-blob\" \"$@\"\n", text.ShellWord(filepath.Dir(npm)))
	return os.WriteFile(filepath.Join(dir, "azurite-blob"), []byte(script), 0o755)
}
