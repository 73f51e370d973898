package decide

import "testing"

func TestEC2IsAskedOnlyOnAWS(t *testing.T) {
	for _, c := range []struct {
		configured     Answer
		detected, want bool
	}{
		{Yes, false, true}, {Yes, true, true},
		{Unknown, false, false}, {Unknown, true, true},
		{No, false, false}, {No, true, false},
	} {
		if got := MayAskEC2(c.configured, c.detected); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
