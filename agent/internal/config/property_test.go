package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"
)

// checkOutcome holds for any input: a safe configuration, or problems that say what to do.
func checkOutcome(t rapid.TB, data []byte) {
	c, err := Parse(bare, "c.yaml", data)
	if err != nil {
		var problems Problems
		if !errors.As(err, &problems) || len(problems) == 0 {
			t.Fatalf("got %v, want Problems", err)
		}
		for _, p := range problems {
			if p.File != "c.yaml" || p.Message == "" || p.Suggestion == "" || strings.ContainsFunc(p.String(), unicode.IsControl) {
				t.Fatalf("unhelpful problem %#v", p)
			}
		}
		return
	}
	if len(c.Clusters) == 0 {
		t.Fatal("accepted with no cluster")
	}
	for _, cluster := range c.Clusters {
		if cluster.Name == "" || strings.ContainsAny(cluster.Name, "/. ") || len(cluster.Members) > MaxMembers || cluster.PKI.CACert == "" ||
			!path.IsAbs(cluster.DataDir) || cluster.Volume != nil && !within(cluster.DataDir, cluster.Volume.MountPoint) {
			t.Fatalf("accepted %+v", cluster)
		}
		for _, m := range cluster.Members {
			if m.Name == "" || m.Address == "" || strings.ContainsAny(m.Name+m.Address, ",=/ \n") {
				t.Fatalf("accepted %+v", m)
			}
		}
		for _, value := range cluster.Etcd.Flags {
			if strings.ContainsFunc(value, unicode.IsControl) {
				t.Fatalf("accepted %q", value)
			}
		}
	}
	// The last good configuration is stored as JSON.
	stored, err := json.Marshal(c)
	var recalled *Config
	if err != nil || json.Unmarshal(stored, &recalled) != nil || !reflect.DeepEqual(c, recalled) {
		t.Fatalf("%s does not read back: %v", stored, err)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{minimal, fullText(f), "a: &a {b: 1}\nc: {<<: [*a]}", "? a\n: !!str |\n x\n---\n", "\xff\xfe"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) { checkOutcome(t, data) })
}

func TestAnyEditIsAcceptedSafelyOrExplained(t *testing.T) {
	full := fullText(t)
	rapid.Check(t, func(t *rapid.T) {
		start := rapid.IntRange(0, len(full)).Draw(t, "start")
		end := min(len(full), start+rapid.IntRange(0, 20).Draw(t, "length"))
		insert := rapid.OneOf(rapid.String(), rapid.StringMatching(`[-:,{}\[\]&*!|"'#\n ./]{0,4}`)).Draw(t, "insert")
		checkOutcome(t, []byte(full[:start]+insert+full[end:]))
	})
}

func TestWhatIsWrittenIsReadAndALayerIsIdempotent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfNDistinct(rapid.StringMatching(`[a-z0-9][a-z0-9._-]{0,8}`), 1, MaxMembers, rapid.ID).Draw(t, "names")
		flag := strings.TrimSpace(rapid.StringMatching(`[ -~]{0,20}`).Draw(t, "flag"))
		text := "version: 1\npki: {caCert: /c, caKey: /k}\nclusters:\n- name: main\n  etcd: {flags: {x: " + strconv.Quote(flag) + "}}\n  members:\n"
		var want []Member
		for i, name := range names {
			want = append(want, Member{name, fmt.Sprintf("fd00::%d", i+1)})
			text += fmt.Sprintf("  - name: %q\n    address: %s\n", name, want[i].Address)
		}
		layer := Layer{"c.yaml", []byte(text)}
		once, err := Build(bare, []Layer{layer})
		if err != nil || !reflect.DeepEqual(once.Clusters[0].Members, want) || once.Clusters[0].Etcd.Flags["x"] != flag {
			t.Fatalf("got %+v, %v", once, err)
		}
		if twice, err := Build(bare, []Layer{layer, layer}); err != nil || !reflect.DeepEqual(once, twice) {
			t.Fatalf("twice: got %+v, %v", twice, err)
		}
	})
}
