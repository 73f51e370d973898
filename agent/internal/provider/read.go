package provider

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config/userdata"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// DirectClient bypasses proxies: metadata services know their callers by source address.
func DirectClient() *http.Client {
	return &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
}

// Exists reports whether a host path does.
func Exists(root hostfs.Root, hostPath string) bool {
	_, err := os.Stat(root.Path(hostPath))
	return err == nil
}

// Text is a small file's text, or "" if it cannot be read.
func Text(root hostfs.Root, hostPath string) string {
	data, _ := ReadFile(root, hostPath)
	return strings.TrimSpace(string(data))
}

// ReadFile reads a host path, as ReadBounded does.
func ReadFile(root hostfs.Root, hostPath string) ([]byte, error) {
	return hostfs.ReadAtMost(root.Path(hostPath), userdata.MaxSize+1)
}

// ReadBounded stops one byte past the limit on user-data, so that its reader sees the excess.
func ReadBounded(r io.ReadCloser) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, userdata.MaxSize+1))
	return data, errors.Join(err, r.Close())
}

// ParseTags reads "key=value" items. An item without "=" is a key with an empty value.
func ParseTags(items []string) map[string]string {
	tags := map[string]string{}
	for _, item := range items {
		if key, value, _ := strings.Cut(item, "="); strings.TrimSpace(key) != "" {
			tags[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	return tags
}
