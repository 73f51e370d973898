package main

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// moduleWith makes a module whose files each hold "text of" and their name.
func moduleWith(t *testing.T, name string, files ...string) module {
	m := module{name, "v1.0.0", t.TempDir()}
	for _, file := range files {
		must(t, writeFile(filepath.Join(m.Dir, file), []byte("text of "+file)))
	}
	return m
}

func TestNoticesHoldEachLegalTextOnce(t *testing.T) {
	text, err := notices([]module{
		moduleWith(t, "a", "LICENSE", "NOTICE.txt", "copied/COPYING", "license.go", "testdata/LICENSE", "README"),
		moduleWith(t, "b", "LICENSE"),
	})
	must(t, err)
	for part, want := range map[string]int{
		"a v1.0.0: LICENSE\nb v1.0.0: LICENSE\n": 1, "text of LICENSE": 1, "text of NOTICE.txt": 1, "text of copied/COPYING": 1, "text of": 3,
	} {
		if got := strings.Count(string(text), part); got != want {
			t.Errorf("%q is there %d times, want %d:\n%s", part, got, want, text)
		}
	}
}

func TestAModuleWithoutALicenceOfItsOwnStopsThePackaging(t *testing.T) {
	_, err := notices([]module{moduleWith(t, "a", "LICENSE"), moduleWith(t, "b", "NOTICE", "licenses/LICENSE")})
	if err == nil || !strings.Contains(err.Error(), "b v1.0.0 is linked in, but has no licence") {
		t.Errorf("got %v", err)
	}
}

func TestTheManualHoldsEveryPageAndExampleThatItLinksTo(t *testing.T) {
	dir := t.TempDir()
	must(t, stageManual("../..", dir))
	manual, link, examples := os.DirFS(dir), regexp.MustCompile(`\]\(([^)#:]+)[)#]`), 0
	must(t, fs.WalkDir(manual, ".", func(page string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(page) != ".md" {
			return err
		}
		text, err := fs.ReadFile(manual, page)
		for _, match := range link.FindAllStringSubmatch(string(text), -1) {
			target := path.Join(path.Dir(page), match[1])
			if strings.HasPrefix(target, "images/") {
				examples++
			} else if !strings.HasPrefix(target, "docs/") {
				continue
			}
			if _, err := fs.Stat(manual, target); err != nil {
				t.Errorf("%s links to %s, which is not in the manual", page, target)
			}
		}
		return err
	}))
	if examples == 0 {
		t.Error("found no link to an example")
	}
}

func TestWhatOpenTofuLeavesInAnExampleIsNotPackaged(t *testing.T) {
	for file, want := range map[string]bool{
		"main.tf": true, "terraform.tfstate": false, "terraform.tfstate.backup": false, "terraform.tfvars": false,
		"my.auto.tfvars.json": false, ".terraform/modules/modules.json": false, "ca.key": false,
	} {
		if inManual("images/clouds/gce/"+file) != want {
			t.Errorf("%s: want packaged = %t", file, want)
		}
	}
}

func TestAnMksquashfsThatCannotReadTarCountsAsNone(t *testing.T) {
	// The line's form is that of squashfs-tools 4.5.1.
	for version, usable := range map[string]bool{"4.4": false, "4.5.1": true, "4.10": true} {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, "mksquashfs"), []byte("#!/bin/sh\necho 'mksquashfs version "+version+" (2022/03/17)'\n"), 0o755))
		t.Setenv("PATH", dir)
		if err := checkMksquashfs(); (err == nil) != usable {
			t.Errorf("%s: got %v", version, err)
		}
	}
}
