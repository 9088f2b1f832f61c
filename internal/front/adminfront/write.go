package adminfront

import (
	"bufio"
	"time"

	"github.com/twinbus/twinbus/internal/rest"
)

// writer writes XML with the exact prefixes and attributes that it is given,
// as the JavaScript SDK does not resolve namespaces. It ignores a failure to
// write, which means that the client has gone.
type writer struct{ out *bufio.Writer }

func (x *writer) raw(parts ...string) {
	for _, part := range parts {
		_, _ = x.out.WriteString(part)
	}
}

func (x *writer) text(s string) { x.raw(rest.XMLText(s)) }

// element writes an element; attributes are names and values in turn.
func (x *writer) element(name string, content func(), attributes ...string) {
	x.raw("<", name)
	for ; len(attributes) > 0; attributes = attributes[2:] {
		x.raw(" ", attributes[0], `="`)
		x.text(attributes[1])
		x.raw(`"`)
	}
	x.raw(">")
	content()
	x.raw("</", name, ">")
}

// leaf writes an element that holds only text.
func (x *writer) leaf(name, text string, attributes ...string) {
	x.element(name, func() { x.text(text) }, attributes...)
}

// optional is [writer.leaf] for an element that is left out when empty.
func (x *writer) optional(name, text string) {
	if text != "" {
		x.leaf(name, text)
	}
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.9999999Z") }
