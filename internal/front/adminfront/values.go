package adminfront

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
)

const (
	pairElement     = "KeyValueOfstringanyType"
	schemaNamespace = "http://www.w3.org/2001/XMLSchema"
)

// readValues reads a rule's parameters, or a correlation filter's properties.
func readValues(list *element) (filter.Values, error) {
	pairs := list.all(pairElement)
	if len(pairs) == 0 {
		return nil, nil
	}
	values := make(filter.Values, len(pairs))
	for _, pair := range pairs {
		name := pair.text("Key")
		if _, repeated := values[name]; repeated {
			return nil, fault.BadArgument.Errorf("%s has two values for %.80q", list.XMLName.Local, name)
		}
		value, err := readValue(pair.child("Value"))
		if err != nil {
			return nil, fault.BadArgument.Errorf("the value of %.80q: %.200v", name, err)
		}
		values[name] = value
	}
	return values, nil
}

func readValue(e *element) (any, error) {
	if e == nil {
		return nil, nil
	}
	switch word := strings.TrimSpace(e.Text); e.schemaType() {
	case "string", "anyURI", "":
		return e.Text, nil
	case "boolean":
		return strconv.ParseBool(word)
	case "int", "long", "short", "byte", "integer", "unsignedInt", "unsignedLong", "unsignedShort", "unsignedByte":
		if n, err := strconv.ParseInt(word, 10, 64); err == nil || strings.HasPrefix(word, "-") {
			return n, err
		}
		return strconv.ParseUint(word, 10, 64)
	case "double", "float", "decimal":
		return strconv.ParseFloat(word, 64)
	case "dateTime":
		return filter.ParseTime(word)
	case "duration":
		length, negative := strings.CutPrefix(word, "-")
		d, err := entity.ParseDuration(length)
		if negative {
			return -d.Std(), err
		}
		return d.Std(), err
	case "guid":
		return filter.ParseUUID(word)
	case "base64Binary":
		return base64.StdEncoding.DecodeString(word)
	}
	return nil, fmt.Errorf("its type is %.40q; use string, int, long, double, boolean, dateTime or duration", e.schemaType())
}

func writeValues(x *writer, name string, values filter.Values) {
	if len(values) == 0 {
		return
	}
	x.element(name, func() {
		for _, key := range values.Names() {
			x.element(pairElement, func() {
				x.leaf("Key", key)
				if schemaType, text := formatValue(values.Plain(key)); schemaType == "" {
					x.leaf("Value", "", "i:nil", "true")
				} else {
					// The JavaScript SDK cuts off a prefix of exactly this length.
					x.leaf("Value", text, "i:type", "d6p1:"+schemaType, "xmlns:d6p1", schemaNamespace)
				}
			})
		}
	})
}

func formatValue(value any) (schemaType, text string) {
	switch v := value.(type) {
	case string:
		return "string", v
	case bool:
		return "boolean", strconv.FormatBool(v)
	case int64:
		return "int", strconv.FormatInt(v, 10) // whatever its size: the Go and JavaScript SDKs cannot read "long"
	case uint64:
		return "unsignedLong", strconv.FormatUint(v, 10)
	case float64:
		return "double", strings.NewReplacer("+Inf", "INF", "Inf", "INF").Replace(strconv.FormatFloat(v, 'g', -1, 64))
	case time.Time:
		return "dateTime", formatTime(v)
	case time.Duration:
		if v < 0 {
			return "duration", "-" + entity.Duration(-v.Milliseconds()).String()
		}
		return "duration", entity.Duration(v.Milliseconds()).String()
	case codec.UUID:
		return "guid", filter.FormatUUID(v)
	case []byte:
		return "base64Binary", base64.StdEncoding.EncodeToString(v)
	}
	return "", ""
}
