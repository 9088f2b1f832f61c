package filter

import (
	"encoding/hex"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
)

// dotNetSpan is how .NET writes a TimeSpan: [days.]hh:mm:ss[.fraction].
var dotNetSpan = regexp.MustCompile(`^(?:(\d+)\.)?(\d+):(\d+):(\d+(?:\.\d+)?)$`)

// maxLiteral is longer than any number, time or uuid written as a string.
const maxLiteral = 64

// parseAs reads a string as a value of another kind.
func parseAs(kind valueKind, written []byte) (v value, ok bool) {
	if len(written) > maxLiteral {
		return value{}, false
	}
	switch s := string(written); kind {
	case boolean:
		return booleanValue(strings.EqualFold(s, "true")), strings.EqualFold(s, "true") || strings.EqualFold(s, "false")
	case integer, huge, double:
		return parseNumber(s)
	case moment:
		t, err := ParseTime(s)
		return value{kind: moment, n: t.UnixMilli()}, err == nil
	case span:
		if parts := dotNetSpan.FindStringSubmatch(s); parts != nil {
			s = fmt.Sprintf("P0%sDT%sH%sM%sS", parts[1], parts[2], parts[3], parts[4])
		}
		d, err := entity.ParseDuration(s)
		return value{kind: span, n: int64(d)}, err == nil
	case uuid:
		id, err := ParseUUID(s)
		return value{kind: uuid, bytes: id[:]}, err == nil
	default:
		return value{}, false
	}
}

func parseNumber(s string) (v value, ok bool) {
	if n, err := strconv.ParseInt(s, 10, 64); err == nil {
		return value{kind: integer, n: n}, true
	}
	if n, err := strconv.ParseUint(s, 10, 64); err == nil {
		return unsignedValue(n), true
	}
	f, err := strconv.ParseFloat(s, 64)
	return doubleValue(f), err == nil && strings.ContainsAny(s, ".eE")
}

// ParseTime reads an ISO 8601 time or date, which is in UTC unless it names a zone.
func ParseTime(s string) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, time.DateOnly} {
		if t, err := time.Parse(layout, s); err == nil {
			return t.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("%.80q is not a time such as 2030-01-31T12:00:00Z", s)
}

// ParseUUID reads a uuid's usual written form.
func ParseUUID(s string) (codec.UUID, error) {
	b, err := hex.DecodeString(strings.ReplaceAll(s, "-", ""))
	if err != nil || len(b) != len(codec.UUID{}) {
		return codec.UUID{}, fmt.Errorf("%.80q is not a uuid", s)
	}
	return codec.UUID(b), nil
}

// FormatUUID undoes [ParseUUID].
func FormatUUID(id codec.UUID) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// asText writes a value as a string, if it has a written form.
func asText(v value) (written value, ok bool) {
	switch v.kind {
	case text:
		return v, true
	case boolean:
		return textValue(strconv.FormatBool(v.n != 0)), true
	case integer:
		return textValue(strconv.FormatInt(v.n, 10)), true
	case huge:
		return textValue(strconv.FormatUint(uint64(v.n), 10)), true
	case double:
		return textValue(strconv.FormatFloat(v.float(), 'g', -1, 64)), true
	case moment:
		return textValue(time.UnixMilli(v.n).UTC().Format(time.RFC3339Nano)), true
	case span:
		return textValue(entity.Duration(v.n).String()), v.n >= 0
	case uuid:
		return textValue(FormatUUID(codec.UUID(v.bytes))), true
	default:
		return v, false
	}
}

// whole turns a double that is a whole number into an integer, if it fits one.
func whole(v value) value {
	if v.kind != double {
		return v
	}
	switch f := v.float(); {
	case f != math.Trunc(f) || f < math.MinInt64 || f >= 1<<64:
		return v
	case f < 0:
		return value{kind: integer, n: int64(f)}
	default:
		return unsignedValue(uint64(f))
	}
}

// convertLike gives v the type of the value that it replaces, unless that would
// lose some of it.
func convertLike(old, v value) value {
	switch {
	case old.kind == text:
		if written, ok := asText(v); ok {
			return written
		}
	case v.kind == text:
		if parsed, ok := parseAs(old.kind, v.bytes); ok {
			v = parsed
		}
	}
	if !old.kind.numeric() || !v.kind.numeric() {
		return v
	}
	exact := whole(v)
	candidate := read(codec.Append(nil, cast(codec.Append(nil, old.amqp()), exact)))
	if got := whole(candidate); got.kind == exact.kind && got.n == exact.n {
		return candidate
	}
	return v
}

// cast converts a number to the type of an encoded one, whether or not it fits.
func cast(like codec.Raw, v value) any {
	switch like.Decode().(type) {
	case int8:
		return int8(v.n)
	case int16:
		return int16(v.n)
	case int32:
		return int32(v.n)
	case int64:
		return v.n
	case uint8:
		return uint8(v.n)
	case uint16:
		return uint16(v.n)
	case uint32:
		return uint32(v.n)
	case uint64:
		return uint64(v.n)
	case float32:
		return float32(v.float())
	}
	return v.float()
}
