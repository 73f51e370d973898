package decide

import (
	"testing"
	"time"
)

func TestACompactionIsUnderWayWhileTheDatabaseShrinks(t *testing.T) {
	var c Compaction
	for _, look := range []struct {
		second, inUse int64
		underWay      bool
	}{
		{0, 1900, false},
		{3, 2000, false},
		{6, 1990, false},
		{9, 1500, true},
		{10, 1500, true},
		{12, 900, true},
		{15, 895, false},
	} {
		if got := c.UnderWay(mebibytes(2048, look.inUse, 2048), time.Unix(look.second, 0)); got != look.underWay {
			t.Errorf("at %d s with %d MiB in use: got %t", look.second, look.inUse, got)
		}
	}
}
