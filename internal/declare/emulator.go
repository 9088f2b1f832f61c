package declare

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/config"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/filter"
)

// The shape of Config.json, the file of Microsoft's Service Bus emulator.
type (
	emulatorFile struct {
		UserConfig struct {
			Namespaces []emulatorNamespace `config:"required"`
			Logging    struct{ Type, Level string }
		} `config:"required"`
	}
	emulatorNamespace struct {
		Name   string
		Queues []struct {
			Name       string `config:"required"`
			Properties struct {
				commonProperties
				sendProperties
				receiveProperties
			}
		}
		Topics []struct {
			Name       string `config:"required"`
			Properties struct {
				commonProperties
				sendProperties
			}
			Subscriptions []emulatorSubscription
		}
	}
	emulatorSubscription struct {
		Name       string `config:"required"`
		Properties struct {
			commonProperties
			receiveProperties
			DeadLetterOnFilterError *bool `json:"DeadLetteringOnFilterEvaluationExceptions"`
		}
		Rules []struct {
			Name       string       `config:"required"`
			Properties emulatorRule `config:"required"`
		}
	}
	commonProperties struct {
		TimeToLive       *time.Duration `json:"DefaultMessageTimeToLive"`
		AutoDeleteOnIdle *time.Duration `json:"AutoDeleteOnIdle"`
	}
	sendProperties struct {
		DetectDuplicates *bool          `json:"RequiresDuplicateDetection"`
		DuplicateWindow  *time.Duration `json:"DuplicateDetectionHistoryTimeWindow"`
		MaxSizeMB        *int64         `json:"MaxSizeInMegabytes"`
		MaxMessageKB     *int64         `json:"MaxMessageSizeInKilobytes"`
		Partitioned      *bool          `json:"EnablePartitioning"`
	}
	receiveProperties struct {
		LockDuration         *time.Duration `json:"LockDuration"`
		MaxDeliveryCount     *int           `json:"MaxDeliveryCount"`
		RequiresSession      *bool          `json:"RequiresSession"`
		DeadLetterOnExpiry   *bool          `json:"DeadLetteringOnMessageExpiration"`
		ForwardTo            string         `json:"ForwardTo"`
		ForwardDeadLettersTo string         `json:"ForwardDeadLetteredMessagesTo"`
	}
	emulatorRule struct {
		FilterType        string
		CorrelationFilter *struct {
			CorrelationID, MessageID, To, ReplyTo, Label, Subject, SessionID, ReplyToSessionID, ContentType string

			Properties filter.Values
		}
		SQLFilter emulatorExpression `json:"SqlFilter"`
		Action    emulatorExpression
	}
	emulatorExpression struct {
		Expression string `json:"SqlExpression"`
		Parameters filter.Values
	}
)

// ReadEmulator reads the emulator's Config.json. The name of a namespace in it
// matters only if there are several.
func ReadEmulator(path, namespace string) (entities []Entity, warnings []error, err error) {
	var content emulatorFile
	file, err := config.ReadJSON(path, &content)
	if err != nil {
		return nil, nil, err
	}
	namespaces, chosen, root := content.UserConfig.Namespaces, 0, Source{file, "UserConfig"}
	if len(namespaces) != 1 {
		chosen = slices.IndexFunc(namespaces, func(n emulatorNamespace) bool { return strings.EqualFold(n.Name, namespace) })
	}
	if chosen < 0 {
		return nil, nil, root.In("Namespaces").Blame(fmt.Errorf("there are %d, and none is named %q like the broker's", len(namespaces), namespace))
	}
	entities, err = namespaces[chosen].entities(root.Item("Namespaces", chosen))
	return entities, file.Warnings, err
}

func (n emulatorNamespace) entities(at Source) (entities []Entity, err error) {
	add := func(at Source, kind entity.Kind, path string, properties any, rules []Rule) {
		settings := SettingsOf(properties, "json", at.In("Properties"))
		entities = append(entities, Entity{Source: at, Kind: kind, Path: path, Settings: settings, Rules: rules})
	}
	for i, q := range n.Queues {
		add(at.Item("Queues", i), entity.Queue, q.Name, q.Properties, nil)
	}
	for i, t := range n.Topics {
		at := at.Item("Topics", i)
		add(at, entity.Topic, t.Name, t.Properties, nil)
		for j, s := range t.Subscriptions {
			at := at.Item("Subscriptions", j)
			rules := make([]Rule, len(s.Rules))
			for k, r := range s.Rules {
				rules[k].Source = at.Item("Rules", k)
				if rules[k].Rule, err = r.Properties.rule(r.Name); err != nil {
					return nil, rules[k].In("Properties").Blame(err)
				}
			}
			add(at, entity.Subscription, entity.SubscriptionPath(t.Name, s.Name), s.Properties, rules)
		}
	}
	return entities, nil
}

func (r emulatorRule) rule(name string) (filter.Rule, error) {
	rule := filter.Rule{Name: name}
	if r.Action.Expression != "" {
		rule.Action = &filter.Action{Expression: r.Action.Expression, Parameters: r.Action.Parameters}
	}
	kind, c, hasSQL := strings.ToLower(r.FilterType), r.CorrelationFilter, r.SQLFilter.Expression != ""
	switch {
	case hasSQL && (kind == "sql" || kind == "" && c == nil):
		rule.Filter = filter.Filter{Kind: filter.SQL, Expression: r.SQLFilter.Expression, Parameters: r.SQLFilter.Parameters}
	case c != nil && (kind == "correlation" || kind == "" && !hasSQL):
		rule.Filter = filter.Filter{
			Kind: filter.Correlation, CorrelationID: c.CorrelationID, MessageID: c.MessageID, To: c.To, ReplyTo: c.ReplyTo,
			Label: cmp.Or(c.Label, c.Subject), SessionID: c.SessionID, ReplyToSessionID: c.ReplyToSessionID,
			ContentType: c.ContentType, Properties: c.Properties,
		}
	default:
		return rule, config.At("FilterType", errors.New("a rule needs the type Sql with a SqlFilter, or Correlation with a CorrelationFilter"))
	}
	return rule, nil
}
