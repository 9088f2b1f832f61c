package rest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	batchType = "application/vnd.microsoft.servicebus.json"
	// batchSlack is what JSON's names and escapes may add to a batch's size.
	batchSlack = 2 << 20
)

// Send is encoded AMQP messages, to be enqueued all together or not at all.
type Send [][]byte

// Transfer gives the send as an AMQP sender would put it on a link.
func (s Send) Transfer() (format uint32, payload []byte) {
	if len(s) == 1 {
		return 0, s[0]
	}
	for _, encoded := range s {
		payload = message.AppendData(payload, encoded)
	}
	return message.BatchFormat, payload
}

// BodyLimit is the most that [ReadSend] will read of a request.
func BodyLimit(r *http.Request, maxSend int64) int64 {
	if isBatch(r) {
		maxSend += batchSlack
	}
	if r.ContentLength >= 0 {
		return min(r.ContentLength, maxSend)
	}
	return maxSend
}

func isBatch(r *http.Request) bool {
	mediaType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	return strings.EqualFold(strings.TrimSpace(mediaType), batchType)
}

// ReadSend reads an [OpSend] request, for a destination that takes sends of up
// to maxSend bytes. Check the caller's right first, or strangers can fill memory.
func ReadSend(r *http.Request, maxSend int64) (Send, error) {
	if isBatch(r) {
		body, err := readBody(r, maxSend, func(size int) ([]byte, error) { return make([]byte, 0, size), nil })
		if err != nil {
			return nil, err
		}
		return parseBatch(body)
	}
	d, err := draftFromHeaders(r)
	if err != nil {
		return nil, err
	}
	encoded, err := readBody(r, maxSend, d.encode)
	return Send{encoded}, err
}

// readBody appends the body to what begin returns, which has the capacity for it.
func readBody(r *http.Request, maxSend int64, begin func(size int) ([]byte, error)) ([]byte, error) {
	limit, size, body := BodyLimit(r, maxSend), r.ContentLength, io.Reader(r.Body)
	if size < 0 {
		whole, err := io.ReadAll(io.LimitReader(body, limit+1))
		if err != nil {
			return nil, cutShort(err)
		}
		size, body = int64(len(whole)), bytes.NewReader(whole)
	}
	if size > limit {
		return nil, fault.TooLarge.Errorf("the request's body is longer than the entity's limit of %d bytes; split it or raise MaxMessageSizeInKilobytes", maxSend)
	}
	head, err := begin(int(size))
	if err != nil {
		return nil, err
	}
	whole := head[:len(head)+int(size)]
	_, err = io.ReadFull(body, whole[len(head):])
	return whole, cutShort(err)
}

func cutShort(err error) error {
	if err == nil || errors.Is(err, fault.Timeout) {
		return err
	}
	return fault.BadArgument.Errorf("the request's body was cut short, and nothing was sent: %v", err)
}

// parseBatch decodes one item at a time, so as to stop at the limit on their number.
func parseBatch(body []byte) (send Send, err error) {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
	decoder.DisallowUnknownFields() // a misspelt Body must not become an empty message
	malformed := fault.BadArgument.Errorf(`a batch must be one JSON array, in UTF-8, of at least one message: [{"Body": "text"}]`)
	if opening, _ := decoder.Token(); opening != json.Delim('[') || !utf8.Valid(body) {
		return nil, malformed
	}
	for decoder.More() {
		if len(send) == stream.MaxMessages {
			return nil, fault.TooLarge.Errorf("the batch holds more than %d messages; split it", stream.MaxMessages)
		}
		encoded, err := parseItem(decoder)
		if err != nil {
			return nil, fmt.Errorf("message %d of the batch: %w", len(send)+1, err)
		}
		send = append(send, encoded)
	}
	closing, _ := decoder.Token()
	if _, end := decoder.Token(); closing != json.Delim(']') || !errors.Is(end, io.EOF) || len(send) == 0 {
		return nil, malformed
	}
	return send, nil
}

func parseItem(decoder *json.Decoder) ([]byte, error) {
	var item *struct {
		Body                             string
		BrokerProperties, UserProperties json.RawMessage
	}
	if err := decoder.Decode(&item); err != nil {
		return nil, explainJSON("the message", err)
	} else if item == nil {
		return nil, fault.BadArgument.Errorf("the message must be a JSON object")
	}
	d := draft{custom: map[string]any{}}
	if err := d.read(item.BrokerProperties, item.UserProperties); err != nil {
		return nil, err
	}
	head, err := d.encode(len(item.Body))
	return append(head, item.Body...), err
}
