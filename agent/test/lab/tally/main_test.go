package main

import (
	"strings"
	"testing"
)

func TestVerdict(t *testing.T) {
	const (
		pass = `{"Action":"pass","Package":"p","Test":"TestA"}` + "\n"
		skip = `{"Action":"output","Package":"p","Test":"TestB","Output":"  needs root\n"}
{"Action":"skip","Package":"p","Test":"TestB"}` + "\n"
		output      = `{"Action":"output","Package":"p","Test":"TestC","Output":"boom\n"}` + "\n"
		fail        = `{"Action":"fail","Package":"p","Test":"TestC"}` + "\n"
		failPackage = `{"Action":"fail","Package":"p"}` + "\n"
	)
	for _, tc := range []struct {
		name, events   string
		ci, ok         bool
		shows, closing string
	}{
		{"a pass", pass, true, true, "--- PASS: TestA", "1 passed, 0 failed, 0 skipped"},
		{"a skip", pass + skip, false, true, "TestB: needs root", "1 passed, 0 failed, 1 skipped"},
		{"a skip in CI", pass + skip, true, false, "TestB: needs root", "1 passed, 0 failed, 1 skipped"},
		{"a failure", pass + output + fail + failPackage, false, false, "Failed:\n  p TestC\nboom\n", "1 passed, 1 failed, 0 skipped"},
		{"a time-out", pass + output + failPackage, false, false, "boom", "1 passed, 1 failed, 0 skipped"},
		{"no tests", "go: broken go.mod\n", false, false, "broken go.mod", "0 passed, 0 failed, 0 skipped"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var out strings.Builder
			ok := tally(strings.NewReader(tc.events), &out, tc.ci)
			if ok != tc.ok || !strings.Contains(out.String(), tc.shows) || !strings.HasSuffix(out.String(), tc.closing+"\n") {
				t.Errorf("ok = %v, want %v; output:\n%s", ok, tc.ok, &out)
			}
		})
	}
}
