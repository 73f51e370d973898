package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"filippo.io/age"
	"filippo.io/age/armor"
)

// maxAgeHeader bounds a header, and a line of armor. age holds either in memory.
const maxAgeHeader = 1 << 20

const decryptFirst = "or decrypt it first with 'age --decrypt -i KEYFILE'"

// byteOrderMark is what an editor on Windows puts before armor.
var byteOrderMark = []byte("\ufeff")

func (u *unpacker) readAge(r io.Reader, at place) error {
	bounded := &io.LimitedReader{R: r, N: maxAgeHeader}
	plain, err := age.Decrypt(bounded, keyring{u})
	if err != nil {
		return err
	}
	bounded.N = math.MaxInt64
	before := len(u.found)
	err = u.read(plain, nil, at)
	u.decrypted = u.decrypted || len(u.found) > before
	return err
}

func (u *unpacker) readArmor(r io.Reader, at place) error {
	in := bufio.NewReader(r)
	if head, _ := in.Peek(len(byteOrderMark)); bytes.Equal(head, byteOrderMark) {
		_, _ = in.Discard(len(head))
	}
	line := 0
	return u.readAge(armor.NewReader(readerFunc(func(p []byte) (int, error) {
		n, err := in.Read(p)
		if line += n; bytes.IndexByte(p[:n], '\n') >= 0 {
			line = 0
		} else if line > maxAgeHeader {
			return 0, errors.New("a line of its armor does not end")
		}
		return n, err
	})), at)
}

// keyring reads the configured keys only once a file is known to need one, and says why none opens it.
type keyring struct{ *unpacker }

func (k keyring) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	if slices.ContainsFunc(stanzas, func(s *age.Stanza) bool { return s.Type == "scrypt" }) {
		return nil, k.excuse(errors.New("it is encrypted with a passphrase, which etcdboot never asks for; decrypt it first with 'age --decrypt'"))
	}
	if k.KeysErr != nil {
		return nil, k.excuse(fmt.Errorf("%w, %s; the configuration is not usable: %w", ErrNoIdentity, decryptFirst, k.KeysErr))
	}
	var tried []string
	var unreadable error
	for _, c := range k.KeysOf {
		if c.Backup == nil || c.Backup.AgeIdentity == "" {
			continue
		}
		identities, err := (&Repository{root: k.Guard.Root, config: *c.Backup}).identities(Snapshot{Encrypted: true})
		unreadable, tried = cmp.Or(unreadable, err), append(tried, c.Backup.AgeIdentity)
		for _, identity := range identities {
			if key, err := identity.Unwrap(stanzas); !errors.Is(err, age.ErrIncorrectIdentity) {
				return key, err
			}
		}
	}
	if unreadable != nil || len(tried) == 0 {
		return nil, k.excuse(fmt.Errorf("%w, %s", cmp.Or(unreadable, ErrNoIdentity), decryptFirst))
	}
	return nil, k.excuse(fmt.Errorf("no key in %s opens it; set backup.ageIdentity to the key of one of its recipients, %s", strings.Join(slices.Compact(tried), " or "), decryptFirst))
}
