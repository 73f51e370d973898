package peers

import (
	"bytes"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab/released"
)

func TestReleasedMessagesOpenWhole(t *testing.T) {
	for _, f := range released.Files(t, "message-*.json") {
		message, err := Decode(bytes.NewReader(f.Data), "main")
		if err != nil {
			t.Fatalf("%s: %v", f.Name, err)
		}
		released.ExpectWhole(t, f, message)
	}
}
