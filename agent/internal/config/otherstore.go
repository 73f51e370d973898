package config

import (
	"errors"
	"strings"
)

// OtherStore checks the URL of another cluster's store. It is opened with the age identity of one's own,
// which may be nil, and with its other settings if the two are of one kind.
func OtherStore(own *Backup, url string) (other Backup, err error) {
	url, f := storeRule(vocabulary.Stores).parse(url)
	if f != nil {
		return other, errors.New(f.message + "; " + f.suggestion)
	}
	if scheme, _, _ := strings.Cut(url, "://"); own != nil && strings.HasPrefix(own.Store, scheme+"://") {
		other = *own
	} else if own != nil {
		other.AgeIdentity = own.AgeIdentity
	}
	other.Store, other.AgeRecipients = url, nil
	return other, nil
}
