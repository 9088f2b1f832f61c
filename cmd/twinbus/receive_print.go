package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/Azure/go-amqp"
	"golang.org/x/term"
)

// printed is the form of a message under --json.
type printed struct {
	Sequence      any            `json:"sequence_number,omitempty"`
	EnqueuedAt    any            `json:"enqueued_at,omitempty"`
	DeliveryCount uint32         `json:"delivery_count"`
	MessageID     any            `json:"message_id,omitempty"`
	CorrelationID any            `json:"correlation_id,omitempty"`
	SessionID     *string        `json:"session_id,omitempty"`
	PartitionKey  any            `json:"partition_key,omitempty"`
	Subject       *string        `json:"subject,omitempty"`
	ContentType   *string        `json:"content_type,omitempty"`
	To            *string        `json:"to,omitempty"`
	ReplyTo       *string        `json:"reply_to,omitempty"`
	ReplySession  *string        `json:"reply_to_session_id,omitempty"`
	Properties    map[string]any `json:"properties,omitempty"`
	// A body that is not UTF-8 goes in the second.
	Body       *string `json:"body,omitempty"`
	BodyBase64 []byte  `json:"body_base64,omitempty"`
}

// printMessages returns once the messages are written and, in a file, synced.
// The size is that of their bodies.
func printMessages(out io.Writer, messages []*amqp.Message, asJSON bool) (size int, err error) {
	file, isFile := out.(*os.File)
	onTerminal := isFile && term.IsTerminal(int(file.Fd()))
	buffer := bufio.NewWriterSize(out, 64<<10)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	for _, m := range messages {
		body := bodyOf(m)
		size += len(body)
		switch {
		case asJSON:
			err = encoder.Encode(describe(m, body))
		case onTerminal:
			_, err = fmt.Fprintln(buffer, harmless(string(body)))
		default:
			_, err = fmt.Fprintf(buffer, "%s\n", body)
		}
		if err != nil {
			return size, err
		}
	}
	if err := buffer.Flush(); err != nil || !isFile {
		return size, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return size, err
	}
	return size, file.Sync()
}

// harmless keeps a sender from giving commands to the reader's terminal.
func harmless(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return utf8.RuneError
		}
		return r
	}, strings.ReplaceAll(text, "\r\n", "\n"))
}

// bodyOf gives data and text as they are, and AMQP's other bodies as JSON.
func bodyOf(m *amqp.Message) []byte {
	value := m.Value
	if m.Sequence != nil {
		value = m.Sequence
	}
	switch v := value.(type) {
	case nil:
		return bytes.Join(m.Data, nil)
	case []byte:
		return v
	case string:
		return []byte(v)
	}
	text, _ := json.Marshal(jsonable(value))
	return text
}

func describe(m *amqp.Message, body []byte) printed {
	p := printed{
		Sequence: m.Annotations["x-opt-sequence-number"], EnqueuedAt: jsonable(m.Annotations["x-opt-enqueued-time"]),
		PartitionKey: jsonable(m.Annotations["x-opt-partition-key"]), DeliveryCount: 1, Properties: map[string]any{},
	}
	if m.Header != nil {
		p.DeliveryCount += m.Header.DeliveryCount
	}
	if f := m.Properties; f != nil {
		p.MessageID, p.CorrelationID, p.SessionID = jsonable(f.MessageID), jsonable(f.CorrelationID), f.GroupID
		p.Subject, p.ContentType, p.To, p.ReplyTo, p.ReplySession = f.Subject, f.ContentType, f.To, f.ReplyTo, f.ReplyToGroupID
	}
	for name, value := range m.ApplicationProperties {
		p.Properties[name] = jsonable(value)
	}
	if utf8.Valid(body) {
		p.Body = new(string(body))
	} else {
		p.BodyBase64 = body
	}
	return p
}

// jsonable puts into words what JSON has no form for, such as a UUID or a NaN.
func jsonable(value any) any {
	if id, ok := value.(amqp.UUID); ok {
		return id.String()
	}
	if moment, ok := value.(time.Time); ok {
		value = moment.UTC()
	}
	if _, err := json.Marshal(value); err != nil {
		return fmt.Sprint(value)
	}
	return value
}
