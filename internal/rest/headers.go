package rest

import (
	"regexp"
	"slices"
	"strings"
)

const (
	brokerHeader = "BrokerProperties"
	// userHeader is a JSON object of the custom properties that cannot be headers of their own.
	userHeader = "UserProperties"
)

// These headers mean something to a client, a server or a proxy. Taken for
// properties, they would hand a sender's credentials to every receiver; written
// from properties, they would let a sender steer the receiver's HTTP client.
var (
	reservedNames = wordSet(`
		accept age allow alt-svc alt-used authentication-info authorization baggage brokerproperties cache-control
		cdn-loop clear-site-data connection cookie date dnt early-data etag expect expect-ct expires forwarded from host
		http2-settings keep-alive last-modified link location max-forwards nel origin permissions-policy pragma
		range referer referrer-policy refresh report-to reporting-endpoints retry-after save-data server server-timing
		servicebusauthorization servicebusdlqsupplementaryauthorization servicebussupplementaryauthorization
		set-cookie strict-transport-security te timing-allow-origin trailer transfer-encoding
		true-client-ip upgrade upgrade-insecure-requests user-agent userproperties vary via www-authenticate
		x-access-token x-api-key x-content-type-options x-csrf-token x-frame-options x-functions-key x-real-ip
		x-authorization x-requested-with x-sendfile x-xsrf-token`)
	reservedPrefixes = strings.Fields(`
		accept- access-control- cf- content- cross-origin- if- ocp-apim- proxy- sec- x-accel- x-amz- x-amzn- x-arr- x-auth- x-azure-
		x-client-cert x-envoy- x-forwarded- x-goog- x-ms-client-principal x-ms-token- x-original-`)

	// browserPriority is what browsers put in Priority, which is also a popular name for a property.
	browserPriority = regexp.MustCompile(`^(u=\d(, ?i)?|i)$`)
	headerName      = regexp.MustCompile("^[0-9A-Za-z!#$%&'*+.^_`|~-]{1,256}$")
)

func wordSet(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

func reserved(name string) bool {
	name = strings.ToLower(name)
	return reservedNames[name] || slices.ContainsFunc(reservedPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func printable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}
