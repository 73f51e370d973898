// Package storetest starts the stores that tests run against. All listen on loopback only.
package storetest

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const bucket = "backups"

// The S3 servers' credentials.
const (
	AccessKey = "test-access-key"
	SecretKey = "test-secret-key"
)

// Isolate gives this process the test servers' credentials, and keeps the SDKs
// from the developer's own and from any metadata service. Call it in TestMain.
func Isolate() {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") || strings.HasPrefix(name, "AZURE_") {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": AccessKey, "AWS_SECRET_ACCESS_KEY": SecretKey, "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AZURE_STORAGE_KEY": AzureKey,
	} {
		_ = os.Setenv(name, value)
	}
}

func at(endpoint string) config.Backup {
	return config.Backup{Store: "s3://" + bucket + "/some/prefix", Endpoint: endpoint, PathStyle: true}
}

// Fake is a server whose answers a test can spoil.
type Fake struct {
	Config config.Backup

	next  http.Handler
	mu    sync.Mutex
	fault func(w http.ResponseWriter, r *http.Request, next http.Handler)
}

// NewFake starts an S3 server in memory, with one empty bucket.
func NewFake(t testing.TB) *Fake {
	t.Helper()
	backend := s3mem.New()
	if err := backend.CreateBucket(bucket); err != nil {
		t.Fatal(err)
	}
	f, endpoint := spoilable(t, gofakes3.New(backend).Server())
	f.Config = at(endpoint)
	return f
}

func spoilable(t testing.TB, next http.Handler) (f *Fake, endpoint string) {
	f = &Fake{next: next}
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	return f, server.URL
}

func (f *Fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	fault := f.fault
	f.mu.Unlock()
	if fault == nil {
		f.next.ServeHTTP(w, r)
	} else {
		fault(w, r, f.next)
	}
}

// Inject puts fault in front of the server; nil takes it away.
func (f *Fake) Inject(fault func(w http.ResponseWriter, r *http.Request, next http.Handler)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fault = fault
}

// Refuse answers with an S3 error.
func Refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>injected</Message></Error>", code)
}

// Serve runs a server until the test ends, and returns once ready succeeds.
func Serve(t testing.TB, cmd *exec.Cmd, ready func(context.Context) error) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Pdeathsig comes when the starting thread ends, and the lab ends threads that it has moved to a namespace.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		started <- cmd.Start()
		_, _ = cmd.Wait(), log.Close()
	}()
	if err := <-started; err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Process.Kill(); <-exited })
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		err := ready(ctx)
		cancel()
		if err == nil {
			return
		} else if time.Now().After(deadline) {
			output, _ := os.ReadFile(log.Name())
			t.Fatalf("%s never became ready: %v\n%s", cmd.Path, err, output)
		}
	}
}

// SeaweedFS starts a real S3 server that checks signatures, with one bucket.
func SeaweedFS(t testing.TB) config.Backup {
	t.Helper()
	dir := t.TempDir()
	identities := fmt.Sprintf(`{"identities":[{"name":"test","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin"]}]}`, AccessKey, SecretKey)
	if err := os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(need.Program(t, "weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=100MiB",
		"-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock")
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir}
	ports := need.Ports(t, 8)
	for i, service := range []string{"s3", "master", "volume", "filer"} {
		cmd.Args = append(cmd.Args, fmt.Sprintf("-%s.port=%d", service, ports[2*i]), fmt.Sprintf("-%s.port.grpc=%d", service, ports[2*i+1]))
	}
	c := at(fmt.Sprintf("http://127.0.0.1:%d", ports[0]))
	client := s3.New(s3.Options{
		BaseEndpoint: &c.Endpoint, UsePathStyle: true, Region: "us-east-1", RetryMaxAttempts: 1,
		Credentials: credentials.NewStaticCredentialsProvider(AccessKey, SecretKey, ""),
	})
	Serve(t, cmd, func(ctx context.Context) error {
		_, _ = client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: aws.String(bucket)})
		_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: aws.String(bucket), Key: aws.String("ready"), Body: bytes.NewReader(make([]byte, 1<<20))})
		return err
	})
	return c
}

// InMemory is a transport that opens no socket, for code that must be seen to ask a cloud's own address.
type InMemory http.HandlerFunc

// RoundTrip implements http.RoundTripper.
func (h InMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	// As at a server, there is always a body, and its length is in a header.
	w, received := httptest.NewRecorder(), r.Clone(r.Context())
	received.Header.Set("Content-Length", fmt.Sprint(r.ContentLength))
	if r.Body == nil {
		received.Body = http.NoBody
	}
	h(w, received)
	answer := w.Result()
	answer.Request = r
	return answer, nil
}
