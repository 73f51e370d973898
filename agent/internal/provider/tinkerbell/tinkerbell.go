// Package tinkerbell reads Tinkerbell's metadata service.
package tinkerbell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

const (
	kernelArgument = "etcdboot.metadata_url"
	apiPrefix      = "/2009-04-04"
	sourceURL      = "TinkerbellURL"
)

// Provider is the platform tinkerbell.
type Provider struct{}

// Name implements provider.Provider.
func (Provider) Name() config.Platform { return "tinkerbell" }

// Section implements provider.Configurable.
func (Provider) Section() config.Section { return &section{} }

type section struct {
	MetadataURL string `json:"MetadataURL"`
}

func (s *section) Describe() config.Description {
	return config.Description{
		StoredAs: "Tinkerbell", Source: config.Source{sourceURL: s.MetadataURL}, Vital: []string{"tinkerbell", "tinkerbell.metadataURL"},
		Key: config.Object("tinkerbell", "Tinkerbell's metadata service.",
			config.URL("metadataURL", "Its address, such as http://10.0.0.2:7080.", &s.MetadataURL)),
	}
}

// Detect looks for the service's address.
func (Provider) Detect(root hostfs.Root, source config.Source) provider.Evidence {
	if source[sourceURL] != "" {
		return provider.Configured
	}
	return provider.DetectedIf(urlFromKernel(root) != "")
}

func urlFromKernel(root hostfs.Root) (url string) {
	for _, argument := range strings.Fields(provider.Text(root, "/proc/cmdline")) {
		if value, ok := strings.CutPrefix(argument, kernelArgument+"="); ok {
			url = strings.Trim(value, `"`)
		}
	}
	return url
}

// Read takes every 404 as an error: the service gives an empty 200
// for an unset field, and a 404 to a machine that it does not know.
func (Provider) Read(ctx context.Context, root hostfs.Root, source config.Source) (provider.Metadata, error) {
	url := cmp.Or(source[sourceURL], urlFromKernel(root))
	if url == "" {
		return provider.Metadata{}, errors.New("the metadata service's address is unknown; set tinkerbell.metadataURL, or " +
			kernelArgument + "= on the kernel command line")
	}
	base := strings.TrimSuffix(strings.TrimRight(url, "/"), apiPrefix) + apiPrefix
	client := provider.DirectClient()
	var err error
	get := func(path string) (body []byte) {
		if err == nil {
			body, err = httpGet(ctx, client, base+path)
		}
		return body
	}
	text := func(name string) string { return strings.TrimSpace(string(get("/meta-data/" + name))) }
	m := provider.Metadata{
		Identity: provider.Identity{
			InstanceID: text("instance-id"),
			Hostname:   text("hostname"),
			Zone:       text("facility"),
			Tags:       provider.ParseTags(strings.Split(text("tags"), "\n")),
		},
		UserData: get("/user-data"),
	}
	return m, err
}

const checkURL = "check tinkerbell.metadataURL, which the action writes to config.d/10-tinkerbell.yaml (port 7080 since Tinkerbell v0.23, 50061 before)"

func httpGet(ctx context.Context, client *http.Client, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, checkURL)
	}
	body, err := provider.ReadBounded(response.Body)
	switch response.StatusCode {
	case http.StatusOK:
		return body, err
	case http.StatusNotFound:
		return nil, fmt.Errorf("%s gave 404; check that a Hardware record has this machine's source address as its dhcp.ip.address; if one has, %s", url, checkURL)
	}
	return nil, fmt.Errorf("%s gave %d, expected 200; see the metadata service's log", url, response.StatusCode)
}
