package sas

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Connection is a parsed connection string.
type Connection struct {
	// Host is the endpoint's host, with its port if it names one.
	Host    string
	KeyName string
	Key     Secret
	// Signature is a ready-made token, which stands in for KeyName and Key.
	Signature  Secret
	EntityPath string
	// Plain turns TLS off. The SDKs call it UseDevelopmentEmulator.
	Plain bool
}

// ParseConnection reads a connection string. Its errors never quote a secret.
func ParseConnection(text string) (Connection, error) {
	var c Connection
	for part := range strings.SplitSeq(text, ";") {
		name, value, _ := strings.Cut(strings.TrimSpace(part), "=")
		switch strings.ToLower(name) {
		case "endpoint":
			endpoint, err := url.Parse(value)
			if err != nil || endpoint.Hostname() == "" {
				return Connection{}, errors.New("the connection string's Endpoint must look like sb://host:port")
			}
			c.Host = endpoint.Host
		case "sharedaccesskeyname":
			c.KeyName = value
		case "sharedaccesskey":
			c.Key = Secret(value)
		case "sharedaccesssignature":
			c.Signature = Secret(value)
		case "entitypath":
			c.EntityPath = value
		case "usedevelopmentemulator":
			var err error
			if c.Plain, err = strconv.ParseBool(value); err != nil {
				return Connection{}, errors.New("the connection string's UseDevelopmentEmulator must be true or false")
			}
		}
	}
	switch {
	case c.Host == "":
		return Connection{}, errors.New("the connection string has no Endpoint")
	case c.Signature == "" && (c.KeyName == "" || c.Key == ""):
		return Connection{}, errors.New("the connection string needs SharedAccessKeyName and SharedAccessKey, or SharedAccessSignature")
	}
	return c, nil
}

// Reveal returns the connection string, secret and all.
func (c Connection) Reveal() string {
	credential := fmt.Sprintf("SharedAccessKeyName=%s;SharedAccessKey=%s", c.KeyName, string(c.Key))
	if c.Signature != "" {
		credential = "SharedAccessSignature=" + string(c.Signature)
	}
	text := fmt.Sprintf("Endpoint=sb://%s/;%s", c.Host, credential)
	if c.EntityPath != "" {
		text += ";EntityPath=" + c.EntityPath
	}
	if c.Plain {
		text += ";UseDevelopmentEmulator=true"
	}
	return text
}

// LogValue logs the connection by its host alone.
func (c Connection) LogValue() slog.Value { return slog.StringValue(c.Host) }

// Address is the host and port to dial for AMQP.
func (c Connection) Address() string {
	endpoint, port := url.URL{Host: c.Host}, "5671"
	if c.Plain {
		port = "5672"
	}
	return net.JoinHostPort(endpoint.Hostname(), cmp.Or(endpoint.Port(), port))
}

// Audience is the URI by which a token names an entity, or the namespace for "".
func (c Connection) Audience(path string) string { return "sb://" + c.Host + "/" + path }

// Token returns a token that covers path: the ready-made one, if there is one.
func (c Connection) Token(path string, expires time.Time) Secret {
	return cmp.Or(c.Signature, Sign(c.Audience(path), c.KeyName, c.Key, expires))
}
