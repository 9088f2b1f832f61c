// Package message reads and presents Service Bus messages without decoding
// them: a [Message] is a set of views into the bytes that its sender wrote.
package message

import (
	"errors"
	"fmt"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
)

// BatchFormat is the AMQP message-format of a batch, each of whose data
// sections holds one whole encoded message.
const BatchFormat = 0x80013700

// The descriptors of a message's sections, in the order in which they come.
const (
	headerSection = 0x70 + iota
	deliveryAnnotationsSection
	annotationsSection
	propertiesSection
	applicationSection
	dataSection
	sequenceSection
	valueSection
	footerSection
)

var sectionNames = [...]string{
	"amqp:header:list", "amqp:delivery-annotations:map", "amqp:message-annotations:map",
	"amqp:properties:list", "amqp:application-properties:map", "amqp:data:binary",
	"amqp:amqp-sequence:list", "amqp:amqp-value:*", "amqp:footer:map",
}

// Message is an encoded message, split into its sections. Delivery annotations
// are for one hop only, so it leaves them out.
type Message struct {
	Header      codec.Items
	Annotations codec.Items
	Properties  codec.Items
	Application codec.Items
	// Body is the body sections and the footer, whole.
	Body []byte
}

// Parse splits an encoded message, and checks its structure to the full depth.
func Parse(encoded []byte) (Message, error) {
	if err := checkSections(encoded); err != nil {
		return Message{}, fault.NotAllowed.Errorf("the message is malformed: %v", err)
	}
	return View(encoded), nil
}

// View splits a message that [Parse] has accepted before.
func View(encoded []byte) Message {
	var m Message
	for len(encoded) > 0 {
		section, rest := codec.Next(encoded)
		switch code, value := open(section); code {
		case headerSection:
			m.Header, _ = value.List()
		case deliveryAnnotationsSection:
		case annotationsSection:
			m.Annotations, _ = value.Map()
		case propertiesSection:
			m.Properties, _ = value.List()
		case applicationSection:
			m.Application, _ = value.Map()
		default:
			m.Body = encoded
			return m
		}
		encoded = rest
	}
	return m
}

// open returns a section's descriptor as a number, or 0 if it is not a section.
func open(section codec.Raw) (code uint64, value codec.Raw) {
	descriptor, value, _ := section.Described()
	code, numeric := descriptor.Uint()
	if !numeric {
		name, _ := descriptor.Text()
		for i, known := range sectionNames {
			if string(name) == known {
				code = headerSection + uint64(i)
			}
		}
	}
	if code < headerSection || code > footerSection {
		return 0, nil
	}
	return code, value
}

func checkSections(encoded []byte) error {
	var previous uint64
	var seen [len(sectionNames)]bool
	for len(encoded) > 0 {
		section, rest, err := codec.Split(encoded)
		if err != nil {
			return err
		}
		code, value := open(section)
		switch {
		case code == 0:
			return errors.New("it holds a value that is not a message section")
		case !mayFollow(previous, code) || (code < dataSection && seen[code-headerSection]):
			return fmt.Errorf("its %s section is out of order", sectionNames[code-headerSection])
		case !holdsItsType(code, value):
			return fmt.Errorf("its %s section holds the wrong type", sectionNames[code-headerSection])
		}
		previous, encoded, seen[code-headerSection] = code, rest, true
	}
	return nil
}

func mayFollow(previous, next uint64) bool {
	switch {
	case previous == dataSection || previous == sequenceSection:
		return next == previous || next == footerSection
	case previous < dataSection && next < dataSection:
		return true // some clients write these in an order of their own
	}
	return next > previous
}

func holdsItsType(code uint64, value codec.Raw) (ok bool) {
	switch code {
	case valueSection:
		return true
	case dataSection:
		_, ok = value.Binary()
	case headerSection, propertiesSection, sequenceSection:
		_, ok = value.List()
	default:
		_, ok = value.Map()
	}
	return ok || value.IsNull()
}

// Data returns the content of each data section.
func (m *Message) Data() (sections [][]byte) {
	for rest := codec.Items(m.Body); len(rest) > 0; {
		if code, value := open(rest.Next()); code == dataSection {
			content, _ := value.Binary()
			sections = append(sections, content)
		}
	}
	return sections
}

// Value returns an amqp-value body, or null.
func (m *Message) Value() codec.Raw {
	section, _ := codec.Next(m.Body)
	if code, value := open(section); code == valueSection {
		return value
	}
	return nil
}

// DataBody makes a [Message.Body] of one data section.
func DataBody(content []byte) []byte { return AppendData(nil, content) }

// AppendData appends a data section.
func AppendData(b, content []byte) []byte { return append(BeginData(b, len(content)), content...) }

// BeginData begins a data section. Append exactly size bytes to end it.
func BeginData(b []byte, size int) []byte {
	return codec.BeginBinary(codec.AppendDescriptor(b, dataSection), size)
}

// ValueBody makes a [Message.Body] of one amqp-value; see [codec.Append].
func ValueBody(value any) []byte {
	return codec.Append(codec.AppendDescriptor(nil, valueSection), value)
}

// Append appends the message's encoding, without its empty sections.
func (m *Message) Append(b []byte) []byte {
	b = appendSection(b, headerSection, codec.BeginList, m.Header)
	b = appendSection(b, annotationsSection, codec.BeginMap, m.Annotations)
	b = appendSection(b, propertiesSection, codec.BeginList, m.Properties)
	b = appendSection(b, applicationSection, codec.BeginMap, m.Application)
	return append(b, m.Body...)
}

func appendSection(b []byte, code uint64, begin func([]byte) ([]byte, codec.Mark), items codec.Items) []byte {
	if len(items) == 0 {
		return b
	}
	count := 0
	for rest := items; len(rest) > 0; rest.Next() {
		count++
	}
	b, mark := begin(codec.AppendDescriptor(b, code))
	return codec.End(append(b, items...), mark, count)
}
