package need

import (
	"slices"
	"testing"
)

func TestNoPortIsGivenTwice(t *testing.T) {
	// By chance alone, two such draws would share about 20.
	const count = 500
	ports := slices.Concat(Ports(t, count), Ports(t, count))
	slices.Sort(ports)
	if distinct := len(slices.Compact(ports)); distinct != 2*count {
		t.Errorf("%d of %d ports are distinct", distinct, 2*count)
	}
}
