package aws

import (
	"bytes"
	"crypto/md5"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store/storetest"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

func TestEveryPartCarriesContentMD5AndNoNewerChecksum(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "test")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "test")
	fake := storetest.NewFake(t)
	var parts atomic.Int32
	fake.Inject(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		for name := range r.Header {
			if strings.Contains(name, "Checksum") {
				t.Errorf("%s %s has the header %s", r.Method, r.URL, name)
			}
		}
		body, _ := io.ReadAll(r.Body)
		if sum := md5.Sum(body); r.Method == http.MethodPut && r.Header.Get("Content-MD5") == base64.StdEncoding.EncodeToString(sum[:]) {
			parts.Add(1)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
	})
	bucket, err := registry.OpenStore(hostfs.Root(t.TempDir()), config.PlatformNone, fake.Config)
	check(t, err)
	for size, want := range map[int]int32{1: 1, partSize: 1, 2*partSize + 1: 3} {
		parts.Store(0)
		check(t, bucket.Put(t.Context(), "object", io.MultiReader(strings.NewReader(strings.Repeat("x", size)))), equal(parts.Load(), want))
	}
}
