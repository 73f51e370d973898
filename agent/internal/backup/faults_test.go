package backup

import (
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store/storetest"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider/providertest"
)

// cutShort sends the right headers and half of the body.
func cutShort(w http.ResponseWriter, r *http.Request, next http.Handler) {
	whole := httptest.NewRecorder()
	next.ServeHTTP(whole, r)
	for name, values := range whole.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(whole.Code)
	_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()/2])
}

func TestS3Faults(t *testing.T) {
	t.Parallel()
	etcd := startEtcd(t, "3.7.4")
	run := func(name string, test func(*testing.T, *site, *storetest.Fake)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fake := storetest.NewFake(t)
			test(t, newSite(t, hostfs.Root(t.TempDir()), "main", fake.Config), fake)
		})
	}
	run("a store that refuses is unknown, never empty or damaged", func(t *testing.T, s *site, fake *storetest.Fake) {
		saved := s.save(etcd.maintenance, 0)
		s.save(etcd.maintenance, 0)
		for want, answer := range map[string]func(http.ResponseWriter){
			"allow s3:ListBucket": func(w http.ResponseWriter) { storetest.Refuse(w, 403, "AccessDenied") },
			"create the bucket":   func(w http.ResponseWriter) { storetest.Refuse(w, 404, "NoSuchBucket") },
			"set backup.region":   func(w http.ResponseWriter) { storetest.Refuse(w, 400, "AuthorizationHeaderMalformed") },
			"404":                 func(w http.ResponseWriter) { w.WriteHeader(404) },
		} {
			fake.Inject(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { answer(w) })
			_, err := s.Trace(t.Context())
			wantError(t, err, want)
			wantError(t, s.Prune(t.Context(), s.clusterID), want)
			_, err = s.fetch(saved)
			if wantError(t, err, want); errors.Is(err, ErrDamaged) {
				t.Errorf("%v counts as damage", err)
			}
		}
		fake.Inject(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			_, _ = io.WriteString(w, "<html>Welcome</html>")
		})
		_, err := s.Trace(t.Context())
		wantError(t, err, "not an S3 listing")
	})
	run("throttling and lost answers are retried", func(t *testing.T, s *site, fake *storetest.Fake) {
		var calls atomic.Int32
		fake.Inject(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			switch calls.Add(1) {
			case 1:
				storetest.Refuse(w, 503, "SlowDown")
			case 3:
				next.ServeHTTP(httptest.NewRecorder(), r)
				storetest.Refuse(w, 500, "InternalError")
			default:
				next.ServeHTTP(w, r)
			}
		})
		s.wantListed(s.save(etcd.maintenance, 0))
	})
	run("listings are paged", func(t *testing.T, s *site, fake *storetest.Fake) {
		first, second, third := s.save(etcd.maintenance, 0), s.save(etcd.maintenance, 0), s.save(etcd.maintenance, 0)
		var laterPages atomic.Int32
		fake.Inject(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.URL.Query().Has("continuation-token") {
				laterPages.Add(1)
			}
			if r.URL.Query().Get("prefix") == "some/prefix/main/snapshots/" {
				r.URL.RawQuery += "&max-keys=2"
			}
			next.ServeHTTP(w, r)
		})
		if s.wantListed(third, second, first); laterPages.Load() < 2 {
			t.Errorf("%d later pages were read", laterPages.Load())
		}
	})
	run("a broken download resumes, and is no damage if it cannot", func(t *testing.T, s *site, fake *storetest.Fake) {
		saved := s.save(etcd.maintenance, 0)
		var cuts atomic.Int32
		cuts.Store(2)
		fake.Inject(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if cuts.Add(-1) >= 0 {
				cutShort(w, r, next)
			} else {
				next.ServeHTTP(w, r)
			}
		})
		_, err := s.fetch(saved)
		must(t, err)
		fake.Inject(cutShort)
		_, err = s.fetch(saved)
		if wantError(t, err, "download broke"); errors.Is(err, ErrDamaged) {
			t.Errorf("%v counts as damage", err)
		}
	})
	run("data whose metadata was refused is not published", func(t *testing.T, s *site, fake *storetest.Fake) {
		fake.Inject(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if strings.HasSuffix(r.URL.Path, ".json") {
				storetest.Refuse(w, 403, "AccessDenied")
			} else {
				next.ServeHTTP(w, r)
			}
		})
		_, err := s.Save(t.Context(), etcd.maintenance, Origin{}, "")
		wantError(t, err, "AccessDenied")
		if s.wantListed(); !s.trace().Found {
			t.Error("the data is no trace")
		}
	})
	run("a failed multipart upload is aborted", func(t *testing.T, s *site, fake *storetest.Fake) {
		var aborted atomic.Bool
		fake.Inject(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.Method == http.MethodDelete && r.URL.Query().Has("uploadId") {
				aborted.Store(true)
			}
			if r.URL.Query().Get("partNumber") == "2" {
				_, _ = io.Copy(io.Discard, r.Body)
				storetest.Refuse(w, 403, "AccessDenied")
			} else {
				next.ServeHTTP(w, r)
			}
		})
		wantError(t, s.store.Put(t.Context(), "endless", rand.Reader), "AccessDenied")
		if !aborted.Load() || s.objects("") != 0 {
			t.Errorf("aborted = %v, objects = %d", aborted.Load(), s.objects(""))
		}
	})
}

func TestAMissingDirectoryIsEmptyOnlyIfItCanPlainlyBeMade(t *testing.T) {
	for name, test := range map[string]struct{ store, file, content, want string }{
		"at the top":         {"/backup", "/etc/fstab", "/dev/vda / ext4\n# nfs:/ /backup nfs\n", ""},
		"under what exists":  {"/srv/etcd", "/srv/other", "", ""},
		"parent missing":     {"/mnt/nfs/etcd", "/mnt/other", "", "mkdir -p /mnt/nfs/etcd"},
		"unmounted by fstab": {"/etc/etcd", "/etc/fstab", "nfs:/x  /etc/  nfs defaults\n", "run 'mount /etc'"},
		"unmounted unit":     {"/etc/systemd", "/etc/systemd/system/etc-systemd.mount", "[Mount]", "run 'mount /etc/systemd'"},
		"a file":             {"/backup", "/backup", "", "not a directory"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, hostfs.Root(t.TempDir()), "main", config.Backup{Store: "file://" + test.store})
			_, err := hostfs.WriteFile(s.root.Path(test.file), []byte(test.content), 0o644)
			must(t, err)
			trace, err := s.Trace(t.Context())
			if test.want != "" {
				wantError(t, err, test.want)
				wantError(t, s.Mark(t.Context(), Origin{}), test.want)
				return
			}
			if _, statErr := os.Stat(s.root.Path(test.store)); err != nil || trace.Found || statErr == nil {
				t.Fatalf("Trace = %+v, %v; the directory: %v", trace, err, statErr)
			}
			must(t, s.Mark(t.Context(), Origin{}))
			must(t, os.RemoveAll(s.root.Path(test.store)))
			_, err = s.Trace(t.Context())
			wantError(t, err, "is missing")
		})
	}
}

func TestASecretKeyPastedAsARecipientIsNotEchoed(t *testing.T) {
	_, err := Open(providertest.All, "", "/", "main", config.Backup{Store: "file:///x", AgeRecipients: []string{"AGE-SECRET-KEY-1QQQQ"}})
	if wantError(t, err, "entry 1"); strings.Contains(err.Error(), "QQQQ") {
		t.Error(err)
	}
}
