package cli

import (
	"errors"
	"fmt"
	"os"
	"testing"
)

func TestOnlyAnOrdinaryUserWhoWasDeniedIsToldToBeRoot(t *testing.T) {
	denied := fmt.Errorf("mkdir /etc/etcdboot: %w", os.ErrPermission)
	for _, c := range []struct {
		err    error
		user   int
		advice string
	}{
		{denied, 1000, "; run it as root"},
		{denied, 0, ""},
		{fmt.Errorf("%w; run as root", denied), 1000, ""},
		{errors.New("no quorum"), 1000, ""},
	} {
		if got := explain(c.err, c.user); got != c.err.Error()+c.advice {
			t.Errorf("user %d is told %q", c.user, got)
		}
	}
}
