package entity

import (
	"time"

	"github.com/twinbus/twinbus/internal/sas"
)

// Kind is the sort of entity.
type Kind string

// The kinds.
const (
	Queue        Kind = "queue"
	Topic        Kind = "topic"
	Subscription Kind = "subscription"
)

// Title is the kind's name as the admin API spells it.
func (k Kind) Title() string {
	return map[Kind]string{Queue: "Queue", Topic: "Topic", Subscription: "Subscription"}[k]
}

// Status says which operations an entity allows. It keeps its messages in all.
type Status string

// The statuses, as Service Bus spells them.
const (
	Active          Status = "Active"
	Disabled        Status = "Disabled"
	SendDisabled    Status = "SendDisabled"
	ReceiveDisabled Status = "ReceiveDisabled"
)

// CanSend reports whether the entity takes messages.
func (s Status) CanSend() bool { return s == Active || s == ReceiveDisabled }

// CanReceive reports whether the entity gives out messages.
func (s Status) CanReceive() bool { return s == Active || s == SendDisabled }

// Description is an entity's settings. Start from [New], which fills in the
// defaults. Its JSON form is stored in the log, so the names are fixed.
type Description struct {
	Kind Kind `json:"kind"`
	// Path is the name as it was first spelled; see [SubscriptionPath].
	Path   string `json:"path"`
	Status Status `json:"status"`

	LockDuration     Duration `json:"lockDuration"`
	TimeToLive       Duration `json:"timeToLive"`
	DuplicateWindow  Duration `json:"duplicateWindow"`
	AutoDeleteOnIdle Duration `json:"autoDeleteOnIdle"`

	MaxDeliveryCount int   `json:"maxDeliveryCount"`
	MaxSizeMB        int64 `json:"maxSizeMB"`
	MaxMessageKB     int64 `json:"maxMessageKB"`

	// These three are fixed at creation.
	RequiresSession  bool `json:"requiresSession,omitempty"`
	DetectDuplicates bool `json:"detectDuplicates,omitempty"`
	Partitioned      bool `json:"partitioned,omitempty"`

	DeadLetterOnExpiry      bool `json:"deadLetterOnExpiry,omitempty"`
	DeadLetterOnFilterError bool `json:"deadLetterOnFilterError,omitempty"`

	// Each of these is a path or a URI, kept as it was given; see [PathOf].
	ForwardTo            string `json:"forwardTo,omitempty"`
	ForwardDeadLettersTo string `json:"forwardDeadLettersTo,omitempty"`

	// These are kept for the admin API and change nothing: every write is
	// batched, durable and ordered.
	BatchedOperations bool   `json:"batchedOperations,omitempty"`
	Express           bool   `json:"express,omitempty"`
	SupportOrdering   bool   `json:"supportOrdering,omitempty"`
	UserMetadata      string `json:"userMetadata,omitempty"`

	Keys []sas.Key `json:"keys,omitempty"`
}

// Partitions is the factor by which partitioning multiplies an entity's size.
const Partitions = 16

// New describes an entity with Service Bus's defaults.
func New(kind Kind, path string) Description {
	return Description{
		Kind:                    kind,
		Path:                    path,
		Status:                  Active,
		LockDuration:            Minute,
		TimeToLive:              Never,
		DuplicateWindow:         10 * Minute,
		AutoDeleteOnIdle:        Never,
		MaxDeliveryCount:        10,
		MaxSizeMB:               1024,
		MaxMessageKB:            256,
		DeadLetterOnFilterError: kind == Subscription,
		BatchedOperations:       true,
		SupportOrdering:         true,
	}
}

// MaxMessageBytes is the limit on one message, and on one batch.
func (d *Description) MaxMessageBytes() int64 { return d.MaxMessageKB << 10 }

// CapacityMB is how much the entity holds before it refuses sends.
func (d *Description) CapacityMB() int64 {
	if d.Partitioned {
		return d.MaxSizeMB * Partitions
	}
	return d.MaxSizeMB
}

// Info is an entity's settings and its state at one moment.
type Info struct {
	Description
	Counts
	CreatedAt, UpdatedAt time.Time
	// AccessedAt is zero for an entity that has never been used.
	AccessedAt time.Time
}

// Counts say what an entity holds. A topic's Bytes include its subscriptions'.
type Counts struct {
	Bytes int64
	// Active includes locked and deferred messages.
	Active, Scheduled, DeadLettered, TransferDeadLettered int64

	Subscriptions, SQLFilters, CorrelationFilters int
}

// Messages is the sum of the message counts.
func (c Counts) Messages() int64 {
	return c.Active + c.Scheduled + c.DeadLettered + c.TransferDeadLettered
}
