package decide

import (
	"fmt"
	"slices"
	"time"
)

// NamespacePhase is what a Kubernetes namespace's key says of it.
type NamespacePhase int

// The phases.
const (
	NamespaceGone NamespacePhase = iota
	NamespaceActive
	NamespaceTerminating
	// NamespaceUnreadable is one that the API server has encrypted.
	NamespaceUnreadable
)

// NamespaceState is a namespace from one revision on.
type NamespaceState struct {
	Revision int64
	Phase    NamespacePhase
	// Deleted is when a Terminating one was asked to go.
	Deleted time.Time
}

// MayRestoreNamespace refuses where Kubernetes would delete the objects again, or has begun to.
// The history is the namespace's up to the point, oldest first.
func MayRestoreNamespace(name string, history []NamespaceState, now NamespacePhase) (warning string, err error) {
	then := NamespaceGone
	if len(history) > 0 {
		then = history[len(history)-1].Phase
	}
	switch {
	case then == NamespaceGone:
		return "", fmt.Errorf("there was no namespace %s at this point; %s", name, beforeDeletion(history))
	case then == NamespaceTerminating:
		return "", fmt.Errorf("namespace %s was already Terminating at this point, so objects may be missing and Kubernetes would delete the rest again; %s", name, beforeDeletion(history))
	case now == NamespaceTerminating:
		return "", fmt.Errorf("namespace %[1]s is still Terminating, and Kubernetes would delete what is written; run 'kubectl wait --for=delete namespace/%[1]s', and then this again", name)
	case then == NamespaceUnreadable || now == NamespaceUnreadable:
		return fmt.Sprintf("namespace %s is encrypted or unreadable; make sure that it was not Terminating at this point, and is not now", name), nil
	}
	return "", nil
}

// beforeDeletion names the last point at which the namespace was whole.
func beforeDeletion(history []NamespaceState) string {
	for i, state := range slices.Backward(history) {
		switch {
		case state.Phase == NamespaceActive:
			return fmt.Sprintf("its deletion began at revision %d, so use --at %d", history[i+1].Revision, history[i+1].Revision-1)
		case state.Phase == NamespaceTerminating && i == 0:
			// Compaction has taken the rest.
			return fmt.Sprintf("its deletion began at %s, so use --at %s", state.Deleted.UTC().Format(time.RFC3339), state.Deleted.Add(-time.Second).UTC().Format(time.RFC3339))
		}
	}
	return "check its name and --etcd-prefix, or choose a point before its deletion with --at"
}
