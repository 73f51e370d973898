package aws

import (
	"context"
	"net/http"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// portableSigner does without two habits of the Go SDK that Amazon does not need and Google refuses: it signs
// Accept-Encoding, which Google's front end and some proxies rewrite, and it adds the query parameter x-id.
type portableSigner struct{ s3.HTTPSignerV4 }

func (s portableSigner) SignHTTP(ctx context.Context, c sdk.Credentials, r *http.Request, payloadHash, service, region string, at time.Time, options ...func(*v4.SignerOptions)) error {
	query := r.URL.Query()
	query.Del("x-id")
	r.URL.RawQuery = query.Encode()
	r.Header.Del("Accept-Encoding")
	// Without the header, Go would ask for gzip and unpack an object that is stored so.
	defer r.Header.Set("Accept-Encoding", "identity")
	return s.HTTPSignerV4.SignHTTP(ctx, c, r, payloadHash, service, region, at, options...)
}
