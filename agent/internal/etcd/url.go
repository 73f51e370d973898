package etcd

import (
	"net/url"
	"strconv"
	"strings"
)

// OwnAddress stands for the member's address in a URL of the configuration.
const OwnAddress = "{address}"

// SplitURL returns a URL's host and port, or zero values for what it lacks.
func SplitURL(rawURL string) (host string, port uint16) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return "", 0
	}
	number, _ := strconv.ParseUint(u.Port(), 10, 16)
	return u.Hostname(), uint16(number)
}

// HostOf returns a URL's host.
func HostOf(rawURL string) string {
	host, _ := SplitURL(rawURL)
	return host
}

// HostPort joins a host and a port.
func HostPort(host string, port uint16) string {
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return host + ":" + strconv.Itoa(int(port))
}
