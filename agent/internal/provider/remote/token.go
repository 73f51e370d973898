package remote

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"
)

// renewAhead is less than the four minutes by which Google's metadata service renews its own copy.
const renewAhead = 3 * time.Minute

// Token is an OAuth access token.
type Token struct {
	Secret  string
	Expires time.Time
}

// Bearer authorizes requests with a token that it keeps. One that cannot be renewed serves until it expires.
func Bearer(fetch func(context.Context) (Token, error)) func(*http.Request) error {
	var kept atomic.Pointer[Token]
	kept.Store(&Token{})
	return func(r *http.Request) error {
		token := *kept.Load()
		if time.Until(token.Expires) < renewAhead {
			if fresh, err := fetch(r.Context()); err == nil {
				token = fresh
				kept.Store(&fresh)
			} else if time.Until(token.Expires) <= 0 {
				return err
			}
		}
		r.Header.Set("Authorization", "Bearer "+token.Secret)
		return nil
	}
}
