package storetest

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const azureAccount = "testaccount"

// AzureKey opens Azurite's account. Isolate puts it in AZURE_STORAGE_KEY.
var AzureKey = base64.StdEncoding.EncodeToString([]byte(SecretKey))

// FakeGCSServer starts fake-gcs-server with one bucket. It checks no credentials.
func FakeGCSServer(t testing.TB) config.Backup {
	t.Helper()
	port := fmt.Sprint(need.Ports(t, 1)[0])
	c := config.Backup{Store: "gs://" + bucket + "/some/prefix", Endpoint: "http://127.0.0.1:" + port}
	cmd := exec.Command(need.Program(t, "fake-gcs-server"), "-scheme=http", "-host=127.0.0.1", "-port="+port, "-backend=memory", "-log-level=error")
	cmd.Env = []string{}
	Serve(t, cmd, func(ctx context.Context) error {
		return create(ctx, http.MethodPost, c.Endpoint+"/storage/v1/b", `{"name":"`+bucket+`"}`)
	})
	return c
}

// Azurite starts Microsoft's emulator, which checks signatures, with one container.
func Azurite(t testing.TB) config.Backup {
	t.Helper()
	port := fmt.Sprint(need.Ports(t, 1)[0])
	c := config.Backup{Store: "azureblob://" + azureAccount + "/" + bucket + "/some/prefix", Endpoint: "http://127.0.0.1:" + port + "/" + azureAccount}
	cmd := exec.Command(need.Program(t, "azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", port, "--disableTelemetry", "--inMemoryPersistence", "--silent")
	cmd.Dir, cmd.Env = t.TempDir(), []string{"PATH=" + os.Getenv("PATH"), "AZURITE_ACCOUNTS=" + azureAccount + ":" + AzureKey}
	Serve(t, cmd, func(ctx context.Context) error {
		return create(ctx, http.MethodPut, c.Endpoint+"/"+bucket+"?restype=container&"+AzureSAS(), "")
	})
	return c
}

// AzureSAS is a shared access signature for all of Azurite's account.
func AzureSAS() string {
	const permissions, service, resources, expiry, version = "rwdlc", "b", "co", "2099-01-01T00:00:00Z", "2019-12-12"
	mac := hmac.New(sha256.New, []byte(SecretKey))
	mac.Write([]byte(strings.Join([]string{azureAccount, permissions, service, resources, "", expiry, "", "", version, ""}, "\n")))
	return url.Values{
		"sp": {permissions}, "ss": {service}, "srt": {resources}, "se": {expiry}, "sv": {version}, "sig": {base64.StdEncoding.EncodeToString(mac.Sum(nil))},
	}.Encode()
}

// create takes a conflict for an earlier try's success.
func create(ctx context.Context, method, at, body string) error {
	request, err := http.NewRequestWithContext(ctx, method, at, strings.NewReader(body))
	if err != nil {
		return err
	}
	answer, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	if answer.StatusCode/100 != 2 && answer.StatusCode != http.StatusConflict {
		err = fmt.Errorf("%s %s: %s", method, at, answer.Status)
	}
	_ = answer.Body.Close()
	return err
}

// InFront returns a Fake that passes requests on to a running server.
func InFront(t testing.TB, c config.Backup) *Fake {
	t.Helper()
	endpoint, err := url.Parse(c.Endpoint)
	if err != nil {
		t.Fatal(err)
	}
	f, front := spoilable(t, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: endpoint.Scheme, Host: endpoint.Host}))
	f.Config, f.Config.Endpoint = c, front+endpoint.Path
	return f
}
