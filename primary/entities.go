package primary

import "time"

// Entities declares queues and topics.
//
// At each start, the broker creates what is missing and sets what is named
// here. What was named at the last start and no longer is returns to its
// default; what was never named is left to the admin API. No entity or message
// is ever deleted. Zero names nothing, and the defaults are Service Bus's.
type Entities struct {
	// File holds more entities: the Config.json of Microsoft's emulator if its
	// name ends in .json or .jsonc, and otherwise YAML with queues and topics.
	File   string  `yaml:"file" config:"path,shorthand"`
	Queues []Queue `yaml:"queues"`
	Topics []Topic `yaml:"topics"`
	// EnsureQueues names queues to create if they are missing. Unlike a
	// declaration, it never changes one that exists.
	EnsureQueues []string `yaml:"-"`
}

// Queue declares a queue. RequiresSession, DetectDuplicates and Partitioned are
// fixed once it exists.
type Queue struct {
	Name string `yaml:"name" config:"required,shorthand"`

	LockDuration       time.Duration `yaml:"lock-duration" config:"nonzero"`
	MaxDeliveryCount   int           `yaml:"max-delivery-count" config:"nonzero"`
	RequiresSession    bool          `yaml:"requires-session"`
	TimeToLive         time.Duration `yaml:"time-to-live" config:"nonzero"`
	DeadLetterOnExpiry bool          `yaml:"dead-letter-on-expiry"`
	AutoDeleteOnIdle   time.Duration `yaml:"auto-delete-on-idle" config:"nonzero"`

	ForwardTo            string `yaml:"forward-to"`
	ForwardDeadLettersTo string `yaml:"forward-dead-letters-to"`

	DetectDuplicates bool          `yaml:"detect-duplicates"`
	DuplicateWindow  time.Duration `yaml:"duplicate-window" config:"nonzero"`
	MaxSizeMB        int64         `yaml:"max-size-mb" config:"nonzero"`
	MaxMessageKB     int64         `yaml:"max-message-kb" config:"nonzero"`
	Partitioned      bool          `yaml:"partitioned"`

	// Status is "Active", "Disabled", "SendDisabled" or "ReceiveDisabled".
	Status string `yaml:"status"`
	// Keys grant rights on this queue alone.
	Keys []Key `yaml:"keys"`
}

// Topic declares a topic. Its settings mean what a [Queue]'s do.
type Topic struct {
	Name string `yaml:"name" config:"required,shorthand"`

	TimeToLive       time.Duration `yaml:"time-to-live" config:"nonzero"`
	AutoDeleteOnIdle time.Duration `yaml:"auto-delete-on-idle" config:"nonzero"`
	DetectDuplicates bool          `yaml:"detect-duplicates"`
	DuplicateWindow  time.Duration `yaml:"duplicate-window" config:"nonzero"`
	MaxSizeMB        int64         `yaml:"max-size-mb" config:"nonzero"`
	MaxMessageKB     int64         `yaml:"max-message-kb" config:"nonzero"`
	Partitioned      bool          `yaml:"partitioned"`
	Status           string        `yaml:"status"`
	Keys             []Key         `yaml:"keys"`

	Subscriptions []Subscription `yaml:"subscriptions"`
}

// Subscription declares a topic's subscription. Its settings mean what a [Queue]'s do.
type Subscription struct {
	Name string `yaml:"name" config:"required,shorthand"`

	LockDuration       time.Duration `yaml:"lock-duration" config:"nonzero"`
	MaxDeliveryCount   int           `yaml:"max-delivery-count" config:"nonzero"`
	RequiresSession    bool          `yaml:"requires-session"`
	TimeToLive         time.Duration `yaml:"time-to-live" config:"nonzero"`
	DeadLetterOnExpiry bool          `yaml:"dead-letter-on-expiry"`
	// DeadLetterOnFilterError is true unless it is set.
	DeadLetterOnFilterError *bool         `yaml:"dead-letter-on-filter-error"`
	AutoDeleteOnIdle        time.Duration `yaml:"auto-delete-on-idle" config:"nonzero"`

	ForwardTo            string `yaml:"forward-to"`
	ForwardDeadLettersTo string `yaml:"forward-dead-letters-to"`
	Status               string `yaml:"status"`

	// Rules pick the messages that it gets. With none, it gets them all.
	Rules []Rule `yaml:"rules"`
}

// Rule declares a subscription's rule, with either SQL or Correlation.
type Rule struct {
	Name string `yaml:"name" config:"required"`
	// SQL is a condition such as "total > 100 AND sys.Label = 'paid'".
	SQL         string       `yaml:"sql"`
	Correlation *Correlation `yaml:"correlation"`
	// Action changes the subscription's copy, as in "SET large = TRUE".
	Action string `yaml:"action"`
}

// Correlation matches a message that has every value which is set here.
type Correlation struct {
	CorrelationID    string         `yaml:"correlation-id"`
	MessageID        string         `yaml:"message-id"`
	To               string         `yaml:"to"`
	ReplyTo          string         `yaml:"reply-to"`
	Subject          string         `yaml:"subject"`
	SessionID        string         `yaml:"session-id"`
	ReplyToSessionID string         `yaml:"reply-to-session-id"`
	ContentType      string         `yaml:"content-type"`
	Properties       map[string]any `yaml:"properties"`
}
