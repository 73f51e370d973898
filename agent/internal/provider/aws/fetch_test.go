package aws

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/provider/aws/awsfake"
)

func TestFetch(t *testing.T) {
	t.Parallel()
	cloud := awsfake.New(t, awsfake.Options{})
	cloud.PutParameter("/etcd/ca.key", "nested")
	cloud.PutParameter("key", "flat")
	cloud.CreateBucket("pki")
	cloud.PutObject("pki", "a b/ca.key", "object")
	cloud.PutObject("pki", "huge", strings.Repeat("x", maxSecret+1))
	s := launch(t, cloud, awsfake.Machine{}).session()

	for url, want := range map[string]string{"ssm:///etcd/ca.key": "nested", "ssm://etcd/ca.key": "nested", "ssm://key": "flat", "s3://pki/a b/ca.key": "object"} {
		data, err := s.fetch(t.Context(), "", url)
		check(t, err, equal(string(data), want))
	}
	for url, want := range map[string]string{
		"ssm://gone": "put-parameter", "s3://pki/gone": "NoSuchKey", "s3://pki/huge": "over 1 MiB", "s3://pki": "expected ssm://", "ftp://x/y": "expected ssm://",
	} {
		data, err := s.fetch(t.Context(), "", url)
		check(t, equal(len(data), 0), mentions(fmt.Sprint(err), url, want))
	}
}
