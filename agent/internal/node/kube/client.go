package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	requestTimeout = 15 * time.Second
	// watchPeriod is also how often the kubeconfig is read again.
	watchPeriod = 5 * time.Minute
)

// node is the part of a Node that holds marks.
type node struct {
	Metadata struct {
		UID             string            `json:"uid,omitempty"`
		ResourceVersion string            `json:"resourceVersion"`
		Labels          map[string]string `json:"labels,omitempty"`
		Annotations     map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Taints []corev1.Taint `json:"taints,omitempty"`
	} `json:"spec"`
}

// client reads and patches one Node.
type client struct {
	credentials
	http *http.Client
	name string
}

func newClient(c credentials, nodeName string) *client {
	transport := &http.Transport{TLSClientConfig: c.tls, ResponseHeaderTimeout: requestTimeout, TLSHandshakeTimeout: requestTimeout}
	return &client{credentials: c, http: &http.Client{Transport: transport}, name: nodeName}
}

// watch calls seen with the Node as it is now, once it exists, and after every change.
func (c *client) watch(ctx context.Context, seen func(node) error) error {
	ctx, cancel := context.WithTimeout(ctx, watchPeriod+requestTimeout)
	defer cancel()
	target := c.server.JoinPath("api/v1/nodes")
	target.RawQuery = url.Values{
		"watch":          {"true"},
		"fieldSelector":  {"metadata.name=" + c.name},
		"timeoutSeconds": {strconv.Itoa(int(watchPeriod.Seconds()))},
	}.Encode()
	body, err := c.do(ctx, http.MethodGet, target, nil)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   string `json:"type"`
			Object node   `json:"object"`
		}
		if err := events.Decode(&event); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if event.Type != "ADDED" && event.Type != "MODIFIED" {
			continue
		}
		if err := seen(event.Object); err != nil {
			return err
		}
	}
}

// errStale means that the Node changed since it was read; the watch will show how.
var errStale = errors.New("the Node has changed")

// patch merges n into the Node, unless its resource version is out of date.
func (c *client) patch(ctx context.Context, n node) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	data, err := json.Marshal(n)
	if err != nil {
		return err
	}
	body, err := c.do(ctx, http.MethodPatch, c.server.JoinPath("api/v1/nodes", url.PathEscape(c.name)), data)
	if err != nil {
		return err
	}
	return body.Close()
}

func (c *client) do(ctx context.Context, method string, target *url.URL, patch []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(patch))
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "etcdboot")
	if patch != nil {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	var status metav1.Status
	// A proxy's answer is no Status; the HTTP status then has to do.
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(&status)
	switch response.StatusCode {
	case http.StatusConflict:
		return nil, errStale
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, fmt.Errorf("%s: %s; an API server that has just started refuses good credentials too; "+
			"if this lasts, set kubernetes.kubeconfig to one that may watch and patch nodes, "+
			"such as admin.conf (the kubelet's may not set role labels)", response.Status, status.Message)
	}
	return nil, fmt.Errorf("%s: %s", response.Status, status.Message)
}
