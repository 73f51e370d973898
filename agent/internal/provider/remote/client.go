// Package remote holds what the backup stores that are reached over HTTP have in common.
package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// The patience of every store.
const (
	Attempts      = 5
	MaxBackoff    = time.Second
	DialTimeout   = 5 * time.Second
	AnswerTimeout = time.Minute
)

// maxDocument is far above any page of a listing.
const maxDocument = 32 << 20

// NewTransport speaks HTTP/1.1, so that a connection that hangs holds up one request only.
func NewTransport() *http.Transport {
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: DialTimeout}).DialContext, DisableCompression: true,
		TLSHandshakeTimeout: 2 * DialTimeout, ResponseHeaderTimeout: AnswerTimeout, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 8,
	}
}

// Client calls a store's REST API. It follows no redirect, so credentials go nowhere else.
type Client struct {
	Transport http.RoundTripper
	// Authorize is called before each attempt, and may be nil.
	Authorize func(*http.Request) error
	// Explain reads the service's own words out of a refusal.
	Explain func(header http.Header, body []byte) (code, message string)
}

// Request can be sent again, and must do no harm if it is.
type Request struct {
	Method, URL string
	Header      http.Header
	// Body is in pieces, to spare a copy.
	Body [][]byte
}

// Refusal is an answer other than 2xx.
type Refusal struct {
	Status        int
	Code, Message string
}

func (r *Refusal) Error() string {
	said := text.Clip(text.Plain(r.Code+": "+r.Message), 400)
	return strings.TrimRight(fmt.Sprintf("the answer is %d %s", r.Status, said), ": .")
}

// RefusalIn returns the refusal that err wraps, or an empty one.
func RefusalIn(err error) Refusal {
	if r, ok := errors.AsType[*Refusal](err); ok {
		return *r
	}
	return Refusal{}
}

// Open sends a request, again if that may help, and returns an answer whose body the caller closes.
func (c Client) Open(ctx context.Context, r Request) (*http.Response, error) {
	pace := &backoff.ExponentialBackOff{InitialInterval: MaxBackoff / 5, MaxInterval: MaxBackoff, Multiplier: 2, RandomizationFactor: 0.5}
	var last error
	answer, err := backoff.Retry(ctx, func() (answer *http.Response, _ error) {
		if answer, last = c.try(ctx, r); last != nil {
			return nil, last
		}
		return answer, nil
	}, backoff.WithBackOff(pace), backoff.WithMaxTries(Attempts))
	if err != nil && last != nil && ctx.Err() != nil && !errors.Is(last, ctx.Err()) {
		err = fmt.Errorf("%w; then %w", last, ctx.Err())
	}
	return answer, err
}

func (c Client) try(ctx context.Context, r Request) (*http.Response, error) {
	request, err := r.build(ctx)
	if err == nil && c.Authorize != nil {
		err = c.Authorize(request)
	}
	if err != nil {
		return nil, backoff.Permanent(err)
	}
	// Unlike those of an http.Client, these errors leave out the URL, whose query may hold a secret.
	answer, err := c.Transport.RoundTrip(request)
	if err != nil || answer.StatusCode/100 == 2 {
		return answer, err
	}
	body, _ := io.ReadAll(io.LimitReader(answer.Body, 64<<10)) // The status says enough without it.
	_ = answer.Body.Close()
	refusal := &Refusal{Status: answer.StatusCode}
	if refusal.Code, refusal.Message = c.Explain(answer.Header, body); refusal.Code == "" {
		refusal.Code = http.StatusText(refusal.Status)
	}
	if refusal.Status >= 500 || refusal.Status == http.StatusTooManyRequests || refusal.Status == http.StatusRequestTimeout {
		return nil, refusal
	}
	return nil, backoff.Permanent(refusal)
}

func (r Request) build(ctx context.Context) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, r.Method, r.URL, nil)
	if bad, ok := errors.AsType[*url.Error](err); ok {
		return nil, bad.Err
	} else if err != nil {
		return nil, err
	}
	if r.Header != nil {
		request.Header = r.Header.Clone()
	}
	request.Header.Set("User-Agent", "etcdboot")
	var pieces []io.Reader
	for _, piece := range r.Body {
		pieces, request.ContentLength = append(pieces, bytes.NewReader(piece)), request.ContentLength+int64(len(piece))
	}
	if request.ContentLength > 0 {
		request.Body = io.NopCloser(io.MultiReader(pieces...))
	}
	return request, nil
}

// Answer is a whole answer.
type Answer struct {
	Status int
	Header http.Header
	Body   []byte
}

// Do is Open for an answer that fits in memory.
func (c Client) Do(ctx context.Context, r Request) (Answer, error) {
	answer, err := c.Open(ctx, r)
	if err != nil {
		return Answer{}, err
	}
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxDocument))
	return Answer{answer.StatusCode, answer.Header, body}, errors.Join(err, answer.Body.Close())
}
