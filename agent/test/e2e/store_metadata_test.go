package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// The node has no route out, and every way in which the SDK finds the metadata service leads to its loopback.
func TestAnS3StoreAsksEC2sMetadataOnlyOnAWS(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		platform string
		// hardware and variable each let the agent detect EC2.
		hardware, variable, asks bool
	}{
		"none, although on EC2": {platform: "none", hardware: true, variable: true},
		"auto elsewhere":        {platform: "auto"},
		"cloud-init elsewhere":  {platform: "cloud-init"},
		"cloud-init on EC2":     {platform: "cloud-init", hardware: true, asks: true},
		"aws":                   {platform: "aws", variable: true, asks: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := lab.New(t, lab.Options{Members: 1})
			a := c.Node("a")
			var requests, forCredentials atomic.Int32
			listener := a.Listen("127.0.0.1:0")
			go func() {
				_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if requests.Add(1); strings.Contains(r.URL.Path, "security-credentials") {
						forCredentials.Add(1)
					}
					http.NotFound(w, r)
				}))
			}()
			standIn := "http://" + listener.Addr().String()
			a.WriteFile("/aws-config", "[default]\nec2_metadata_service_endpoint = "+standIn+"\n")
			a.Env = []string{"AWS_CONFIG_FILE=" + a.Root + "/aws-config"}
			// The SDK's search for a region heeds only the variable, so without that a region is given.
			region := "eu-west-1"
			if test.variable {
				a.Env, region = append(a.Env, "AWS_EC2_METADATA_SERVICE_ENDPOINT="+standIn), "null"
			}
			if test.hardware {
				a.WriteFile("/sys/class/dmi/id/sys_vendor", "Amazon EC2\n")
			}
			if test.asks {
				region = "eu-west-1"
			}
			c.Layer("20-backup", fmt.Sprintf("platform: %s\nclusters: [{name: main, backup: {store: 's3://backups', region: %s}}]", test.platform, region))

			if test.asks {
				expectExit(t, a.Run("snapshot", "list"), 1, "no EC2 IMDS role found")
				if forCredentials.Load() == 0 {
					t.Error("the instance's role was not asked for")
				}
				return
			}
			listed, uploaded := a.Run("snapshot", "list"), a.Run("bundle", "--upload")
			if test.platform != "cloud-init" {
				a.Start()
				a.WaitLog("s3://backups")
			}
			c.Layer("30-ca", "pki: {caCert: 'ssm:///ca.crt', caKey: 'ssm:///ca.key'}\naws: {region: eu-west-1}")
			issued := a.Run("pki", "issue", "app", "--out", t.TempDir())
			if count := requests.Load(); count > 0 {
				t.Fatalf("the metadata service got %d requests", count)
			}
			expectExit(t, listed, 1, "AWS_ACCESS_KEY_ID", "platform: aws")
			expectExit(t, issued, 1, "platform: aws")
			expectExit(t, uploaded, 1, "AWS_ACCESS_KEY_ID")
		})
	}
}

// The node has no route out, and its metadata service, on its loopback, has no token.
func TestAGoogleStoreAsksForTheInstancesTokenUnlessThePlatformIsNone(t *testing.T) {
	t.Parallel()
	for platform, want := range map[string]string{"auto": "give the instance a service account", "none": "found no credentials"} {
		t.Run(platform, func(t *testing.T) {
			t.Parallel()
			c := lab.New(t, lab.Options{Members: 1})
			a := c.Node("a")
			listener := a.Listen("127.0.0.1:0")
			go func() { _ = http.Serve(listener, http.NotFoundHandler()) }()
			a.Env = []string{"GCE_METADATA_HOST=" + listener.Addr().String()}
			c.Layer("20-backup", "platform: "+platform+"\nclusters: [{name: main, backup: {store: 'gs://backups'}}]")
			expectExit(t, a.Run("snapshot", "list"), 1, want)
			expectExit(t, a.Run("bundle", "--upload"), 1, want)
			a.Start()
			a.WaitLog(want)
		})
	}
}
