package fleetlock

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

type fakeLock struct {
	begin func(context.Context) error
	err   error
	calls string
}

func (l *fakeLock) Begin(ctx context.Context) error {
	if l.calls += "begin "; l.begin != nil {
		return l.begin(ctx)
	}
	return l.err
}

func (l *fakeLock) Steady(context.Context) error {
	l.calls += "steady "
	return l.err
}

var quiet = slog.New(slog.DiscardHandler)

func body(id string) string {
	return fmt.Sprintf("{\n  \"client_params\": {\n    \"id\": %q,\n    \"group\": \"default\"\n  }\n}", id)
}

// request is what Zincati's src/fleet_lock/mod.rs sends: indented JSON, and no content type.
func request(url, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, url, strings.NewReader(body))
	r.RemoteAddr, r.RequestURI = "127.0.0.1:40000", ""
	r.Header.Set("fleet-lock-protocol", "true")
	return r
}

// ask sums up the answer to a request.
func ask(lock Lock, r *http.Request) string {
	w := httptest.NewRecorder()
	Handler(lock, quiet).ServeHTTP(w, r)
	var problem map[string]string
	_ = json.Unmarshal(w.Body.Bytes(), &problem)
	return strings.TrimSpace(fmt.Sprint(w.Code, " ", problem["kind"], " ", problem["value"]))
}

func TestEachEndpointCallsTheLockAndPassesOnItsReason(t *testing.T) {
	late := errors.New("b is behind")
	for i, step := range []struct {
		path         string
		err          error
		answer, call string
	}{
		{"pre-reboot", nil, "200", "begin "},
		{"pre-reboot", late, "503 failed_lock b is behind", "begin "},
		{"steady-state", nil, "200", "steady "},
		{"steady-state", late, "503 failed_unlock b is behind", "steady "},
	} {
		lock := &fakeLock{err: step.err}
		if got := ask(lock, request("http://127.0.0.1:2373/v1/"+step.path, body("z"))); got != step.answer || lock.calls != step.call {
			t.Errorf("step %d, %+v: got %q after %q", i, step, got, lock.calls)
		}
	}
}

func TestWhoMayAskAndHow(t *testing.T) {
	const url = "http://127.0.0.1:2373/v1/pre-reboot"
	with := func(change func(*http.Request)) *http.Request {
		r := request(url, body("z"))
		change(r)
		return r
	}
	for want, requests := range map[string][]*http.Request{
		"200": {
			with(func(r *http.Request) { r.Host = "localhost:2373" }),
			with(func(r *http.Request) { r.Host, r.RemoteAddr = "[::1]:2373", "[::1]:40000" }),
			request(url, `{"client_params": {"id": "z", "group": "etcd.eu-1", "later": 1}}`),
		},
		"403 not_local only": {
			with(func(r *http.Request) { r.RemoteAddr = "192.0.2.1:40000" }),
			with(func(r *http.Request) { r.Host = "example.test:2373" }),
			with(func(r *http.Request) { r.Header.Set("Origin", "http://localhost:2373") }),
			with(func(r *http.Request) { r.Header.Set("X-Forwarded-For", "192.0.2.1") }),
		},
		"404 unknown_request expected": {
			with(func(r *http.Request) { r.Method = http.MethodGet }),
			with(func(r *http.Request) { r.Method = http.MethodOptions }),
			with(func(r *http.Request) { r.URL.Path = "/base/v1/pre-reboot" }),
		},
		"400 invalid_request the header": {with(func(r *http.Request) { r.Header.Del("fleet-lock-protocol") })},
		"400 invalid_request expected": {
			request(url, ""), request(url, body("")), request(url, body(strings.Repeat("z", maxBody))), request(url, body("z")+"x"),
			request(url, `{"client_params": {"id": "z"}}`), request(url, `{"client_params": {"id": "z", "group": "a b"}}`),
		},
	} {
		for i, r := range requests {
			lock := &fakeLock{}
			if got := ask(lock, r); !strings.HasPrefix(got, want) || (lock.calls != "") != (want == "200") {
				t.Errorf("request %d of %q: got %q after %q", i, want, got, lock.calls)
			}
		}
	}
}

func TestAWaitOutlastsTheServersLimitAndEndsWithItsCaller(t *testing.T) {
	entered, withdrawn, open := make(chan struct{}), make(chan struct{}), make(chan struct{})
	lock := &fakeLock{begin: func(ctx context.Context) error {
		entered <- struct{}{}
		select {
		case <-open:
			return nil
		case <-ctx.Done():
			close(withdrawn)
			return ctx.Err()
		}
	}}
	server := httptest.NewUnstartedServer(Handler(lock, quiet))
	server.Config.WriteTimeout = time.Nanosecond
	server.Start()
	defer server.Close()
	send := func(ctx context.Context) error {
		response, err := server.Client().Do(request(server.URL+"/v1/pre-reboot", body("z")).WithContext(ctx))
		if err == nil && response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
		return err
	}
	ctx, giveUp := context.WithCancel(t.Context())
	go func() { _ = send(ctx) }()
	<-entered
	giveUp()
	<-withdrawn
	second := make(chan error)
	go func() { second <- send(t.Context()) }()
	<-entered
	close(open)
	if err := <-second; err != nil {
		t.Error(err)
	}
}
