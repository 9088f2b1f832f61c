package lookup

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// patience is how long one router has to itself before the next is asked as well.
	patience = 300 * time.Millisecond
	// timeout bounds a whole lookup.
	timeout   = 5 * time.Second
	maxAnswer = 1 << 20
)

// ErrForbidden means that a router knows regions for the query, and residency allows none.
// Unlike any other error, it is no reason to carry on from an earlier answer.
var ErrForbidden = errors.New("data residency allows no region")

// Refusal is the body of an answer whose status is not 200.
type Refusal struct {
	Error    string      `json:"error"`
	Excluded []Exclusion `json:"excluded,omitempty"`
}

// Client asks routers. It is safe for concurrent use.
type Client struct {
	routers  []*url.URL
	http     *http.Client
	favoured atomic.Int64 // the router that answered last
}

// NewClient takes the routers' http:// or https:// URLs. With a nil tlsConfig it trusts the
// system's authorities.
func NewClient(routers []string, tlsConfig *tls.Config) (*Client, error) {
	if len(routers) == 0 {
		return nil, errors.New("no router is given")
	}
	// No proxy is used: a router would rank for the proxy's address.
	c := &Client{http: &http.Client{Transport: &http.Transport{TLSClientConfig: tlsConfig.Clone(), IdleConnTimeout: time.Minute}}}
	// No router redirects, and one that seemed to could lead from TLS to plain text.
	c.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	for _, router := range routers {
		address, err := url.Parse(router)
		if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
			return nil, fmt.Errorf("router %q: want a URL such as https://router.example.com:8053", router)
		}
		c.routers = append(c.routers, address.JoinPath(Path))
	}
	return c, nil
}

// Close closes the connections that the client keeps.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Lookup returns the first answer that any router gives, which has at least one region. It starts
// with the router that answered last, and adds the next whenever one fails or is slow.
func (c *Client) Lookup(ctx context.Context, q Query) (Answer, error) {
	type result struct {
		router int
		answer Answer
		err    error
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	results := make(chan result, len(c.routers))
	first := int(c.favoured.Load())
	var failures []error
	for asked := 0; len(failures) < len(c.routers); {
		var slow <-chan time.Time
		if asked < len(c.routers) {
			router := (first + asked) % len(c.routers)
			asking.Go(func() {
				answer, err := c.ask(ctx, *c.routers[router], q)
				results <- result{router, answer, err}
			})
			asked++
			slow = time.After(patience)
		}
		select {
		case <-slow:
		case r := <-results:
			if r.err == nil {
				c.favoured.Store(int64(r.router))
				return r.answer, nil
			}
			failures = append(failures, fmt.Errorf("router %s: %w", c.routers[r.router].Host, r.err))
		}
	}
	return Answer{}, errors.Join(failures...)
}

func (c *Client) ask(ctx context.Context, router url.URL, q Query) (Answer, error) {
	router.RawQuery = q.Values().Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, router.String(), nil)
	if err != nil {
		return Answer{}, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	var body struct {
		Answer
		Error string `json:"error"`
	}
	err = json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(&body)
	switch {
	case response.StatusCode == http.StatusForbidden && len(body.Excluded) > 0:
		return Answer{}, fmt.Errorf("%w: %s", ErrForbidden, body.Excluded[0].Why)
	case response.StatusCode != http.StatusOK:
		return Answer{}, fmt.Errorf("%s: %s", response.Status, body.Error)
	case err != nil:
		return Answer{}, fmt.Errorf("read the answer: %w", err)
	case len(body.Regions) == 0:
		return Answer{}, errors.New("the answer names no region")
	}
	return body.Answer, nil
}
