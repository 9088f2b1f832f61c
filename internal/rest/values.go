package rest

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// parseValue types a custom property. JSON's scalars keep their types, a quoted
// HTTP date is a timestamp, and anything else is text, exactly as written.
func parseValue(text string) any {
	if !json.Valid([]byte(text)) {
		return text
	}
	switch text[0] {
	case 'n':
		return nil
	case 't', 'f':
		return text[0] == 't'
	case '{', '[':
		return text
	case '"':
		_ = json.Unmarshal([]byte(text), &text) // it is valid
		if at, err := time.Parse(http.TimeFormat, text); err == nil && formatTime(at) == text {
			return at
		}
		return text
	}
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		return whole
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil && strings.ContainsAny(text, ".eE") {
		return number
	}
	return text // as a number it would lose digits
}

func formatTime(t time.Time) string { return t.UTC().Format(http.TimeFormat) }

// jsonValue is the nearest that JSON has to an AMQP value.
func jsonValue(value codec.Raw) any {
	switch v := value.Decode().(type) {
	case time.Time:
		return formatTime(v)
	case codec.UUID:
		return formatUUID(v)
	case float32:
		return jsonFloat(float64(v), 32)
	case float64:
		return jsonFloat(v, 64)
	case codec.Described:
		_, inner, _ := value.Described()
		return jsonValue(inner)
	case codec.Raw, codec.Map, codec.Array, []any:
		return base64.StdEncoding.EncodeToString(value)
	default:
		return v
	}
}

// jsonFloat keeps 2.0 from being read back as an integer.
func jsonFloat(number float64, bits int) any {
	text := strconv.FormatFloat(number, 'g', -1, bits)
	switch {
	case math.IsNaN(number) || math.IsInf(number, 0):
		return text
	case !strings.ContainsAny(text, ".e"):
		text += ".0"
	}
	return json.Number(text)
}

// headerJSON encodes in printable ASCII, the only text that every HTTP client reads alike.
func headerJSON(value any) string {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // this package gives it only what JSON can hold
	text := strings.TrimSuffix(encoded.String(), "\n")
	if printable(text) {
		return text
	}
	var ascii []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit <= '~' {
			ascii = append(ascii, byte(unit))
		} else {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		}
	}
	return string(ascii)
}
