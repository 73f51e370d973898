package remote

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestATokenIsRenewedEarlyAndServesUntilItExpires(t *testing.T) {
	for life, want := range map[time.Duration]struct {
		fetches int
		fails   bool
	}{time.Hour: {1, false}, time.Minute: {2, false}, -time.Second: {2, true}} {
		var fetches int
		authorize := Bearer(func(context.Context) (Token, error) {
			if fetches++; fetches > 1 {
				return Token{}, errors.New("down")
			}
			return Token{"secret", time.Now().Add(life)}, nil
		})
		first, second := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRequest(http.MethodGet, "/", nil)
		err := errors.Join(authorize(first), authorize(second))
		if fetches != want.fetches || (err != nil) != want.fails || (second.Header.Get("Authorization") == "Bearer secret") == want.fails {
			t.Errorf("a token for %v: %d fetches, %v, %v", life, fetches, second.Header, err)
		}
	}
}

func TestAListingThatGoesRoundIsAnError(t *testing.T) {
	next := map[string]string{"": "a", "a": "b", "b": "a"}
	if _, err := NewListing("", "").Gather(func(token string) (string, error) { return next[token], nil }); err == nil {
		t.Error("no error")
	}
}

func TestAnErrorIsOneLineWithoutTheQuery(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	client := Client{Transport: NewTransport(), Explain: func(http.Header, []byte) (string, string) { return "Code", "one\ntwo\x1b[0m" }}
	request := Request{Method: http.MethodGet, URL: server.URL + "/?sig=HUNTER2"}
	if _, err := client.Do(t.Context(), request); err == nil || err.Error() != "the answer is 403 Code: one two?[0m" {
		t.Errorf("refused: %q", err)
	}
	server.Close()
	if _, err := client.Do(t.Context(), request); err == nil || strings.Contains(err.Error(), "HUNTER2") {
		t.Errorf("unreachable: %v", err)
	}
}
