package action

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAFailedMountNamesItsCause(t *testing.T) {
	for want, advice := range map[string]string{
		"privileged":                  mountAdvice(unix.EPERM, []string{"/dev/sda1"}),
		"one of /dev/sda1, /dev/sda2": mountAdvice(unix.EINVAL, []string{"/dev/sda1", "/dev/sda2"}),
		"unmounted":                   mountAdvice(unix.EBUSY, nil),
		"FS_TYPE":                     mountAdvice(unix.EINVAL, nil),
	} {
		if !strings.Contains(advice, want) {
			t.Errorf("got %q, want %q", advice, want)
		}
	}
}
