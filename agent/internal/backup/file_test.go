package backup

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"filippo.io/age/armor"
	"go.etcd.io/bbolt"

	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// shelf is a directory with snap.db and data/member/snap/db of one real etcd, on a machine that has an age key.
type shelf struct {
	Files
	dir   string
	key   *age.X25519Identity
	plain []byte
}

func newShelf(t *testing.T, version string) shelf {
	t.Helper()
	for _, tool := range []string{"gzip", "zstd", "tar", "zip"} {
		need.Program(t, tool)
	}
	key, err := age.GenerateX25519Identity()
	must(t, err)
	etcd, root := startEtcd(t, version), hostfs.Root(t.TempDir())
	must(t, os.WriteFile(root.Path("/key"), []byte(key.String()), 0o600))
	// A snapshot makes etcd commit, so that its idle database has every key too.
	s := shelf{Files{Guard: room.Guard{Root: root}, KeysOf: keysAt("/key")}, t.TempDir(), key, etcd.plain(t)}
	s.write(t, "snap.db", s.plain)
	s.sh(t, "mkdir -p data/member/wal; cp -r "+etcd.dataDir+"/member/snap data/member; head -c 200000 "+etcd.dataDir+"/member/wal/*.wal > data/member/wal/0.wal")
	return s
}

func keysAt(paths ...string) (clusters []config.Cluster) {
	for _, path := range paths {
		clusters = append(clusters, config.Cluster{Backup: &config.Backup{AgeIdentity: path}})
	}
	return clusters
}

func (s shelf) write(t *testing.T, name string, data []byte) string {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(s.dir, name), data, 0o600))
	return filepath.Join(s.dir, name)
}

// sh returns what a script prints.
func (s shelf) sh(t *testing.T, script string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Stderr = s.dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, &stderr)
	}
	return out
}

func encrypted(t *testing.T, data []byte, to age.Recipient) []byte {
	t.Helper()
	var out bytes.Buffer
	w, err := age.Encrypt(&out, to)
	must(t, err)
	_, err = w.Write(data)
	must(t, errors.Join(err, w.Close()))
	return out.Bytes()
}

func armored(t *testing.T, data []byte) []byte {
	t.Helper()
	var out bytes.Buffer
	w := armor.NewWriter(&out)
	_, err := w.Write(data)
	must(t, errors.Join(err, w.Close()))
	return out.Bytes()
}

// zipped writes as k3s does, with archive/zip.
func zipped(t *testing.T, data []byte, names ...string) []byte {
	t.Helper()
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for _, name := range names {
		header := &zip.FileHeader{Name: name}
		if len(data) > 0 {
			header.Method = zip.Deflate
		}
		w, err := archive.CreateHeader(header)
		must(t, err)
		_, err = w.Write(data)
		must(t, err)
	}
	must(t, archive.Close())
	return out.Bytes()
}

// read puts data through both Check and Unpack, which must agree and leave no other file.
func (s shelf) read(t *testing.T, data []byte) (found Snapshot, dst string, err error) {
	t.Helper()
	file, dst := s.write(t, "a name that says nothing", data), filepath.Join(t.TempDir(), "out.db")
	checked, checkErr := s.Check(t.Context(), file)
	found, err = s.Unpack(t.Context(), file, dst)
	for _, kind := range []error{ErrDamaged, ErrNotSnapshot, ErrNoIdentity, room.ErrNone} {
		if errors.Is(err, kind) != errors.Is(checkErr, kind) {
			t.Errorf("Unpack: %v\nCheck: %v", err, checkErr)
		}
	}
	if fmt.Sprint(found.Checksum(), found.Bare, found.DatabaseSize) != fmt.Sprint(checked.Checksum(), checked.Bare, checked.DatabaseSize) {
		t.Errorf("Unpack: %+v\nCheck: %+v", found, checked)
	}
	for _, dir := range []string{filepath.Dir(dst), s.Guard.Root.Path("/var")} {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && !entry.IsDir() && (path != dst || err != nil) {
				t.Errorf("%s is left behind", path)
			}
			return nil
		})
	}
	return found, dst, err
}

