// Package filter decides which of a topic's subscriptions get a message, and
// what their rules' actions change in it.
//
// A [Rule] is the form that users write and the log stores. [Compile] checks it,
// and a [Table] holds all of one topic's compiled rules. Routing reads no clock,
// randomness or map order, so every replica reaches the same result.
package filter

import (
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/message"
)

// Rule selects messages for a subscription. Its JSON form is stored in the
// log, so the names are fixed.
type Rule struct {
	Name   string `json:"name"`
	Filter Filter `json:"filter"`
	// Action is nil for a rule that changes nothing.
	Action    *Action   `json:"action,omitempty"`
	CreatedAt time.Time `json:"createdAt,omitzero"`
}

// Default is the rule that a new subscription starts with.
func Default() Rule { return Rule{Name: entity.DefaultRule, Filter: Filter{Kind: True}} }

// Kind is the sort of filter.
type Kind string

// The kinds.
const (
	True        Kind = "true"
	False       Kind = "false"
	SQL         Kind = "sql"
	Correlation Kind = "correlation"
)

// Filter is the condition of a rule. Only the fields of its kind count.
type Filter struct {
	Kind Kind `json:"kind"`

	// An SQL filter's text, and the values of its @parameters.
	Expression string `json:"expression,omitempty"`
	Parameters Values `json:"parameters,omitempty"`

	// A correlation filter requires each of these that is not empty.
	CorrelationID    string `json:"correlationId,omitempty"`
	MessageID        string `json:"messageId,omitempty"`
	To               string `json:"to,omitempty"`
	ReplyTo          string `json:"replyTo,omitempty"`
	Label            string `json:"label,omitempty"`
	SessionID        string `json:"sessionId,omitempty"`
	ReplyToSessionID string `json:"replyToSessionId,omitempty"`
	ContentType      string `json:"contentType,omitempty"`
	Properties       Values `json:"properties,omitempty"`
}

// CorrelationField is one of the system properties in a correlation filter.
type CorrelationField struct {
	// Name is the admin API's name for it, and Key is AMQP's.
	Name, Key string
	Value     *string

	field message.Field
}

// CorrelationFields lists the filter's system properties, set or not, in the
// order in which both protocols carry them.
func (f *Filter) CorrelationFields() []CorrelationField {
	return []CorrelationField{
		{"CorrelationId", "correlation-id", &f.CorrelationID, message.CorrelationID},
		{"MessageId", "message-id", &f.MessageID, message.ID},
		{"To", "to", &f.To, message.To},
		{"ReplyTo", "reply-to", &f.ReplyTo, message.ReplyTo},
		{"Label", "label", &f.Label, message.Subject},
		{"SessionId", "session-id", &f.SessionID, message.SessionID},
		{"ReplyToSessionId", "reply-to-session-id", &f.ReplyToSessionID, message.ReplyToSessionID},
		{"ContentType", "content-type", &f.ContentType, message.ContentType},
	}
}

// Action is a list of SET and REMOVE statements, run on a subscription's copy
// of each message that the rule selects.
type Action struct {
	Expression string `json:"expression"`
	Parameters Values `json:"parameters,omitempty"`
}
