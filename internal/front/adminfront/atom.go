package adminfront

import (
	"bufio"
	"cmp"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/rest"
)

const (
	atomNamespace     = "http://www.w3.org/2005/Atom"
	busNamespace      = "http://schemas.microsoft.com/netservices/2010/10/servicebus/connect"
	instanceNamespace = "http://www.w3.org/2001/XMLSchema-instance"

	latestVersion   = "2024-05"
	defaultPageSize = 100
)

// entry is one resource, ready to be written.
type entry struct {
	path, title        string
	published, updated time.Time
	// root names the element that content fills.
	root    string
	content func(*writer)
}

func (c *call) send(status int, contentType string, body func(*writer)) {
	c.w.Header().Set("Content-Type", contentType+";charset=utf-8")
	c.w.WriteHeader(status)
	x := &writer{bufio.NewWriter(c.w)}
	body(x)
	_ = x.out.Flush()
}

func (c *call) refuse(status int, detail string) { rest.Refuse(c.w, c.r, status, detail) }

// link is the absolute URL of a path, as the caller reaches this broker.
func (c *call) link(path, paging string) string {
	version := cmp.Or(c.r.URL.Query().Get("api-version"), latestVersion)
	u := url.URL{Scheme: "https", Host: c.r.Host, Path: "/" + path, RawQuery: paging + "api-version=" + url.QueryEscape(fmt.Sprintf("%.20s", version))}
	if c.r.TLS == nil {
		u.Scheme = "http"
	}
	return u.String()
}

func (c *call) sendEntry(status int, e entry) error {
	c.send(status, "application/atom+xml;type=entry", func(x *writer) { c.writeEntry(x, e, "xmlns", atomNamespace) })
	return nil
}

func (c *call) writeEntry(x *writer, e entry, attributes ...string) {
	self := c.link(e.path, "")
	x.element("entry", func() {
		x.leaf("id", self)
		x.leaf("title", e.title, "type", "text")
		x.leaf("published", formatTime(e.published))
		x.leaf("updated", formatTime(e.updated))
		x.element("author", func() { x.leaf("name", c.namespace.Name()) })
		x.leaf("link", "", "rel", "self", "href", self)
		x.element("content", func() {
			x.element(e.root, func() { e.content(x) }, "xmlns", busNamespace, "xmlns:i", instanceNamespace)
		}, "type", "application/xml")
	}, attributes...)
}

func (c *call) sendFeed(title string, body func(*writer)) error {
	c.send(http.StatusOK, "application/atom+xml;type=feed", func(x *writer) {
		x.element("feed", func() {
			x.leaf("title", title, "type", "text")
			x.leaf("id", c.link(c.path, ""))
			x.leaf("updated", formatTime(time.Now()))
			body(x)
		}, "xmlns", atomNamespace)
	})
	return nil
}

// sendNoEntity is how Service Bus says that a queue or topic does not exist.
func (c *call) sendNoEntity() error { return c.sendFeed("Publicly Listed Services", func(*writer) {}) }

// sendPage answers with the page of a list that $skip and $top ask for. A page
// is never cut short, because some SDKs take a short one for the last.
func sendPage[T any](c *call, title string, list func(skip, top int) ([]T, error), entryOf func(T) entry) error {
	skip, skipErr := c.queryNumber("$skip", 0, 0)
	top, topErr := c.queryNumber("$top", 1, defaultPageSize)
	if err := cmp.Or(skipErr, topErr); err != nil {
		return err
	}
	items, err := list(skip, top+1)
	if err != nil {
		return err
	}
	page := func(skip int) string { return c.link(c.path, fmt.Sprintf("%%24skip=%d&%%24top=%d&", skip, top)) }
	return c.sendFeed(title, func(x *writer) {
		x.leaf("link", "", "rel", "self", "href", page(skip))
		if len(items) > top {
			items = items[:top]
			x.leaf("link", "", "rel", "next", "href", page(skip+top))
		}
		for _, item := range items {
			c.writeEntry(x, entryOf(item))
		}
	})
}

func (c *call) queryNumber(key string, least, fallback int) (int, error) {
	text := c.r.URL.Query().Get(key)
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < least {
		return 0, fault.BadArgument.Errorf("%s is %.40q, and must be a whole number from %d up", key, text, least)
	}
	return min(n, math.MaxInt32/2), nil // beyond any list, and safe to add
}
