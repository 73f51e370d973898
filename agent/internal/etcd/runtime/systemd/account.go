package systemd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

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
	users, err := readDatabase(root, "passwd")
	if err != nil {
		return account{}, err
	}
	i := slices.IndexFunc(users, func(fields []string) bool { return fields[0] == userName })
	if i < 0 {
		return account{uid: -1, gid: -1, onPaper: true}, nil
	}
	uid, uidErr := strconv.Atoi(users[i][2])
	gid, gidErr := strconv.Atoi(users[i][3])
	if err := errors.Join(uidErr, gidErr); err != nil {
		return account{}, fmt.Errorf("the passwd entry of user %s is damaged: %w; run 'pwck'", userName, err)
	}
	user := account{uid: uid, gid: gid}
	groups, err := readDatabase(root, "group")
	for _, fields := range groups {
		if id, err := strconv.Atoi(fields[2]); err == nil && slices.Contains(strings.Split(fields[3], ","), userName) {
			user.groups = append(user.groups, id)
		}
	}
	return user, err
}

// readDatabase returns the entries that have at least four fields.
func readDatabase(root hostfs.Root, name string) (entries [][]string, err error) {
	for _, dir := range databaseDirs {
		data, err := os.ReadFile(root.Path(dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("look up user %s: %w", userName, err)
		}
		for line := range strings.Lines(string(data)) {
			if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) >= 4 {
				entries = append(entries, fields)
			}
		}
	}
	return entries, nil
}
