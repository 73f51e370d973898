package main

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// stageManual keeps the checkout's layout, so that the pages' links and the paths in the agent's messages hold.
func stageManual(checkout, dir string) error {
	source := os.DirFS(checkout)
	for _, part := range []string{"README.md", "docs", "images"} {
		err := fs.WalkDir(source, part, func(file string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || !inManual(file) {
				return err
			}
			data, err := fs.ReadFile(source, file)
			if err != nil {
				return err
			}
			return writeFile(filepath.Join(dir, file), data)
		})
		if err != nil {
			return fmt.Errorf("copy %s: %w; run this in the checkout, or pass -checkout", part, err)
		}
	}
	return nil
}

// inManual takes pages and examples. It leaves what trying an example leaves behind: OpenTofu's state and variables hold secrets.
func inManual(file string) bool {
	if strings.Contains(file, "/.") || strings.Contains(file, ".tfvars") {
		return false
	}
	return strings.HasPrefix(file, "docs/") || slices.Contains([]string{".md", ".yaml", ".yml", ".json", ".tf"}, path.Ext(file))
}
