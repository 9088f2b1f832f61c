package adminfront

import (
	"net/http"
	"slices"
	"strings"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
)

type resourceKind uint8

const (
	namespaceInfo resourceKind = iota
	queueList
	topicList
	queueOrTopic
	subscriptionList
	oneSubscription
	ruleList
	oneRule
	keyList
	oneKey
)

type operation struct {
	run func(*call) error
	// refusal is how Service Bus begins to say that the caller lacks the right.
	refusal string
}

const (
	mayNotRead   = "Manage,EntityRead claims required for this operation. SubCode=40100."
	mayNotWrite  = "Authorization failed for specified action: Manage,EntityWrite. SubCode=40100."
	mayNotDelete = "Authorization failed for specified action: Manage,EntityDelete. SubCode=40100."
)

func mayNot(action string) string {
	return "401 SubCode=40100: Unauthorized : Unauthorized access for '" + action + "' operation."
}

var routes = map[resourceKind]map[string]operation{
	namespaceInfo: {http.MethodGet: {(*call).getNamespace, mayNotRead}},
	queueList:     {http.MethodGet: {listEntities(entity.Queue), mayNotRead}},
	topicList:     {http.MethodGet: {listEntities(entity.Topic), mayNotRead}},
	queueOrTopic: {
		http.MethodGet:    {(*call).getEntity, mayNotRead},
		http.MethodPut:    {(*call).putEntity, mayNotWrite},
		http.MethodDelete: {(*call).deleteEntity, mayNotDelete},
	},
	subscriptionList: {http.MethodGet: {listEntities(entity.Subscription), mayNot("EnumerateSubscriptions")}},
	oneSubscription: {
		http.MethodGet:    {(*call).getEntity, mayNot("GetSubscription")},
		http.MethodPut:    {(*call).putEntity, mayNot("CreateOrUpdateSubscription")},
		http.MethodDelete: {(*call).deleteEntity, mayNot("DeleteSubscription")},
	},
	ruleList: {
		http.MethodGet: {(*call).listRules, mayNot("EnumerateRules")},
		http.MethodPut: {(*call).putRule, mayNot("CreateOrUpdateRule")}, // the Go SDK's, for a rule with no name
	},
	oneRule: {
		http.MethodGet:    {(*call).getRule, mayNot("GetRule")},
		http.MethodPut:    {(*call).putRule, mayNot("CreateOrUpdateRule")},
		http.MethodDelete: {(*call).deleteRule, mayNot("DeleteRule")},
	},
	keyList: {http.MethodGet: {(*call).listKeys, mayNotRead}},
	oneKey: {
		http.MethodGet:    {(*call).getKey, mayNotRead},
		http.MethodPut:    {(*call).putKey, mayNotWrite},
		http.MethodDelete: {(*call).deleteKey, mayNotDelete},
	},
}

const keysPath = "$Resources/AuthorizationRules"

var fixedPaths = map[string]resourceKind{
	"$namespaceinfo": namespaceInfo, "$resources/queues": queueList, "$resources/topics": topicList, entity.Fold(keysPath): keyList,
}

// resource is what a URL's path names.
type resource struct {
	kind resourceKind
	// path is the whole path, without outer slashes.
	path string
	// entity is the queue, topic or subscription that it is or belongs to.
	entity string
	// name is a rule's or a key's.
	name string
}

func parseResource(urlPath string) (resource, error) {
	path := strings.TrimSuffix(strings.TrimPrefix(urlPath, "/"), "/")
	segments := strings.Split(path, "/")
	// A path that reads differently as an address would be authorized as one thing and used as another.
	if slices.Contains(segments, "") || entity.PathOf(path) != path {
		return resource{}, noSuchPath(urlPath)
	}
	if strings.HasSuffix(entity.Fold(path), "/messages/head") { // or a GET would answer 200, and pass for a message
		return resource{}, fault.BadArgument.Errorf("to receive, POST here (which locks a message) or DELETE (which removes it)")
	}
	if kind, fixed := fixedPaths[entity.Fold(path)]; fixed {
		return resource{kind: kind, path: path}, nil
	}
	if n := len(keysPath) + 1; len(path) > n && strings.EqualFold(path[:n], keysPath+"/") {
		return resource{kind: oneKey, path: path, name: path[n:]}, nil
	}
	at := 1 + slices.IndexFunc(segments[1:], func(s string) bool { return strings.EqualFold(s, "Subscriptions") })
	if at == 0 {
		return resource{kind: queueOrTopic, path: path, entity: path}, nil
	}
	topic, below := strings.Join(segments[:at], "/"), segments[at+1:]
	if len(below) == 0 {
		return resource{kind: subscriptionList, path: path, entity: topic}, nil
	}
	r := resource{path: path, entity: entity.SubscriptionPath(topic, below[0])}
	switch {
	case len(below) == 1:
		r.kind = oneSubscription
	case len(below) > 3 || !strings.EqualFold(below[1], "Rules"):
		return resource{}, noSuchPath(urlPath)
	case len(below) == 2:
		r.kind = ruleList
	default:
		r.kind, r.name = oneRule, below[2]
	}
	return r, nil
}

func noSuchPath(path string) error {
	return fault.BadArgument.Errorf("%.300q is not the path of a queue, topic, subscription or rule; /$Resources/Queues lists the queues", path)
}