func TestSnapshotsAreReadAsPeopleKeepThem(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.4", "3.5.36", "3.6.17", "3.7.4"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			s := newShelf(t, version)
			sealed := func(data []byte) []byte { return encrypted(t, data, s.key.Recipient()) }
			s.write(t, "stored.db.zst.age", sealed(s.sh(t, "zstd -c snap.db")))
			s.write(t, "._snap.db", []byte("\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        "))
			s.sh(t, "mkdir __MACOSX; cp ._snap.db __MACOSX; echo notes | gzip > log.gz; ln -s snap.db latest; ln snap.db linked; echo x > MZ")
			const db = "data/member/snap/db"
			for name, c := range map[string]struct {
				data  []byte
				entry string
				bare  bool
			}{
				"plain":                       {data: s.plain},
				"gzip":                        {data: s.sh(t, "gzip -c snap.db")},
				"gzip in two parts":           {data: s.sh(t, "head -c 5000 snap.db | gzip; tail -c +5001 snap.db | gzip")},
				"zstd":                        {data: s.sh(t, "zstd -c snap.db")},
				"zstd --long":                 {data: s.sh(t, "cat snap.db | zstd --long")},
				"pzstd":                       {data: s.sh(t, "pzstd -qc snap.db")},
				"age":                         {data: sealed(s.plain)},
				"as the store has it":         {data: s.sh(t, "cat stored.db.zst.age")},
				"armor":                       {data: armored(t, sealed(s.sh(t, "gzip -c snap.db")))},
				"armor from Windows":          {data: bytes.ReplaceAll(append([]byte("\ufeff\n"), armored(t, sealed(s.plain))...), []byte("\n"), []byte("\r\n"))},
				"k3s's zip":                   {data: zipped(t, s.plain, "etcd-snapshot-a-1700000000"), entry: "etcd-snapshot-a-1700000000"},
				"a name that leads outside":   {data: zipped(t, s.plain, "../escaped"), entry: "../escaped"},
				"a Mac's zip":                 {data: s.sh(t, "zip -qr - __MACOSX snap.db log.gz | cat"), entry: "snap.db"},
				"zip64, stored":               {data: s.sh(t, "zip -q0 -fz z.zip snap.db; cat z.zip"), entry: "snap.db"},
				"an encrypted zip":            {data: sealed(s.sh(t, "zip -q - snap.db")), entry: "snap.db"},
				"a tar with links and others": {data: s.sh(t, "tar c MZ ._snap.db log.gz latest snap.db linked"), entry: "snap.db"},
				"a pax tar.zst":               {data: s.sh(t, "tar c --format=pax --zstd snap.db"), entry: "snap.db"},
				"a padded tgz":                {data: s.sh(t, "tar cz snap.db | dd bs=10240 conv=sync"), entry: "snap.db"},
				"five layers":                 {data: sealed(s.sh(t, "tar cz stored.db.zst.age")), entry: "stored.db.zst.age"},
				"a zip in a tar":              {data: s.sh(t, "zip -q in.zip snap.db; tar c in.zip"), entry: "in.zip/snap.db"},
				"bare":                        {data: s.sh(t, "cat "+db), bare: true},
				"bare, in gzip":               {data: s.sh(t, "gzip -c "+db), bare: true},
				"a data directory's tgz":      {data: s.sh(t, "tar cz data"), entry: db, bare: true},
				"its sparse tar":              {data: s.sh(t, "fallocate -d "+db+" || true; tar cS data"), entry: db, bare: true},
				"its zip":                     {data: s.sh(t, "zip -qr - data"), entry: db, bare: true},
			} {
				found, dst, err := s.read(t, c.data)
				if err != nil || found.Revision != 51 || found.Version.Series() != version[:3] || found.Bare != c.bare || found.Entry != c.entry {
					t.Errorf("%s: %+v, %v", name, found, err)
					continue
				}
				if plain, err := InspectFile(dst); err != nil || plain.Checksum() != found.Checksum() || plain.Size != found.DatabaseSize {
					t.Errorf("%s: the result is %+v, %v", name, plain, err)
				}
				if got, _ := os.ReadFile(dst); !c.bare && !bytes.Equal(got, s.plain) {
					t.Errorf("%s: the result is not the snapshot", name)
				}
				if _, err := os.Stat(filepath.Join(dst, "../../escaped")); err == nil {
					t.Errorf("%s: an entry was written under its own name", name)
				}
				if name == "bare" {
					s.sh(t, need.Program(t, "etcdutl")+" snapshot restore --data-dir restored "+dst)
				}
			}

			// Every page's end, and either side of it: the last but one takes off exactly the checksum.
			for size := os.Getpagesize(); size < len(s.plain); size += os.Getpagesize() {
				for _, cut := range []int{size - 512, size, size + 16, size + sha256.Size} {
					if _, _, err := s.read(t, s.plain[:cut]); cut < len(s.plain) && !errors.Is(err, ErrDamaged) {
						t.Errorf("a snapshot cut to %d of %d bytes: %v", cut, len(s.plain), err)
					}
				}
			}
		})
	}
}

