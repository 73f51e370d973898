package etcd

import (
	"net/url"
	"strconv"
)

// SplitURL returns a URL's host and port, or zero values for what it lacks.
func SplitURL(rawURL string) (host string, port uint16) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return "", 0
	}
	number, _ := strconv.ParseUint(u.Port(), 10, 16)
	return u.Hostname(), uint16(number)
}
