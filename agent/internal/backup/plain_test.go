package backup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestADraftAppearsWholeAndReplacesNothing(t *testing.T) {
	for name, open := range map[string]func(string) (draft, error){"with no name": newDraft, "with a hidden name": newHiddenDraft} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, "out.db")
			for _, attempt := range []struct {
				content string
				want    error
			}{{"first", nil}, {"second", fs.ErrExist}} {
				d, err := open(dir)
				if err != nil {
					t.Fatal(err)
				}
				if _, err := d.WriteString(attempt.content); err != nil {
					t.Fatal(err)
				}
				if err := d.publish(path); !errors.Is(err, attempt.want) {
					t.Fatalf("publishing the %s: got %v, want %v", attempt.content, err, attempt.want)
				}
				d.discard()
			}
			content, _ := os.ReadFile(path)
			files, _ := os.ReadDir(dir)
			if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 || string(content) != "first" || len(files) != 1 {
				t.Errorf("got %v with %q among %v, %v", info, content, files, err)
			}
		})
	}
}