// A restored database, like one that a leader sent, has no spare pages at its end until it grows.
func TestABareDatabaseThatEndsWithItsLastPageIsNoCutSnapshot(t *testing.T) {
	t.Parallel()
	s := newShelf(t, "3.6.17")
	whole, _, err := s.read(t, s.sh(t, "cat data/member/snap/db"))
	must(t, err)
	found, _, err := s.read(t, s.sh(t, fmt.Sprintf("head -c %d data/member/snap/db", whole.DatabaseSize-sha256.Size)))
	if err != nil || !found.Bare || found.Checksum() != whole.Checksum() {
		t.Errorf("%+v, %v", found, err)
	}
}

func TestFilesThatAreRefused(t *testing.T) {
	t.Parallel()
	s := newShelf(t, "3.7.4")
	stranger, err := age.GenerateX25519Identity()
	must(t, err)
	passphrase, err := age.NewScryptRecipient("open sesame")
	must(t, err)
	passphrase.SetWorkFactor(1)
	other, err := bbolt.Open(filepath.Join(s.dir, "other.db"), 0o600, nil)
	must(t, err)
	must(t, other.Close())
	s.write(t, "theirs.age", encrypted(t, s.plain, stranger.Recipient()))
	flipped := func(data []byte, fromEnd int) []byte {
		data = bytes.Clone(data)
		data[len(data)-fromEnd] ^= 1
		return data
	}
	half := func(data []byte) []byte { return data[:len(data)/2] }
	many := make([]string, maxEntries/2)
	for i := range many {
		many[i] = fmt.Sprint(i)
	}
	s.write(t, "part.zip", zipped(t, nil, many...))
	sealed := encrypted(t, s.plain, s.key.Recipient())

	for name, c := range map[string]struct {
		data []byte
		kind error
		says string
	}{
		"empty":                {nil, ErrNotSnapshot, "is empty"},
		"text":                 {[]byte("<html>403</html>"), ErrNotSnapshot, "text/html"},
		"gzipped text":         {s.sh(t, "echo hello | gzip"), ErrNotSnapshot, "text/plain"},
		"a WAL":                {s.sh(t, "cat data/member/wal/0.wal"), ErrNotSnapshot, "expected what"},
		"xz":                   {[]byte("\xfd7zXZ\x00\x00\x04"), ErrNotSnapshot, "x-xz"},
		"another program's":    {s.sh(t, "cat other.db"), ErrNotSnapshot, "not etcd's"},
		"a tar of no database": {s.sh(t, "tar cz data/member/wal"), ErrNotSnapshot, "no etcd database"},
		"an empty zip":         {zipped(t, nil), ErrNotSnapshot, "no etcd database"},

		"a flipped bit":           {flipped(s.plain, 100), ErrDamaged, "does not match"},
		"a lost first page":       {append(make([]byte, 4096), s.plain[4096:]...), ErrDamaged, "does not match"},
		"a newline at the end":    {append(bytes.Clone(s.plain), '\n'), ErrDamaged, "added to"},
		"bad pages":               {withBadPages(s.plain), ErrDamaged, "bad page"},
		"bare, with bad pages":    {s.sh(t, "head -c 8192 data/member/snap/db; head -c 1048576 /dev/zero"), ErrDamaged, "bad page"},
		"bare, and cut":           {s.sh(t, "head -c 12288 data/member/snap/db"), ErrDamaged, "cut short"},
		"cut, and then gzipped":   {s.sh(t, "head -c -32 snap.db | gzip"), ErrDamaged, "cut short"},
		"half a gzip":             {half(s.sh(t, "gzip -c snap.db")), ErrDamaged, "EOF"},
		"half a zstd":             {half(s.sh(t, "zstd -c snap.db")), ErrDamaged, "EOF"},
		"half a tar":              {half(s.sh(t, "tar c snap.db")), ErrDamaged, "EOF"},
		"half a zip":              {half(s.sh(t, "zip -q - snap.db")), ErrDamaged, "zip"},
		"half an age":             {half(sealed), ErrDamaged, "chunk"},
		"a tgz with a wrong sum":  {flipped(s.sh(t, "tar c -b 2048 data | gzip"), 6), ErrDamaged, "checksum"},
		"armor with no line ends": {s.sh(t, "(echo "+armor.Header+"; head -c 3000000 /dev/zero) | gzip"), ErrDamaged, "does not end"},

		"two databases":        {s.sh(t, "tar cz snap.db data"), nil, `"snap.db", "data/member/snap/db"; extract`},
		"one of them packed":   {s.sh(t, "gzip -c snap.db > old.gz; zip -q - snap.db old.gz"), nil, `"snap.db", "old.gz"`},
		"very many":            {zipped(t, s.plain, many[:50]...), nil, `"9"; extract`},
		"a name with controls": {zipped(t, s.plain, "a", "\x1b[2J\n"), nil, `"\x1b[2J\n"`},
		"one of them unknown":  {s.sh(t, "tar c snap.db theirs.age"), nil, `"theirs.age" in it: `},
		"another's key":        {s.sh(t, "cat theirs.age"), nil, "no key in /key opens it"},
		"a passphrase":         {encrypted(t, s.plain, passphrase), nil, "passphrase"},
		"a zip's password":     {s.sh(t, "zip -q -P secret - snap.db"), nil, "password"},
		"seven layers":         {s.sh(t, "cat snap.db"+strings.Repeat("| gzip", 7)), nil, "more than 6 layers"},
		"a huge window":        {s.sh(t, "cat snap.db | zstd --long=31"), nil, "zstd -d --long=31"},
		"a huge index":         {zipped(t, nil, slices.Repeat([]string{strings.Repeat("n", 1000)}, 5000)...), nil, "too many entries"},
		"too many in all":      {s.sh(t, "cp part.zip again.zip; tar c part.zip again.zip"), nil, "too many entries"},
	} {
		_, _, err := s.read(t, c.data)
		if err == nil || !strings.Contains(err.Error(), c.says) || errors.Is(err, ErrDamaged) != errors.Is(c.kind, ErrDamaged) || errors.Is(err, ErrNotSnapshot) != errors.Is(c.kind, ErrNotSnapshot) {
			t.Errorf("%s: %v; want %v and %q", name, err, c.kind, c.says)
		}
	}

	for _, s.KeysOf = range [][]config.Cluster{nil, {{}}, keysAt(""), keysAt("/missing")} {
		if _, _, err := s.read(t, sealed); !errors.Is(err, ErrNoIdentity) || errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "age --decrypt") {
			t.Errorf("with the keys of %+v: %v", s.KeysOf, err)
		}
	}
	s.KeysOf = keysAt("/missing", "/key")
	if found, _, err := s.read(t, sealed); err != nil || !found.Encrypted {
		t.Errorf("with the second cluster's key: %+v, %v", found, err)
	}

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Check(ended, s.write(t, "sealed", sealed)); !errors.Is(err, context.Canceled) || errors.Is(err, ErrDamaged) {
		t.Errorf("when interrupted: %v", err)
	}
	s.sh(t, "mkfifo pipe")
	_, err = s.Check(t.Context(), filepath.Join(s.dir, "pipe"))
	wantError(t, err, "not a regular file")
}

