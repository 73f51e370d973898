package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/provider/aws/awsfake"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// metadataService answers as EC2's and Tinkerbell's do, or hangs while it is down.
type metadataService struct {
	url  string
	down atomic.Bool
}

func serveMetadata(t *testing.T, c *lab.Cluster, role, userData string) *metadataService {
	t.Helper()
	listener := c.Listen()
	service := &metadataService{url: "http://" + listener.Addr().String()}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if service.down.Load() {
			<-r.Context().Done()
			return
		}
		address, _, _ := strings.Cut(r.RemoteAddr, ":")
		instance := "i-" + strings.ReplaceAll(address, ".", "")
		_, path, _ := strings.Cut(r.URL.Path[1:], "/")
		body, found := map[string]string{
			"api/token":                             "token",
			"user-data":                             userData,
			"dynamic/instance-identity/document":    fmt.Sprintf(`{"instanceId":%q,"region":"eu-west-1","availabilityZone":"eu-west-1a"}`, instance),
			"meta-data/instance-id":                 instance,
			"meta-data/hostname":                    instance,
			"meta-data/local-hostname":              instance,
			"meta-data/facility":                    "lab",
			"meta-data/placement/region":            "eu-west-1",
			"meta-data/placement/availability-zone": "eu-west-1a",
			"meta-data/tags":                        "etcdboot:role=" + role,
			"meta-data/tags/instance":               "etcdboot:role",
			"meta-data/tags/instance/etcdboot:role": role,
		}[strings.TrimSuffix(path, "/")]
		if !found {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "21600")
		_, _ = io.WriteString(w, body)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	c.Env = append(c.Env, "AWS_EC2_METADATA_SERVICE_ENDPOINT="+service.url, "AWS_ENDPOINT_URL="+service.url)
	return service
}

// image is a configuration that leaves everything else to user-data.
func (s *metadataService) image(platform string) string {
	if platform == "tinkerbell" {
		return fmt.Sprintf("version: 1\nplatform: tinkerbell\ntinkerbell: {metadataURL: %q}\n", s.url)
	}
	return "version: 1\nplatform: " + platform + "\n"
}

// userDataFor puts the cluster's configuration after another program's part.
func userDataFor(c *lab.Cluster) string {
	return "Content-Type: multipart/mixed; boundary=B\nMIME-Version: 1.0\n\n" +
		"--B\nContent-Type: text/cloud-config\n\n#cloud-config\nclusters: not ours\n" +
		"--B\nContent-Type: text/plain\n\n#etcdboot\n" + strings.Replace(c.Configuration(c.Nodes...), "platform: none\n", "", 1) +
		"--B--\n"
}

func gzipUserData(t *testing.T, text string) string {
	t.Helper()
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(writer, text)
	if err := writer.Close(); err != nil {
		t.Fatal(err)
	}
	return packed.String()
}

func TestClusterFromUserDataRebootsWithMetadataDown(t *testing.T) {
	t.Parallel()
	for _, platform := range []string{"aws", "tinkerbell"} {
		t.Run(platform, func(t *testing.T) {
			t.Parallel()
			c := lab.New(t, lab.Options{Members: 3})
			service := serveMetadata(t, c, "etcd", gzipUserData(t, userDataFor(c)))
			c.WriteFile(lab.ConfigFile, service.image(platform))
			c.Start()
			before := c.WaitHealthy()
			c.WriteKeys(20)

			c.PowerCut()
			service.down.Store(true)
			c.Start()

			expectHealed(t, c, before)
		})
	}
}

func TestBlankNodeWaitsForItsRoleAndNamesTheHopLimit(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Config: "platform: aws\n"})
	a, service := c.Node("a"), serveMetadata(t, c, "control-plane", "#!/bin/sh\necho not ours\n")
	service.down.Store(true)
	a.Start()

	expectStuck(t, a, "wait", "hop limit")
	expectNoEtcd(t, c, a)

	service.down.Store(false)
	c.WaitHealthy()
}

func TestNodeWithAnotherRoleDoesNothingAndExitsZero(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Volumes: true, Config: "platform: aws\n"})
	serveMetadata(t, c, "worker", "")
	a := c.Node("a")

	expectExit(t, a.Run("run"), 0, "role")

	if _, err := os.Stat(a.Path(lab.MountPoint)); err == nil || c.Shell(`blkid -p "$1" || true`, a.Disk.Path) != "" {
		t.Error("a worker's disk was formatted or mounted")
	}
}

func TestRoleComesFromTheEC2APIWhenTagsAreOffInMetadata(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Config: "platform: aws\n"})
	a, cloud := c.Node("a"), awsfake.New(t, awsfake.Options{Listen: c.Listen})
	a.Env = cloud.Launch(awsfake.Machine{Root: a.Root, Address: a.Address, Tags: map[string]string{"k8s.io/role/master": "1"}}).Env()
	mend := cloud.Break(awsfake.Fault{Code: "UnauthorizedOperation"})
	a.Start()

	expectStuck(t, a, "wait", "UnauthorizedOperation")
	expectNoEtcd(t, c, a)

	mend()
	c.WaitHealthy()
}
