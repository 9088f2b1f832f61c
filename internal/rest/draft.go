package rest

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/headercase"
	"github.com/twinbus/twinbus/internal/message"
)

// settable is the part of BrokerProperties that a sender controls.
type settable struct {
	MessageID               *string `json:"MessageId,omitempty"`
	CorrelationID           *string `json:"CorrelationId,omitempty"`
	SessionID               *string `json:"SessionId,omitempty"`
	ReplyToSessionID        *string `json:"ReplyToSessionId,omitempty"`
	Label                   *string `json:",omitempty"`
	To                      *string `json:",omitempty"`
	ReplyTo                 *string `json:",omitempty"`
	ContentType             *string `json:",omitempty"`
	ContentEncoding         *string `json:",omitempty"`
	PartitionKey            *string `json:",omitempty"`
	ViaPartitionKey         *string `json:",omitempty"`
	ScheduledEnqueueTimeUtc string  `json:",omitempty"`
	// TimeToLive is in seconds.
	TimeToLive *float64 `json:",omitempty"`
}

// fields are in the order of a message's properties section.
func (s *settable) fields() []**string {
	return []**string{
		message.ID: &s.MessageID, message.To: &s.To, message.Subject: &s.Label, message.ReplyTo: &s.ReplyTo,
		message.CorrelationID: &s.CorrelationID, message.ContentType: &s.ContentType, message.ContentEncoding: &s.ContentEncoding,
		message.SessionID: &s.SessionID, message.ReplyToSessionID: &s.ReplyToSessionID,
	}
}

// draft is a message without its body.
type draft struct {
	settable
	custom map[string]any
}

func draftFromHeaders(r *http.Request) (d draft, err error) {
	joined := func(name string) string { return strings.Join(r.Header.Values(name), ", ") }
	if contentType := r.Header.Get("Content-Type"); contentType != "" {
		d.ContentType = &contentType
	}
	if encoding := joined("Content-Encoding"); encoding != "" {
		d.ContentEncoding = &encoding
	}
	d.custom = map[string]any{}
	spellings := headercase.Spellings(r)
	for name := range r.Header {
		if reserved(name) {
			continue
		}
		switch value := joined(name); {
		case !utf8.ValidString(value):
			return d, fault.BadArgument.Errorf(`the header %.100s is not UTF-8; write other characters than ASCII as \uXXXX, in quotes`, name)
		case name != "Priority" || !browserPriority.MatchString(value):
			d.custom[cmp.Or(spellings[name], name)] = parseValue(value)
		}
	}
	return d, d.read([]byte(joined(brokerHeader)), []byte(joined(userHeader)))
}

// read adds the two JSON objects, either of which may be empty.
func (d *draft) read(broker, user []byte) error {
	var custom map[string]json.RawMessage
	if err := cmp.Or(decodeObject(brokerHeader, broker, &d.settable), decodeObject(userHeader, user, &custom)); err != nil {
		return err
	}
	for name, value := range custom {
		d.custom[name] = parseValue(string(value))
	}
	return nil
}

func decodeObject(name string, text []byte, into any) error {
	if len(text) == 0 {
		return nil
	}
	if !utf8.Valid(text) {
		return fault.BadArgument.Errorf(`%s is not UTF-8; write other characters than ASCII as \uXXXX`, name)
	}
	return explainJSON(name, json.Unmarshal(text, into))
}

func explainJSON(name string, err error) error {
	mistyped, isType := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case err == nil:
		return nil
	case isType && mistyped.Field != "":
		return fault.BadArgument.Errorf("%s in %s cannot be a JSON %.100s", mistyped.Field, name, mistyped.Value)
	case isType:
		return fault.BadArgument.Errorf("%s must be a JSON object", name)
	}
	return fault.BadArgument.Errorf("%s cannot be read as JSON: %.300v", name, err)
}

// encode makes the AMQP message that an SDK would have sent, up to the bytes of
// its body. It has the capacity for those, so that they can be read into place.
func (d *draft) encode(bodySize int) ([]byte, error) {
	edits, err := d.edits()
	if err != nil {
		return nil, err
	}
	var m message.Message
	for f, field := range d.fields() {
		switch {
		case field == nil || *field == nil:
			m.Properties = codec.AppendNull(m.Properties)
		case message.Field(f) != message.ContentType && message.Field(f) != message.ContentEncoding:
			m.Properties = codec.AppendString(m.Properties, **field)
		case printable(**field):
			m.Properties = codec.AppendSymbol(m.Properties, **field)
		default:
			return nil, fault.BadArgument.Errorf("the content type and encoding must be printable ASCII")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.custom)) {
		m.Application = codec.Append(codec.AppendString(m.Application, name), d.custom[name])
	}
	m = m.Edited(edits)
	const framing = 64 // the sections' descriptors and sizes
	size := len(m.Header) + len(m.Annotations) + len(m.Properties) + len(m.Application) + bodySize + framing
	return message.BeginData(m.Append(make([]byte, 0, size)), bodySize), m.Check()
}

// edits sets the properties that are not plain fields.
func (d *draft) edits() (e message.Edits, err error) {
	if d.PartitionKey != nil {
		if d.SessionID != nil && *d.SessionID != *d.PartitionKey {
			return e, fault.BadArgument.Errorf("SessionId and PartitionKey must be the same if both are set")
		}
		e = e.SetAnnotation(message.AnnotationPartitionKey, *d.PartitionKey)
	}
	if d.ViaPartitionKey != nil {
		e = e.SetAnnotation(message.AnnotationViaPartitionKey, *d.ViaPartitionKey)
	}
	if text := d.ScheduledEnqueueTimeUtc; text != "" {
		at, err := http.ParseTime(text)
		if err != nil {
			if at, err = time.Parse(time.RFC3339, text); err != nil {
				return e, fault.BadArgument.Errorf(`ScheduledEnqueueTimeUtc is %.100q; write it as "Sun, 06 Nov 2044 08:49:37 GMT" or "2044-11-06T08:49:37Z"`, text)
			}
		}
		e = e.SetAnnotation(message.AnnotationScheduledAt, at)
	}
	if d.TimeToLive == nil {
		return e, nil
	}
	if *d.TimeToLive <= 0 {
		return e, fault.BadArgument.Errorf("TimeToLive is %v; it must be a positive number of seconds", *d.TimeToLive)
	}
	const forever = 1e15
	ms := int64(min(math.Round(*d.TimeToLive*1000), forever))
	if ms >= math.MaxUint32 { // the header stops at 49 days
		now := time.Now()
		e = e.SetField(message.CreationTime, now).SetField(message.ExpiryTime, time.UnixMilli(now.UnixMilli()+ms))
	}
	return e.SetTimeToLive(ms), nil
}
