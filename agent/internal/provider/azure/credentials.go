package azure

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/provider/remote"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// The variables that Azure's own tools read.
const (
	accountVariable = "AZURE_STORAGE_ACCOUNT"
	keyVariable     = "AZURE_STORAGE_KEY"
	sasVariable     = "AZURE_STORAGE_SAS_TOKEN"
)

// routes keeps the credentials library from the metadata address off Azure, and from a proxy on the way to it.
type routes struct {
	usual http.RoundTripper
	// metadata is nil where the address is anybody's.
	metadata http.RoundTripper
}

func routesOn(root hostfs.Root, on config.Platform) routes {
	via := routes{usual: remote.NewTransport()}
	if provider.MayAsk(on, platform, onAzure(root)) {
		via.metadata = provider.DirectClient().Transport
	}
	return via
}

func (r routes) RoundTrip(request *http.Request) (*http.Response, error) {
	switch {
	case request.URL.Hostname() != metadataHost:
		return r.usual.RoundTrip(request)
	case r.metadata == nil:
		return nil, errors.New("the metadata service was not asked")
	}
	return r.metadata.RoundTrip(request)
}

// authorizer goes by the first of an account key, a shared access signature and Microsoft Entra ID. It does no I/O.
func authorizer(via routes, account string, endpoint *url.URL) (func(*http.Request) error, error) {
	switch key, sas := strings.TrimSpace(os.Getenv(keyVariable)), strings.TrimSpace(os.Getenv(sasVariable)); {
	case key != "":
		secret, err := base64.StdEncoding.DecodeString(key)
		if err != nil {
			return nil, fmt.Errorf("%s is not base64; get the key with 'az storage account keys list --account-name %s'", keyVariable, account)
		}
		return sharedKey{account, secret}.sign, nil
	case sas != "":
		query, err := url.ParseQuery(strings.TrimPrefix(sas, "?"))
		if err != nil || !query.Has("sig") || !query.Has("sv") {
			return nil, fmt.Errorf("%s is not a shared access signature; make one with 'az storage container generate-sas --permissions rwdl'", sasVariable)
		}
		return func(r *http.Request) error {
			r.URL.RawQuery = strings.TrimPrefix(r.URL.RawQuery+"&"+query.Encode(), "&")
			return nil
		}, nil
	case endpoint.Scheme != "https":
		return nil, fmt.Errorf("backup.endpoint is not https, so it gets no token; change that, or set %s or %s", keyVariable, sasVariable)
	}
	return remote.Bearer(entraToken(via)), nil
}

func entraToken(via routes) func(context.Context) (remote.Token, error) {
	chain := sync.OnceValues(func() (*azidentity.DefaultAzureCredential, error) {
		return azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{ClientOptions: azcore.ClientOptions{
			Transport: &http.Client{Transport: via},
			Retry:     policy.RetryOptions{MaxRetries: 2, RetryDelay: remote.MaxBackoff / 5, MaxRetryDelay: remote.MaxBackoff, TryTimeout: 2 * remote.DialTimeout},
		}})
	})
	next := "give the machine a managed identity"
	if via.metadata == nil {
		next = "a managed identity is used only on Azure, and not with 'platform: none'"
	}
	return func(ctx context.Context) (remote.Token, error) {
		var token azcore.AccessToken
		credential, err := chain()
		if err == nil {
			token, err = credential.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{"https://storage.azure.com/.default"}})
		}
		if err != nil {
			err = fmt.Errorf("got no token; set %s, %s, or AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET for the agent (%s): %s",
				keyVariable, sasVariable, next, text.Clip(text.Plain(strings.Join(strings.Fields(err.Error()), " ")), 1000))
		}
		return remote.Token{Secret: token.Token, Expires: token.ExpiresOn}, err
	}
}
