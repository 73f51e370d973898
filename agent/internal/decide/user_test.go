package decide

import "testing"

func TestEtcdStaysRootOnlyIfItWouldOtherwiseStop(t *testing.T) {
	for user, want := range map[EtcdUser]bool{
		{}:                                 false,
		{RanAsRoot: true}:                  false,
		{LockedOut: true}:                  false,
		{RanAsRoot: true, LockedOut: true}: true,
		{Unmakeable: true}:                 true,
	} {
		if got := user.StaysRoot(); got != want {
			t.Errorf("%+v: stays root is %v", user, got)
		}
	}
}
