package client

import (
	"encoding/json"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/test/lab/released"
)

// Agents of two releases exclude each other only through the same keys.
func TestTheKeysAreTheReleasedOnes(t *testing.T) {
	keys := released.Keys(t)
	for _, key := range []string{decide.LockKey, guardKey, tombstonePrefix + "c"} {
		if _, found := keys[key]; !found {
			t.Errorf("%s is none of %q", key, keys)
		}
	}
	var lock lockValue
	f := released.File{Name: decide.LockKey, Data: []byte(keys[decide.LockKey])}
	if err := json.Unmarshal(f.Data, &lock); err != nil {
		t.Fatal(err)
	}
	released.ExpectWhole(t, f, lock)
}
