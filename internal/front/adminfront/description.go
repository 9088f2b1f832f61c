package adminfront

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
)

const countsNamespace = "http://schemas.microsoft.com/netservices/2011/06/servicebus"

// layouts has each kind's elements, in the order that Service Bus writes them.
var layouts = map[entity.Kind][]string{
	entity.Queue: {
		"LockDuration", "MaxSizeInMegabytes", "RequiresDuplicateDetection", "RequiresSession", "DefaultMessageTimeToLive",
		"DeadLetteringOnMessageExpiration", "DuplicateDetectionHistoryTimeWindow", "MaxDeliveryCount", "EnableBatchedOperations",
		"SizeInBytes", "MessageCount", "IsAnonymousAccessible", "AuthorizationRules", "Status", "ForwardTo", "UserMetadata",
		"CreatedAt", "UpdatedAt", "AccessedAt", "SupportOrdering", "CountDetails", "AutoDeleteOnIdle", "EnablePartitioning",
		"EntityAvailabilityStatus", "EnableExpress", "ForwardDeadLetteredMessagesTo", "MaxMessageSizeInKilobytes",
	},
	entity.Topic: {
		"DefaultMessageTimeToLive", "MaxSizeInMegabytes", "RequiresDuplicateDetection", "DuplicateDetectionHistoryTimeWindow",
		"EnableBatchedOperations", "SizeInBytes", "FilteringMessagesBeforePublishing", "IsAnonymousAccessible",
		"AuthorizationRules", "Status", "CreatedAt", "UpdatedAt", "AccessedAt", "SupportOrdering", "CountDetails",
		"SubscriptionCount", "AutoDeleteOnIdle", "EnablePartitioning", "EntityAvailabilityStatus", "EnableSubscriptionPartitioning",
		"EnableExpress", "UserMetadata", "MaxMessageSizeInKilobytes", "SqlFilterCount", "CorrelationFilterCount",
	},
	entity.Subscription: {
		"LockDuration", "RequiresSession", "DefaultMessageTimeToLive", "DeadLetteringOnMessageExpiration",
		"DeadLetteringOnFilterEvaluationExceptions", "MessageCount", "MaxDeliveryCount", "EnableBatchedOperations", "Status",
		"ForwardTo", "CreatedAt", "UpdatedAt", "AccessedAt", "CountDetails", "UserMetadata", "ForwardDeadLetteredMessagesTo",
		"AutoDeleteOnIdle", "EntityAvailabilityStatus",
	},
}

// setting points to the field behind an element that a request may set, or is nil.
func setting(d *entity.Description, name string) any {
	switch name {
	case "AutoDeleteOnIdle":
		return &d.AutoDeleteOnIdle
	case "DeadLetteringOnFilterEvaluationExceptions":
		return &d.DeadLetterOnFilterError
	case "DeadLetteringOnMessageExpiration":
		return &d.DeadLetterOnExpiry
	case "DefaultMessageTimeToLive":
		return &d.TimeToLive
	case "DuplicateDetectionHistoryTimeWindow":
		return &d.DuplicateWindow
	case "EnableBatchedOperations":
		return &d.BatchedOperations
	case "EnableExpress":
		return &d.Express
	case "EnablePartitioning":
		return &d.Partitioned
	case "ForwardDeadLetteredMessagesTo":
		return &d.ForwardDeadLettersTo
	case "ForwardTo":
		return &d.ForwardTo
	case "LockDuration":
		return &d.LockDuration
	case "MaxDeliveryCount":
		return &d.MaxDeliveryCount
	case "MaxMessageSizeInKilobytes":
		return &d.MaxMessageKB
	case "MaxSizeInMegabytes":
		return &d.MaxSizeMB
	case "RequiresDuplicateDetection":
		return &d.DetectDuplicates
	case "RequiresSession":
		return &d.RequiresSession
	case "Status":
		return &d.Status
	case "SupportOrdering":
		return &d.SupportOrdering
	case "UserMetadata":
		return &d.UserMetadata
	}
	return nil
}

// readSettings fills in d. For an update, current is what d will replace. Unknown
// and read-only elements are ignored, since clients send back what they read.
func readSettings(description *element, d, current *entity.Description) (err error) {
	for _, name := range layouts[d.Kind] {
		if description.word(name) == "" {
			continue
		}
		if err := parseSetting(setting(d, name), description.text(name)); err != nil {
			return fault.BadArgument.Errorf("%s: %.300v", name, err)
		}
	}
	if current.Partitioned && d.MaxSizeMB == current.CapacityMB() && description.word("MaxSizeInMegabytes") != "" {
		d.MaxSizeMB = current.MaxSizeMB // the client sent back the total that it read
	}
	d.Keys, err = readKeys(description.child("AuthorizationRules"), current.Keys)
	return err
}

func parseSetting(field any, text string) (err error) {
	word, wanted := strings.TrimSpace(text), "a whole number"
	switch field := field.(type) {
	case *string:
		*field = text
	case *entity.Status:
		*field = entity.Status(word)
	case *entity.Duration:
		*field, err = entity.ParseDuration(word)
		return err
	case *bool:
		*field, err = strconv.ParseBool(word)
		wanted = "true or false"
	case *int:
		*field, err = strconv.Atoi(word)
	case *int64:
		*field, err = strconv.ParseInt(word, 10, 64)
	}
	if err != nil {
		return fmt.Errorf("%.40q is not %s", word, wanted)
	}
	return nil
}

func writeDescription(x *writer, info *entity.Info) {
	for _, name := range layouts[info.Kind] {
		switch name {
		case "AuthorizationRules":
			x.element(name, func() { writeKeys(x, info.Keys) })
		case "CountDetails":
			x.element(name, func() { writeCounts(x, info.Counts) }, "xmlns:d2p1", countsNamespace)
		default:
			x.optional(name, fmt.Sprint(reported(info, name)))
		}
	}
}

// reported is the value of an element that holds only text.
func reported(info *entity.Info, name string) any {
	switch name {
	case "MaxSizeInMegabytes":
		return info.CapacityMB()
	case "SizeInBytes":
		return info.Bytes
	case "MessageCount":
		return info.Messages()
	case "SubscriptionCount":
		return info.Subscriptions
	case "SqlFilterCount":
		return info.SQLFilters
	case "CorrelationFilterCount":
		return info.CorrelationFilters
	case "CreatedAt":
		return formatTime(info.CreatedAt)
	case "UpdatedAt":
		return formatTime(info.UpdatedAt)
	case "AccessedAt":
		return formatTime(info.AccessedAt)
	case "EntityAvailabilityStatus":
		return "Available"
	case "IsAnonymousAccessible", "FilteringMessagesBeforePublishing", "EnableSubscriptionPartitioning":
		return false
	}
	return reflect.ValueOf(setting(&info.Description, name)).Elem()
}

func writeCounts(x *writer, counts entity.Counts) {
	count := func(name string, n int64) {
		x.leaf("d2p1:"+name, strconv.FormatInt(min(n, math.MaxInt32), 10)) // the most that the Go SDK reads
	}
	count("ActiveMessageCount", counts.Active)
	count("DeadLetterMessageCount", counts.DeadLettered)
	count("ScheduledMessageCount", counts.Scheduled)
	count("TransferMessageCount", 0) // forwarding is atomic, so nothing is ever on its way
	count("TransferDeadLetterMessageCount", counts.TransferDeadLettered)
}
