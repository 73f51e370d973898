package systemd

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/moby/sys/user"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// userName is the User= of the unit.
const userName = "etcd"

// databaseDirs hold passwd and group. Fedora CoreOS and Flatcar keep their own users under /usr.
var databaseDirs = []string{"/etc", "/usr/lib", "/usr/share/baselayout"}

// account is the user that etcd runs as. The zero value is root.
type account struct {
	uid, gid int
	// groups are the supplementary ones.
	groups []int
	// onPaper is true of a user that is only asked about, and is given no file.
	onPaper bool
	// whyRoot says why root stands in for the user, and unmakeable that it is for want of one.
	whyRoot    string
	unmakeable bool
}

func (a account) isRoot() bool { return a.uid == 0 }

// lookUpAccount finds the user etcd on the host, which os/user cannot do under a root. One that is missing exists on paper.
func lookUpAccount(root hostfs.Root) (account, error) {
	passwd, passwdErr := readDatabase(root, "passwd")
	group, groupErr := readDatabase(root, "group")
	found, err := user.GetExecUser(userName, nil, passwd, group)
	if unread := cmp.Or(passwdErr, groupErr); unread == nil && errors.Is(err, user.ErrNoPasswdEntries) {
		return account{uid: -1, gid: -1, onPaper: true}, nil
	} else if err = cmp.Or(unread, err); err != nil {
		return account{}, fmt.Errorf("look up user %s: %w", userName, err)
	}
	// An ID that is no number reads as root's.
	if found.Uid == 0 {
		return account{}, fmt.Errorf("the passwd entry of user %s is damaged, or has root's ID; run 'pwck'", userName)
	}
	return account{uid: found.Uid, gid: found.Gid, groups: found.Sgids}, nil
}

func readDatabase(root hostfs.Root, name string) (*bytes.Buffer, error) {
	all := new(bytes.Buffer)
	for _, dir := range databaseDirs {
		data, err := os.ReadFile(root.Path(dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return all, err
		}
		all.Write(append(data, '\n'))
	}
	return all, nil
}
