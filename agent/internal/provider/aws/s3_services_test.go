package aws

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/backup/store/storetest"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// useEveryCall writes, lists, reads and deletes an object.
func useEveryCall(t *testing.T, s store.Store, size int) {
	t.Helper()
	data := bytes.Repeat([]byte("x"), size)
	check(t, s.Put(t.Context(), "dir/object", io.MultiReader(bytes.NewReader(data))))
	entries, err := s.List(t.Context(), "dir")
	check(t, err, equal(len(entries), 1))
	object, err := s.Get(t.Context(), "dir/object")
	check(t, err)
	read, err := io.ReadAll(object)
	check(t, err, object.Close(), equal(bytes.Equal(read, data), true))
	check(t, s.Delete(t.Context(), "dir/object"), s.Delete(t.Context(), "dir/object"))
	_, err = s.Get(t.Context(), "dir/object")
	check(t, equal(errors.Is(err, store.ErrNotFound), true))
}

// The refusals are those of botocore's TestRegionRedirect, aws/aws-sdk-go#380 and aws/aws-cli#9113.
func TestABucketsRegionIsFoundAndKept(t *testing.T) {
	const home = "eu-central-1"
	for name, refusal := range map[string]struct {
		status        int
		code, message string
		// named is the method whose answer has the region in a header, or "any".
		named string
	}{
		"redirect":        {301, "PermanentRedirect", "", "any"},
		"wrong signature": {400, "AuthorizationHeaderMalformed", "the region 'us-east-1' is wrong; expecting '" + home + "'", ""},
		"opt-in region":   {400, "IllegalLocationConstraintException", "", http.MethodHead},
	} {
		for configured, size := range map[string]int{"": 1, "us-west-2": 2*partSize + 1} {
			t.Run(name+" from "+configured, func(t *testing.T) {
				t.Parallel()
				fake := storetest.NewFake(t)
				var mu sync.Mutex
				var refused []string
				amazon := storetest.InMemory(func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Host == "s3."+home+".amazonaws.com" && strings.Contains(r.Header.Get("Authorization"), "/"+home+"/s3/") {
						fake.ServeHTTP(w, r)
						return
					}
					mu.Lock()
					defer mu.Unlock()
					if refused = append(refused, r.Method); refusal.named == "any" || refusal.named == r.Method {
						w.Header().Set(regionHeader, home)
					}
					w.WriteHeader(refusal.status)
					if r.Method != http.MethodHead {
						_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", refusal.code, refusal.message)
					}
				})
				s, err := registry.OpenStore(hostfs.Root(t.TempDir()), config.PlatformNone, config.Backup{Store: fake.Config.Store, PathStyle: true})
				check(t, err)
				s.(*bucket).session.loaded = &sdk.Config{
					Region: configured, HTTPClient: &http.Client{Transport: amazon}, Credentials: credentials.NewStaticCredentialsProvider("id", "secret", ""),
				}
				useEveryCall(t, s, size)
				check(t, equal(len(refused), map[bool]int{false: 1, true: 2}[refusal.named == http.MethodHead]))
			})
		}
	}
}

// In front of SeaweedFS, which checks signatures, stands what others have reported of storage.googleapis.com.
func TestS3AsGoogleServesIt(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", storetest.AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", storetest.SecretKey)
	google := storetest.InFront(t, storetest.SeaweedFS(t))
	var deleted atomic.Bool
	google.Inject(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Accept-Encoding") != "identity" {
			t.Errorf("%s %s accepts %q", r.Method, r.URL, r.Header.Get("Accept-Encoding"))
		}
		// aws/aws-sdk-go-v2#1816, siderolabs/talos-backup#64
		r.Header.Set("Accept-Encoding", r.Header.Get("Accept-Encoding")+",gzip(gfe)")
		switch headers := strings.ToLower(fmt.Sprint(r.Header)); {
		case r.URL.Query().Has("x-id"): // rclone's backend/s3/provider/GCS.yaml
			storetest.Refuse(w, 400, "InvalidArgument")
		case strings.Contains(headers, "checksum") || strings.Contains(headers, "aws-chunked"): // milvus-io/milvus-storage#480
			storetest.Refuse(w, 400, "ExcessHeaderValues")
		case r.Method == http.MethodDelete && deleted.Swap(true): // apache/opendal#2941
			storetest.Refuse(w, 404, "NoSuchKey")
		default:
			next.ServeHTTP(w, r)
		}
	})
	s, err := registry.OpenStore(hostfs.Root(t.TempDir()), config.PlatformNone, google.Config)
	check(t, err)
	for _, size := range []int{1, 2*partSize + 1} {
		deleted.Store(false)
		useEveryCall(t, s, size)
	}
}
