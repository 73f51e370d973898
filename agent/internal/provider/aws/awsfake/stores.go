package awsfake

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/johannesboyne/gofakes3"
)

// PutParameter stores a SecureString.
func (c *Cloud) PutParameter(name, value string) {
	defer c.lock()()
	c.parameters[name] = value
}

type parameterRequest struct {
	Name           string
	WithDecryption bool
}

func parameterQuery(body []byte) (query parameterRequest) {
	_ = json.Unmarshal(body, &query) // A bad body names no parameter.
	return query
}

func (c *Cloud) getParameter(r *request) (string, *failure) {
	value, ok := c.parameters[r.Resource]
	if !ok {
		return "", fail("ParameterNotFound", "")
	}
	if !parameterQuery(r.body).WithDecryption {
		value = "ciphertext"
	}
	quoted, _ := json.Marshal(value)
	return fmt.Sprintf(`{"Parameter":{"Type":"SecureString","Value":%s}}`, quoted), nil
}

// Record returns a Route 53 record's type and value, such as "A 192.0.2.1".
func (c *Cloud) Record(zone, name string) string {
	defer c.lock()()
	return c.records[zone+" "+name]
}

func (c *Cloud) changeRecords(r *request) (string, *failure) {
	var batch struct {
		Changes []struct {
			Action string
			Name   string `xml:"ResourceRecordSet>Name"`
			Type   string `xml:"ResourceRecordSet>Type"`
			Value  string `xml:"ResourceRecordSet>ResourceRecords>ResourceRecord>Value"`
		} `xml:"ChangeBatch>Changes>Change"`
	}
	if err := xml.Unmarshal(r.body, &batch); err != nil {
		return "", fail("InvalidInput", err.Error())
	}
	for _, change := range batch.Changes {
		if change.Action != "UPSERT" {
			return "", fail("InvalidChangeBatch", "only UPSERT is served")
		}
		c.records[r.Resource+" "+strings.TrimSuffix(change.Name, ".")] = change.Type + " " + change.Value
	}
	return element("ChangeInfo", leaf("Id", "/change/1"), leaf("Status", "PENDING")), nil
}

// CreateBucket adds an empty bucket.
func (c *Cloud) CreateBucket(name string) {
	if err := c.store.CreateBucket(name); err != nil {
		c.t.Error(err)
	}
}

// PutObject stores an object.
func (c *Cloud) PutObject(bucket, key, content string) {
	// The backend would keep the checksum of an earlier object.
	_, _ = c.store.DeleteObject(bucket, key)
	headers := map[string]string{"Last-Modified": time.Now().UTC().Format(http.TimeFormat)}
	if _, err := c.store.PutObject(bucket, key, headers, strings.NewReader(content), int64(len(content)), nil); err != nil {
		c.t.Error(err)
	}
}

// DeleteObject removes an object, if it is there.
func (c *Cloud) DeleteObject(bucket, key string) {
	if _, err := c.store.DeleteObject(bucket, key); err != nil {
		c.t.Error(err)
	}
}

// Objects returns the contents of every object whose key contains text.
func (c *Cloud) Objects(bucket, text string) map[string][]byte {
	objects := map[string][]byte{}
	list, err := c.store.ListBucket(bucket, nil, gofakes3.ListBucketPage{})
	if err != nil {
		c.t.Error(err)
		return nil
	}
	for _, item := range list.Contents {
		if object, err := c.store.GetObject(bucket, item.Key, nil); err == nil && strings.Contains(item.Key, text) {
			objects[item.Key], _ = io.ReadAll(object.Contents)
		}
	}
	return objects
}

// s3Action names the permission that a path-style request needs.
func s3Action(r *http.Request) string {
	switch onObject := strings.Contains(strings.Trim(r.URL.Path, "/"), "/"); {
	case r.Method == http.MethodDelete && r.URL.Query().Has("uploadId"):
		return "AbortMultipartUpload"
	case r.Method == http.MethodDelete, r.URL.Query().Has("delete"):
		return "DeleteObject"
	case r.Method == http.MethodPut, r.Method == http.MethodPost:
		return "PutObject"
	case onObject:
		return "GetObject"
	}
	return "ListBucket"
}
