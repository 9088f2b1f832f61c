package control

import (
	"context"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/fault"
)

// CreatedAt asks the admin API when a queue, topic or subscription was made.
func (c Client) CreatedAt(ctx context.Context, path string) (time.Time, error) {
	answer, err := c.do(ctx, http.MethodGet, url.URL{Path: "/" + path, RawQuery: apiVersion}, "application/atom+xml", nil)
	if err != nil {
		return time.Time{}, err
	}
	var entry struct {
		Content struct {
			Description struct{ CreatedAt string } `xml:",any"`
		} `xml:"content"`
	}
	if err := xml.Unmarshal(answer, &entry); err != nil {
		return time.Time{}, fmt.Errorf("read the description of %q: %w", path, err)
	}
	text := entry.Content.Description.CreatedAt
	if text == "" { // a missing entity is an empty feed
		return time.Time{}, fault.NotFound.Errorf("%s has no entity %q", c.Connection.Host, path)
	}
	// Service Bus leaves the Z off some of its times.
	created, err := time.Parse("2006-01-02T15:04:05.999999999", strings.TrimSuffix(text, "Z"))
	if err != nil || created.Unix() <= 0 {
		return time.Time{}, fmt.Errorf("the description of %q gives %.40q as the time it was made", path, text)
	}
	return created, nil
}
