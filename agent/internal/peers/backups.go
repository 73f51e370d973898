package peers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
)

const (
	listPath, objectPath = "/v1/backup/list/", "/v1/backup/object/"
	// stallTimeout ends a transfer that makes no progress.
	stallTimeout = time.Minute
	maxListing   = 32 << 20
)

// entry is the wire form of a store.Entry.
type entry struct {
	Name     string    `json:"name"`
	IsDir    bool      `json:"isDir,omitempty"`
	Size     int64     `json:"size"`
	Modified time.Time `json:"modified"`
}

// ownKey reports whether a key lies in a cluster's part of a store. The rest may be another cluster's, with another CA.
func ownKey(cluster, key string) bool {
	return fs.ValidPath(key) && (key == cluster || strings.HasPrefix(key, cluster+"/"))
}

// sharedWith asks for more than the port does, which in some clusters admits every client: a snapshot holds all keys.
func (o offer) sharedWith(r *http.Request) (store.Store, error) {
	s, report := o.Backups(), o.Message().Report
	if s == nil || report == nil || !ownKey(o.cluster, r.PathValue("key")) {
		return nil, errors.New("it shares no such directory")
	}
	if !slices.ContainsFunc(report.MemberHosts(), func(host string) bool { return r.TLS.PeerCertificates[0].VerifyHostname(host) == nil }) {
		return nil, errors.New("only a member may read it, and this machine is not among its 'members'")
	}
	return s, nil
}

func serveList(w http.ResponseWriter, r *http.Request, o offer) {
	var entries []store.Entry
	s, err := o.sharedWith(r)
	if err == nil {
		entries, err = s.List(r.Context(), r.PathValue("key"))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	listed := []entry{}
	for _, e := range entries {
		listed = append(listed, entry(e))
	}
	_ = json.NewEncoder(w).Encode(listed)
}

func serveObject(w http.ResponseWriter, r *http.Request, o offer) {
	var object io.ReadCloser
	s, err := o.sharedWith(r)
	if err == nil {
		object, err = s.Get(r.Context(), r.PathValue("key"))
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		// A 404 would also be the answer of an agent that has no such path.
		w.WriteHeader(http.StatusGone)
		return
	case err != nil:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	defer func() { _ = object.Close() }()
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Time{})
	for err == nil {
		_ = control.SetWriteDeadline(time.Now().Add(stallTimeout))
		_, err = io.CopyN(w, object, 1<<20)
	}
	if !errors.Is(err, io.EOF) {
		// Ending in good order would make a failed read look like a short object.
		panic(http.ErrAbortHandler)
	}
}

// Backups is the cluster's part of the backup directory of the member whose agent is at host:port.
func (c *Client) Backups(member, address string) store.Store {
	return backups{store.ReadOnly{}, c, member, address}
}

type backups struct {
	store.ReadOnly
	client          *Client
	member, address string
}

func (b backups) List(ctx context.Context, dir string) (entries []store.Entry, err error) {
	if !ownKey(b.client.cluster, dir) {
		return nil, nil
	}
	body, err := b.get(ctx, listPath+dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	var listed []entry
	if err := json.NewDecoder(io.LimitReader(body, maxListing)).Decode(&listed); err != nil {
		return nil, fmt.Errorf("the backup directory on %s: %w", b.member, err)
	}
	for _, e := range listed {
		entries = append(entries, store.Entry(e))
	}
	return entries, nil
}

func (b backups) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if !ownKey(b.client.cluster, key) {
		return nil, fmt.Errorf("%s is %w", key, store.ErrNotFound)
	}
	return b.get(ctx, objectPath+key)
}

func (b backups) get(ctx context.Context, path string) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	body := &watchedBody{cancel: cancel, stall: time.AfterFunc(stallTimeout, cancel)}
	defer body.stall.Stop()
	response, err := b.client.send(ctx, http.MethodGet, b.address, path)
	if err != nil {
		cancel()
		return nil, fmt.Errorf("the backup directory on %s: %w", b.member, err)
	}
	if body.body = response.Body; response.StatusCode == http.StatusOK {
		return body, nil
	}
	defer func() { _ = body.Close() }()
	if response.StatusCode == http.StatusGone {
		return nil, fmt.Errorf("%s is %w", strings.TrimPrefix(path, objectPath), store.ErrNotFound)
	}
	said, _ := io.ReadAll(io.LimitReader(body, 512))
	return nil, fmt.Errorf("the backup directory on %s: HTTP %d: %q", b.member, response.StatusCode, strings.TrimSpace(string(said)))
}

// watchedBody ends a read that the peer leaves waiting.
type watchedBody struct {
	body   io.ReadCloser
	stall  *time.Timer
	cancel context.CancelFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.stall.Reset(stallTimeout)
	defer b.stall.Stop()
	return b.body.Read(p)
}

func (b *watchedBody) Close() error {
	defer b.cancel()
	return b.body.Close()
}
