package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const (
	tinkerbellKernelArgument = "etcdboot.metadata_url"
	tinkerbellPrefix         = "/2009-04-04"
)

func tinkerbellURLFromKernel(root hostfs.Root) (url string) {
	for _, argument := range strings.Fields(evidence(root, "/proc/cmdline")) {
		if value, ok := strings.CutPrefix(argument, tinkerbellKernelArgument+"="); ok {
			url = strings.Trim(value, `"`)
		}
	}
	return url
}

// readTinkerbell takes every 404 as an error: the service gives an empty 200
// for an unset field, and a 404 to a machine that it does not know.
func readTinkerbell(ctx context.Context, root hostfs.Root, url string) (Metadata, error) {
	if url = cmp.Or(url, tinkerbellURLFromKernel(root)); url == "" {
		return Metadata{}, errors.New("the metadata service's address is unknown; set tinkerbell.metadataURL, or " +
			tinkerbellKernelArgument + "= on the kernel command line")
	}
	base := strings.TrimSuffix(strings.TrimRight(url, "/"), tinkerbellPrefix) + tinkerbellPrefix
	client := directClient()
	var err error
	get := func(path string) (body []byte) {
		if err == nil {
			body, err = httpGet(ctx, client, base+path)
		}
		return body
	}
	text := func(name string) string { return strings.TrimSpace(string(get("/meta-data/" + name))) }
	m := Metadata{
		Identity: Identity{
			InstanceID: text("instance-id"),
			Hostname:   text("hostname"),
			Zone:       text("facility"),
			Tags:       parseTags(strings.Split(text("tags"), "\n")),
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
	body, err := readBounded(response.Body)
	switch response.StatusCode {
	case http.StatusOK:
		return body, err
	case http.StatusNotFound:
		return nil, fmt.Errorf("%s gave 404; check that a Hardware record has this machine's source address as its dhcp.ip.address; if one has, %s", url, checkURL)
	}
	return nil, fmt.Errorf("%s gave %d, expected 200; see the metadata service's log", url, response.StatusCode)
}
