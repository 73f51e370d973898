package cli

import (
	"os"
	"regexp"
	"runtime/debug"
	"testing"
)

func TestWithoutTheLinkersWordTheVersionIsTheModules(t *testing.T) {
	for module, want := range map[string]string{"v1.2.0": "v1.2.0", "(devel)": "dev", "": "dev"} {
		if got := moduleVersion(&debug.BuildInfo{Main: debug.Module{Version: module}}); got != want {
			t.Errorf("module version %q gives %q, want %q", module, got, want)
		}
	}
}

func TestGoModHasNoDirectiveThatGoInstallRefuses(t *testing.T) {
	mod, err := os.ReadFile("../../../go.mod")
	if found := regexp.MustCompile(`(?m)^(replace|exclude)\b.*`).Find(mod); err != nil || found != nil {
		t.Errorf("go.mod has %q (%v)", found, err)
	}
}
