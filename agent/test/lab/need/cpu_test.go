package need

import (
	"fmt"
	"testing"
)

func TestABusyHostHoldsBackOnlyFurtherTests(t *testing.T) {
	var looks, busyFor int
	g := gate{spare: func() bool { looks++; return looks > busyFor }}
	expectLooks := func(t *testing.T, want int) {
		t.Helper()
		looks, busyFor = 0, 2
		if g.admit(t); looks != want {
			t.Errorf("looked at the host %d times, want %d", looks, want)
		}
	}
	for i := range alwaysAdmitted - 1 {
		g.running.Store(fmt.Sprint("TestOther", i), true)
	}
	t.Run("one of the first", func(t *testing.T) { expectLooks(t, 0) })
	t.Run("in the place of one that ended", func(t *testing.T) { expectLooks(t, 0) })
	g.running.Store("TestOneMore", true)
	t.Run("a further one", func(t *testing.T) {
		expectLooks(t, 3)
		expectLooks(t, 0)
		t.Run("its subtest", func(t *testing.T) { expectLooks(t, 0) })
	})
}

func TestSpareTimeIsReadFromTheKernel(t *testing.T) {
	if ticks, err := spareTicks(); err != nil || ticks <= 0 {
		t.Errorf("got %d ticks and the error %v", ticks, err)
	}
}
