package rest

import (
	"bytes"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/message"
)

// maxOwnHeaders keeps a response within the 100 headers that Python's client takes.
const maxOwnHeaders = 64

// delivered is a delivery's BrokerProperties.
type delivered struct {
	settable
	SequenceNumber, EnqueuedSequenceNumber int64
	DeliveryCount                          uint32
	EnqueuedTimeUtc, State                 string
	DeadLetterSource                       *string `json:",omitempty"`
	LockToken, LockedUntilUtc              string  `json:",omitempty"`
	// BodyEncoding is "amqp" if the body is neither bytes nor text, and so comes as it was encoded.
	BodyEncoding string `json:",omitempty"`
}

// Present sets the headers of a delivery's response, and returns its body. It
// shows the lock if the delivery has one.
func Present(h http.Header, r *http.Request, from entity.Address, d *message.Delivery) []byte {
	head, sections := d.AppendHead(nil)
	m := message.View(head)
	m.Body = sections

	p := brokerProperties(d, &m)
	body, plain := plainBody(&m)
	if !plain {
		p.BodyEncoding = "amqp"
	}
	if d.LockedUntil != 0 {
		p.LockToken, p.LockedUntilUtc = formatUUID(d.LockToken), formatTime(time.UnixMilli(d.LockedUntil))
		h.Set("Location", lockURL(r, from, d.Sequence, d.LockToken))
	}
	h["Content-Type"] = nil // or net/http would guess one
	if p.ContentType != nil && printable(*p.ContentType) {
		h.Set("Content-Type", *p.ContentType)
		p.ContentType = nil
	}
	// The sender chose the type, and a browser must never run the body as a page of ours.
	h.Set("Content-Security-Policy", "sandbox")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Content-Length", strconv.Itoa(len(body)))
	h[brokerHeader] = []string{headerJSON(p)}
	presentCustom(h, m.Application)
	return body
}

// PresentRenewal sets the header that answers [OpRenew].
func PresentRenewal(h http.Header, lockedUntil time.Time) {
	h[brokerHeader] = []string{headerJSON(map[string]string{"LockedUntilUtc": formatTime(lockedUntil)})}
}

func brokerProperties(d *message.Delivery, m *message.Message) delivered {
	p := delivered{
		SequenceNumber: d.Sequence, EnqueuedSequenceNumber: d.Sequence, DeliveryCount: d.Failures + 1,
		EnqueuedTimeUtc: formatTime(time.UnixMilli(d.EnqueuedAt)), State: "Active",
		DeadLetterSource: textOf(m.Annotations.Get(message.AnnotationDeadLetterSource)),
	}
	for f, field := range p.fields() {
		if field != nil {
			*field = textOf(m.Field(message.Field(f)))
		}
	}
	p.PartitionKey = textOf(m.Annotations.Get(message.AnnotationPartitionKey))
	p.ViaPartitionKey = textOf(m.Annotations.Get(message.AnnotationViaPartitionKey))
	expires, _ := m.Field(message.ExpiryTime).Timestamp()
	p.TimeToLive = new(float64(expires-d.EnqueuedAt) / 1000)
	if at := m.ScheduledAt(); at != 0 {
		p.ScheduledEnqueueTimeUtc = formatTime(time.UnixMilli(at))
	}
	return p
}

// textOf spells a value that the REST API has as a string. An id may be of other types.
func textOf(value codec.Raw) *string {
	if value.IsNull() {
		return nil
	}
	if binary, isBinary := value.Binary(); isBinary {
		return new(fmt.Sprintf("%x", binary))
	}
	return new(fmt.Sprint(jsonValue(value)))
}

// plainBody gives the bytes or text that a body holds or, failing that, its encoding.
func plainBody(m *message.Message) (body []byte, plain bool) {
	switch data := m.Data(); {
	case len(data) == 1:
		return data[0], true
	case len(data) > 1:
		return bytes.Join(data, nil), true
	}
	if body, plain = m.Value().Text(); !plain {
		body, plain = m.Value().Binary()
	}
	if plain || len(m.Body) == 0 || m.Value() != nil && m.Value().IsNull() {
		return body, true
	}
	return m.Body, false
}

// presentCustom gives each property a header of its own, if that is safe.
func presentCustom(h http.Header, properties codec.Items) {
	taken, others := map[string]bool{}, map[string]any{}
	for key, value := range properties.Pairs() {
		text, _ := key.Text()
		name := string(text)
		if folded := strings.ToLower(name); len(taken) < maxOwnHeaders && headerName.MatchString(name) && !reserved(name) && !taken[folded] {
			taken[folded] = true
			h[name] = []string{headerJSON(jsonValue(value))} // not Set, which would change the name's case
		} else {
			others[name] = jsonValue(value)
		}
	}
	if len(others) > 0 {
		h[userHeader] = []string{headerJSON(others)}
	}
}
