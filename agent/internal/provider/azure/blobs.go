package azure

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/provider/remote"
)

const (
	// form is how kops writes a place in Blob Storage.
	form       = "azureblob://account/container/prefix"
	apiVersion = "2021-12-02"
)

// Containers are stores in Blob Storage. They call its REST API, because Azure's client brings Apache Arrow with it.
var Containers = provider.StoreScheme{Form: form, Open: func(root hostfs.Root, on config.Platform, at *url.URL, c config.Backup) (store.Store, error) {
	return openContainer(routesOn(root, on), at, c)
}}

var (
	accountName = regexp.MustCompile(`^[a-z0-9]{3,24}$`)
	errNotBlobs = errors.New("the answer is not Blob Storage's; check backup.endpoint and any proxy")
)

type container struct {
	api                             remote.Client
	endpoint, account, name, prefix string
}

func openContainer(via routes, at *url.URL, c config.Backup) (store.Store, error) {
	account := at.Host
	name, prefix, _ := strings.Cut(strings.Trim(at.Path, "/"), "/")
	// etcd-manager's URLs start with the container, and leave the account to the variable. Neither reading may be guessed.
	if other := os.Getenv(accountVariable); other != "" && other != account {
		return nil, fmt.Errorf("backup store %q: expected %s, but %s is %q; start the URL with that account, or unset the variable", c.Store, form, accountVariable, other)
	}
	if !accountName.MatchString(account) || name == "" {
		return nil, fmt.Errorf("backup store %q: expected %s, where the account is 3 to 24 lower-case letters and digits", c.Store, form)
	}
	endpoint, err := url.Parse(cmp.Or(c.Endpoint, "https://"+account+".blob.core.windows.net"))
	// An endpoint that is left from another store must get no credentials, and must not answer for this one.
	if err != nil || !strings.HasPrefix(endpoint.Host, account+".") && endpoint.Path != "/"+account {
		return nil, fmt.Errorf("backup.endpoint is not that of the account %[1]s; take it out, or write https://%[1]s.DOMAIN or http://HOST:PORT/%[1]s", account)
	}
	authorize, err := authorizer(via, account, endpoint)
	if err != nil {
		return nil, err
	}
	api := remote.Client{Transport: via.usual, Explain: readError, Authorize: func(r *http.Request) error {
		r.Header.Set("X-Ms-Version", apiVersion)
		return authorize(r)
	}}
	return &container{api: api, endpoint: endpoint.String(), account: account, name: name, prefix: strings.Trim(prefix, "/")}, nil
}

// readError leaves out the request's ID and time, so that a repeated failure reads the same.
func readError(header http.Header, body []byte) (code, message string) {
	var answer struct{ Code, Message string }
	_ = xml.Unmarshal(body, &answer) // Some refusals have only the header.
	message, _, _ = strings.Cut(answer.Message, "\n")
	return cmp.Or(header.Get("X-Ms-Error-Code"), answer.Code), message
}

func isFromAzure(header http.Header) bool { return header.Get("X-Ms-Request-Id") != "" }

func (c *container) do(ctx context.Context, r remote.Request) (remote.Answer, error) {
	answer, err := c.api.Do(ctx, r)
	if err == nil && !isFromAzure(answer.Header) {
		err = errNotBlobs
	}
	return answer, err
}

func (c *container) blobURL(key string) string {
	return c.endpoint + (&url.URL{Path: "/" + c.name + "/" + path.Join(c.prefix, key)}).EscapedPath()
}

// explain adds the next step to the errors that have one.
func (c *container) explain(verb, key string, err error) error {
	var hint string
	switch refusal := remote.RefusalIn(err); {
	case err == nil, refusal.Code == "BlobNotFound" && verb == "delete":
		return nil
	case refusal.Code == "BlobNotFound" && verb == "read":
		return fmt.Errorf("%s is %w", key, store.ErrNotFound)
	case refusal.Code == "ContainerNotFound":
		hint = "; create the container, or correct backup.store"
	case refusal.Status == http.StatusUnauthorized, refusal.Status == http.StatusForbidden:
		hint = "; grant the role Storage Blob Data Contributor on the container, or check the key, the signature and the account's firewall"
	}
	return fmt.Errorf("%s azureblob://%s: %w%s", verb, path.Join(c.account, c.name, c.prefix, key), err, hint)
}

type page struct {
	XMLName xml.Name `xml:"EnumerationResults"`
	Blobs   []struct {
		Name     string
		Size     int64  `xml:"Properties>Content-Length"`
		Modified string `xml:"Properties>Last-Modified"`
	} `xml:"Blobs>Blob"`
	Prefixes   []string `xml:"Blobs>BlobPrefix>Name"`
	NextMarker string
}

func (c *container) List(ctx context.Context, dir string) ([]store.Entry, error) {
	listing := remote.NewListing(c.prefix, dir)
	entries, err := listing.Gather(func(marker string) (string, error) {
		query := url.Values{"restype": {"container"}, "comp": {"list"}, "delimiter": {"/"}, "maxresults": {"1000"}}
		if listing.Prefix != "" {
			query.Set("prefix", listing.Prefix)
		}
		if marker != "" {
			query.Set("marker", marker)
		}
		answer, err := c.do(ctx, remote.Request{Method: http.MethodGet, URL: c.endpoint + "/" + url.PathEscape(c.name) + "?" + strings.ReplaceAll(query.Encode(), "+", "%20")})
		var p page
		if err == nil && xml.Unmarshal(answer.Body, &p) != nil {
			err = errNotBlobs
		}
		for _, blob := range p.Blobs {
			modified, _ := http.ParseTime(blob.Modified) // As in S3, it may be unknown.
			listing.AddObject(blob.Name, blob.Size, modified)
		}
		for _, prefix := range p.Prefixes {
			listing.AddDir(prefix)
		}
		return p.NextMarker, err
	})
	return entries, c.explain("list", dir, err)
}

func (c *container) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	request := remote.Request{Method: http.MethodGet, URL: c.blobURL(key)}
	answer, err := c.api.Open(ctx, request)
	if err == nil && !isFromAzure(answer.Header) {
		err = errors.Join(errNotBlobs, answer.Body.Close())
	}
	if err != nil {
		return nil, c.explain("read", key, err)
	}
	request.Header = http.Header{"If-Match": {answer.Header.Get("ETag")}}
	return remote.Resuming(answer.Body, func(offset int64) (io.ReadCloser, error) {
		rest, err := c.api.Resume(ctx, request, offset)
		return rest, c.explain("resume", key, err)
	}), nil
}

func (c *container) Delete(ctx context.Context, key string) error {
	_, err := c.do(ctx, remote.Request{Method: http.MethodDelete, URL: c.blobURL(key)})
	return c.explain("delete", key, err)
}
