// Package docs checks that references to the documentation lead somewhere.
package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	checkout = os.DirFS("../../..")

	fence    = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan = regexp.MustCompile("`[^`]*`")
	link     = regexp.MustCompile(`(?m)(?:\]\(|^\[[^\]]+\]: )([^\s)]+)`)
	heading  = regexp.MustCompile(`(?m)^#+ (.*)`)
	// GitHub leaves these characters out of a heading's anchor.
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
	// Code names a page from the top of the checkout: by itself, in this project's URL, or where it is installed.
	// Our pages are at most one folder deep, so a deeper path is another project's.
	mention = regexp.MustCompile(`(?:^|[^\w/]|\.\./|etcdboot/|etcdboot/blob/main/)(docs/(?:[\w-]+/)?[\w-]+\.md(?:#[\w-]+)?)`)
)

func TestEveryLinkAndMentionResolves(t *testing.T) {
	for _, problem := range brokenReferences(t, checkout) {
		t.Error(problem)
	}
}

func TestTheIndexListsEveryPage(t *testing.T) {
	index := read(t, checkout, "docs/README.md")
	pages, err := fs.Glob(checkout, "docs/*/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found no pages (%v)", err)
	}
	for _, page := range pages {
		if !strings.Contains(index, "("+strings.TrimPrefix(page, "docs/")+")") {
			t.Errorf("docs/README.md does not list %s", page)
		}
	}
}

func TestBrokenReferencesAreFound(t *testing.T) {
	const dir = "docs/" // apart from the names, so that this file mentions no missing page
	got := brokenReferences(t, fstest.MapFS{
		dir + "a.md": {Data: []byte("# The `is-new` flag\n## Twice\n## Twice\n```sh\n# comment\n[x](code.md)\n```\n" +
			"[ok](#the-is-new-flag) [ok](a.md#twice-1) [ok](../units) [ok](https://example.com/x.md)\n[x](#comment) [x](b.md)\n")},
		"units/a.service": {Data: []byte("# " + dir + "a.md and " + dir + "gone.md, but not other/" + dir + "theirs.md")},
	})
	want := []string{dir + "a.md: #comment: no such heading", dir + "a.md: b.md: no such file", "units/a.service: " + dir + "gone.md: no such file"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func brokenReferences(t *testing.T, files fs.FS) (problems []string) {
	t.Helper()
	check := func(file, written, target, anchor string) {
		if _, err := fs.Stat(files, target); err != nil {
			problems = append(problems, fmt.Sprintf("%s: %s: no such file", file, written))
		} else if anchor != "" && !slices.Contains(anchors(read(t, files, target)), anchor) {
			problems = append(problems, fmt.Sprintf("%s: %s: no such heading", file, written))
		}
	}
	err := fs.WalkDir(files, ".", func(file string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "bin", "dist"}, file):
			return fs.SkipDir
		case !entry.Type().IsRegular():
		case path.Ext(file) == ".md":
			prose := codeSpan.ReplaceAllString(fence.ReplaceAllString(read(t, files, file), ""), "")
			for _, match := range link.FindAllStringSubmatch(prose, -1) {
				if target, anchor, _ := strings.Cut(match[1], "#"); target == "" {
					check(file, match[1], file, anchor)
				} else if !strings.Contains(target, ":") {
					check(file, match[1], path.Join(path.Dir(file), target), anchor)
				}
			}
		default:
			for _, match := range mention.FindAllStringSubmatch(read(t, files, file), -1) {
				target, anchor, _ := strings.Cut(match[1], "#")
				check(file, match[1], target, anchor)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return problems
}

func anchors(page string) (all []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(fence.ReplaceAllString(page, ""), -1) {
		anchor := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		if seen[anchor]++; seen[anchor] > 1 {
			anchor = fmt.Sprintf("%s-%d", anchor, seen[anchor]-1)
		}
		all = append(all, anchor)
	}
	return all
}

func read(t *testing.T, files fs.FS, name string) string {
	t.Helper()
	data, err := fs.ReadFile(files, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
