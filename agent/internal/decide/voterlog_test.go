package decide

import (
	"slices"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestAnUncommittedChangeCountsOnlyIfAQuorumCouldDoWithoutThisMember(t *testing.T) {
	const commit, self = 10, 1
	type ids = []record.ID
	for _, tt := range []struct {
		name          string
		base          ids
		change        VoterChange
		want          ids
		reconfiguring bool
	}{
		{"a committed addition", ids{1, 3}, VoterChange{commit, 2, true}, ids{1, 2, 3}, false},
		{"a committed removal", ids{1, 2, 3}, VoterChange{commit, 2, false}, ids{1, 3}, false},
		{"an addition", ids{1, 2}, VoterChange{commit + 1, 3, true}, ids{1, 2}, true},
		{"its own removal", ids{1, 2}, VoterChange{commit + 1, self, false}, ids{1, 2}, true},
		{"one fewer of two", ids{1, 2}, VoterChange{commit + 1, 2, false}, ids{1, 2}, false},
		{"one fewer of three", ids{1, 2, 3}, VoterChange{commit + 1, 2, false}, ids{1, 2, 3}, false},
		{"one fewer of four", ids{1, 2, 3, 4}, VoterChange{commit + 1, 2, false}, ids{1, 2, 3, 4}, true},
		{"a log whose start is gone", nil, VoterChange{commit, 2, true}, nil, false},
	} {
		log := VoterLog{Known: tt.base != nil, Base: tt.base, Changes: []VoterChange{tt.change}}
		if voters, reconfiguring := log.At(commit, self); !slices.Equal(voters, tt.want) || reconfiguring != tt.reconfiguring {
			t.Errorf("%s: got %v, %v; want %v, %v", tt.name, voters, reconfiguring, tt.want, tt.reconfiguring)
		}
	}
}
