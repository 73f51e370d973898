package systemd

import (
	"reflect"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/internal/fixture"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

func TestLookingUpTheAccount(t *testing.T) {
	for name, c := range map[string]struct {
		files   map[string]string
		want    account
		refused bool
	}{
		"no files": {want: account{uid: -1, gid: -1, onPaper: true}},
		"under /usr, with groups in /etc": {files: map[string]string{
			"/etc/passwd": "root:x:0:0::/:", "/usr/lib/passwd": "etcd:x:232:233::/:\n", "/etc/group": "certs:x:7:core,etcd\nother:x:8:etcd2\n",
		}, want: account{uid: 232, gid: 233, groups: []int{7}}},
		"an ID that is no number": {files: map[string]string{"/etc/passwd": "etcd:x:23z:233::/:\n"}, refused: true},
		"unreadable":              {files: map[string]string{"/etc/passwd/below": ""}, refused: true},
	} {
		root := hostfs.Root(t.TempDir())
		for file, text := range c.files {
			_, err := hostfs.WriteFile(root.Path(file), []byte(text), 0o644)
			fixture.Must(t, err)
		}
		if got, err := lookUpAccount(root); (err != nil) != c.refused || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
