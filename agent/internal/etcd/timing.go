package etcd

import (
	"cmp"
	"strconv"
	"time"
)

// The flags that set raft's pace, in milliseconds.
const (
	HeartbeatFlag = "heartbeat-interval"
	ElectionFlag  = "election-timeout"
)

// FoundingTerm is the raft term of a new cluster's first entries. Its first election is for the next.
const FoundingTerm uint64 = 1

// milliseconds is a flag's value, or zero if it is no number.
func (p Program) milliseconds(flag, etcdsDefault string) time.Duration {
	n, err := strconv.ParseUint(cmp.Or(p.Flags[flag], etcdsDefault), 0, 32)
	if err != nil {
		return 0
	}
	return time.Duration(n) * time.Millisecond
}

func (p Program) heartbeat() time.Duration { return p.milliseconds(HeartbeatFlag, "100") }
func (p Program) election() time.Duration  { return p.milliseconds(ElectionFlag, "1000") }

// PaceIsValid reports whether etcd accepts the heartbeat interval and the election time-out.
func (p Program) PaceIsValid() bool {
	return p.heartbeat() > 0 && 5*p.heartbeat() <= p.election() && p.election() <= 50*time.Second
}

// RequestTimeout is how long etcd waits for an entry that it has proposed.
func (p Program) RequestTimeout() time.Duration { return 5*time.Second + 2*p.election() }