func TestABombStopsAtEtcdsRoom(t *testing.T) {
	t.Parallel()
	s := newShelf(t, "3.7.4")
	// 4 GiB, since frames may follow one another.
	tail := bytes.Repeat(s.sh(t, "head -c 16M /dev/zero | zstd"), 256)

	// A sparse file stands for a database that leaves 64 MiB to spare.
	s.Guard.Clusters = []config.Cluster{{DataDir: "/data"}}
	database := s.Guard.Root.Path("/data/member/snap/db")
	must(t, os.MkdirAll(filepath.Dir(database), 0o700))
	for _, start := range []string{"cat snap.db", "zip -q - snap.db"} {
		must(t, os.WriteFile(database, nil, 0o600))
		space, err := s.Guard.Measure(database)
		must(t, err)
		must(t, os.Truncate(database, max(space.SpareToUnpack()-64<<20, 0)))
		if _, _, err := s.read(t, append(s.sh(t, start+" | zstd"), tail...)); !errors.Is(err, room.ErrNone) || errors.Is(err, ErrDamaged) {
			t.Errorf("%s: %v", start, err)
		}
	}

	must(t, os.Truncate(database, 1<<42))
	if _, err := s.Check(t.Context(), filepath.Join(s.dir, "snap.db")); err != nil {
		t.Errorf("a plain file needs no room to be checked: %v", err)
	}
}
