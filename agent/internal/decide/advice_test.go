package decide_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestAMemberThatLeftIsNotWarnedThatEtcdExited(t *testing.T) {
	a := voting()
	a.request(record.Request{Command: record.Leave})
	a.run(time.Second).Crash()
	if said := a.run(time.Minute).says(); !strings.Contains(said, "left the cluster") || strings.Contains(said, "exited") {
		t.Errorf("it says %s", said)
	}
}

func TestATrialRunWithoutRoomDoesNotBlameTheConfiguration(t *testing.T) {
	full := fmt.Errorf("%w in /var/lib/etcdboot", etcd.ErrNoTrialRoom)
	blank, member := rebooted(), voting()
	blank.Wipe()
	blank.Failing[decide.ProveEtcd], member.Broken[decide.ProveProgram] = full, full
	for name, a := range map[string]*agent{"a new member": blank, "a member with a new flag": member} {
		a.setFlag()
		if s := a.run(time.Minute).message.Status; !strings.Contains(s.Reason, "no room") || !strings.HasPrefix(s.Next, "free space") {
			t.Errorf("%s says %s; %s", name, s.Reason, s.Next)
		}
	}
}
