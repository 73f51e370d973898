package gce

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/backup/store/storetest"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider/remote"
)

var at = &url.URL{Scheme: "gs", Host: "backups"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func opened(t *testing.T, google storetest.InMemory, endpoint string) store.Store {
	s, err := openBucket(google, true, at, config.Backup{Endpoint: endpoint})
	must(t, err)
	return s
}

// isolate leaves no credentials but a metadata service on loopback, which has no token if that is "".
func isolate(t *testing.T, token string) (asked *atomic.Int32) {
	asked = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if asked.Add(1); token == "" || r.Header.Get("Metadata-Flavor") != "Google" || r.URL.Path != "/computeMetadata/v1/instance/service-accounts/default/token" {
			http.NotFound(w, r)
			return
		}
		_, _ = fmt.Fprintf(w, `{"access_token":%q,"expires_in":3599,"token_type":"Bearer"}`, token)
	}))
	t.Cleanup(server.Close)
	t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())
	t.Setenv("HOME", t.TempDir())
	t.Setenv(credentialsVariable, "")
	return asked
}

func TestTheMetadataServiceIsAskedOnlyOnGCE(t *testing.T) {
	// With no token to be had, nothing is sent to Cloud Storage.
	asked := isolate(t, "")
	for on, want := range map[config.Platform]string{config.PlatformNone: "found no credentials", config.PlatformAuto: "give the instance a service account"} {
		asked.Store(0)
		s, err := Buckets.Open(hostfs.Root(t.TempDir()), on, at, config.Backup{})
		must(t, err)
		if _, err = s.List(t.Context(), ""); !strings.Contains(fmt.Sprint(err), want) || (asked.Load() == 0) != (on == config.PlatformNone) {
			t.Errorf("platform %s: %d requests, %v", on, asked.Load(), err)
		}
	}
	t.Setenv("GCE_METADATA_HOST", "")
	for product, want := range map[string]bool{"Google Compute Engine\n": true, "Google\n": true, "Google Pixelbook\n": false, "": false} {
		root := hostfs.Root(t.TempDir())
		_, err := hostfs.WriteFile(root.Path("/sys/class/dmi/id/product_name"), []byte(product), 0o644)
		if must(t, err); onGCE(root) != want {
			t.Errorf("%q: want %v", product, want)
		}
	}
}

func TestCredentialsAreFoundInGooglesOrder(t *testing.T) {
	asked := isolate(t, "instance")
	var sent []string
	google := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Host != "oauth2.googleapis.com" {
			sent = append(sent, r.URL.Host+" "+r.Header.Get("Authorization"))
			_, _ = io.WriteString(w, `{"kind":"storage#objects"}`)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"access_token":%q,"expires_in":3599}`, r.FormValue("grant_type"))
	}
	want := func(endpoint, want string) {
		t.Helper()
		sent = nil
		s := opened(t, google, endpoint)
		for range 2 {
			_, err := s.List(t.Context(), "")
			must(t, err)
		}
		if len(sent) != 2 || sent[0] != want || sent[1] != want {
			t.Errorf("sent %q, want %q", sent, want)
		}
	}
	want("", "storage.googleapis.com Bearer instance")
	want("https://s3.example.com", "s3.example.com ")
	want("http://storage.googleapis.com", "storage.googleapis.com ")

	_, err := hostfs.WriteFile(filepath.Join(os.Getenv("HOME"), ".config/gcloud/application_default_credentials.json"),
		[]byte(`{"type":"authorized_user","client_id":"id","client_secret":"secret","refresh_token":"refresh"}`), 0o600)
	must(t, err)
	want("https://storage-vpc.p.googleapis.com", "storage-vpc.p.googleapis.com Bearer refresh_token")

	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	account, err := json.Marshal(map[string]string{"type": "service_account", "client_email": "etcd@example.com", "token_uri": "https://oauth2.googleapis.com/token",
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))})
	must(t, err)
	file := filepath.Join(t.TempDir(), "key.json")
	t.Setenv(credentialsVariable, file)
	if _, err := opened(t, google, "").List(t.Context(), ""); !strings.Contains(fmt.Sprint(err), "no such file") {
		t.Errorf("a named file that is missing: %v", err)
	}
	for _, bad := range []string{"HUNTER2", `{"private_key":"HUNTER2"}`, `{"type":"service_account","private_key":"HUNTER2"}`} {
		must(t, os.WriteFile(file, []byte(bad), 0o600))
		if _, err := opened(t, google, "").List(t.Context(), ""); !strings.Contains(fmt.Sprint(err), file) || strings.Contains(err.Error(), "HUNTER2") {
			t.Errorf("%s: %v", bad, err)
		}
	}
	must(t, os.WriteFile(file, account, 0o600))
	if want("", "storage.googleapis.com Bearer urn:ietf:params:oauth:grant-type:jwt-bearer"); asked.Load() != 1 {
		t.Errorf("the metadata service got %d requests", asked.Load())
	}
}

// session does what Google's client expects of a resumable upload and fake-gcs-server does not:
// it keeps only some of a request, ignores bytes that it has, and checks X-Goog-Hash.
type session struct {
	most              int
	kept              []byte
	stored, cancelled bool
}

func (s *session) serve(w http.ResponseWriter, r *http.Request) {
	if s.cancelled = r.Method == http.MethodDelete; r.Method != http.MethodPut {
		w.Header().Set("Location", "https://elsewhere.example.com/?upload_id=1")
		return
	}
	span, total, _ := strings.Cut(strings.TrimPrefix(r.Header.Get("Content-Range"), "bytes "), "/")
	if span != "*" {
		var start int
		_, _ = fmt.Sscanf(span, "%d-", &start)
		body, _ := io.ReadAll(r.Body)
		fresh := body[len(s.kept)-start:]
		s.kept = append(s.kept, fresh[:min(len(fresh), s.most)]...)
	}
	if total != fmt.Sprint(len(s.kept)) {
		w.Header().Set("X-Http-Status-Code-Override", "308")
		if len(s.kept) > 0 {
			w.Header().Set("Range", fmt.Sprintf("bytes=0-%d", len(s.kept)-1))
		}
		return
	}
	crc := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	crc.Write(s.kept)
	sum := base64.StdEncoding.EncodeToString(crc.Sum(nil))
	if s.stored = r.Header.Get("X-Goog-Hash") == "crc32c="+sum; !s.stored {
		w.WriteHeader(http.StatusBadRequest)
	}
	_, _ = fmt.Fprintf(w, `{"crc32c":%q}`, sum)
}

func TestAnUploadGoesOnFromWhatTheServiceHasKept(t *testing.T) {
	data := make([]byte, 2*remote.PartSize)
	_, _ = rand.Read(data)
	for _, size := range []int{len(data), len(data) - 1} {
		s := session{most: 2 << 20}
		if err := opened(t, s.serve, "http://emulator").Put(t.Context(), "object", bytes.NewReader(data[:size])); err != nil || !s.stored || !bytes.Equal(s.kept, data[:size]) {
			t.Errorf("kept %d of %d bytes: %v", len(s.kept), size, err)
		}
	}
	var stuck session
	if err := opened(t, stuck.serve, "http://emulator").Put(t.Context(), "object", bytes.NewReader(data)); err == nil || !stuck.cancelled {
		t.Errorf("a service that keeps nothing: %v, cancelled = %v", err, stuck.cancelled)
	}
}
