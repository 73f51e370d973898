package decide

import "testing"

func TestAMachineEndsOnlyWhenItCanBeSparedOrItsWholeStackGoes(t *testing.T) {
	for seen, want := range map[Termination][2]bool{
		{"", "DELETE_IN_PROGRESS", true}:                     {false, false},
		{"InService", "", true}:                              {false, false},
		{"Warmed:Stopped", "", true}:                         {false, false},
		{"Terminated", "", false}:                            {true, false},
		{"Terminated", "UPDATE_IN_PROGRESS", false}:          {true, false},
		{"Terminated", "UPDATE_ROLLBACK_IN_PROGRESS", false}: {true, false},
		{"Terminated", "DELETE_FAILED", false}:               {true, false},
		{"Terminated", "", true}:                             {true, true},
		{"Warmed:Terminated", "", true}:                      {true, true},
		{"Terminated", "DELETE_IN_PROGRESS", false}:          {true, true},
		{"Terminated", "ROLLBACK_IN_PROGRESS", false}:        {true, true},
	} {
		if got := [2]bool{seen.Asked(), seen.MayProceed()}; got != want {
			t.Errorf("%+v: asked and may proceed are %v, want %v", seen, got, want)
		}
	}
}

func TestOnlyAMachineThatNeverHadAMemberEndsWithoutTheGate(t *testing.T) {
	for seen, want := range map[[2]bool]bool{{false, false}: true, {true, false}: false, {false, true}: false, {true, true}: false} {
		if got := NobodyCountsOn(seen[0], seen[1]); got != want {
			t.Errorf("may have run, has a volume: %v: got %v", seen, got)
		}
	}
}
