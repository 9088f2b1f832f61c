package message

import (
	"encoding/hex"
	"math"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// lastMoment, 9999-12-31T07:59:59Z, is the latest time that the JavaScript SDK
// takes. It stands for "never".
const lastMoment = 253402243199000

// State is where a message is in its life.
type State uint8

// The states, numbered as the SDKs expect.
const (
	Active State = iota
	Deferred
	Scheduled
)

// Delivery is a stored message with what the broker knows about it. Times are
// in Unix milliseconds.
type Delivery struct {
	// Stored is the message as it was sent, and Edits what has changed since.
	Stored []byte
	Edits  Edits

	Sequence   int64
	State      State
	EnqueuedAt int64
	ExpiresAt  int64
	// Failures is the number of earlier deliveries that did not complete it.
	Failures uint32
	// FallbackID serves as the message id if the sender set none.
	FallbackID [16]byte

	// LockedUntil is 0 unless the message is locked for this delivery.
	LockedUntil int64
	LockToken   codec.UUID
}

// Size is roughly how many bytes [Delivery.Append] appends.
func (d *Delivery) Size() int { return len(d.Stored) + len(d.Edits) + 320 }

// Append appends the message as a receiver gets it. The body, the footer and
// every value that the broker does not own are the sender's bytes.
func (d *Delivery) Append(b []byte) []byte {
	head, body := d.AppendHead(b)
	return append(head, body...)
}

// AppendHead is [Delivery.Append] for callers that would rather not copy the
// body: it appends what comes before, and returns the body beside it.
func (d *Delivery) AppendHead(b []byte) (head, body []byte) {
	sent := View(d.Stored)
	if sent.Annotations.Get(AnnotationDeadLetterSource) != nil {
		// Only an edit may name a source; a sender's own is stale or false.
		sent = sent.Edited(Edits("").with(annotationsSection, codec.Symbol(AnnotationDeadLetterSource)))
	}
	m := sent.Edited(d.Edits)
	b = d.appendHeader(b, m.Header)
	if d.State == Deferred && d.LockedUntil != 0 {
		// There is no delivery tag to carry the token, as this is a management reply.
		b = codec.Append(codec.AppendDescriptor(b, deliveryAnnotationsSection),
			codec.Map{{Key: codec.Symbol(annotationLockToken), Value: d.LockToken}})
	}
	b = d.appendAnnotations(b, m.Annotations)
	b = d.appendProperties(b, m.Properties)
	if len(m.Application) > 0 {
		b = appendApplication(b, m.Application)
	}
	return b, m.Body
}

func (d *Delivery) expiry() int64 { return min(d.ExpiresAt, lastMoment) }

func (d *Delivery) appendHeader(b []byte, sent codec.Items) []byte {
	b, list := codec.BeginList(codec.AppendDescriptor(b, headerSection))
	durable, _ := item(sent, headerDurable).Bool()
	b = codec.AppendBool(b, durable)
	if priority, ok := item(sent, headerPriority).Uint(); ok {
		b = codec.AppendUbyte(b, uint8(priority))
	} else {
		b = codec.AppendNull(b)
	}
	b = codec.AppendUint(b, uint32(min(max(d.ExpiresAt-d.EnqueuedAt, 1), math.MaxUint32)))
	b = codec.AppendBool(b, false) // first-acquirer
	return codec.End(codec.AppendUint(b, d.Failures), list, 5)
}

func (d *Delivery) appendAnnotations(b []byte, sent codec.Items) []byte {
	b, pairs := codec.BeginMap(codec.AppendDescriptor(b, annotationsSection))
	b = codec.AppendLong(codec.AppendSymbol(b, annotationSequence), d.Sequence)
	b = codec.AppendLong(codec.AppendSymbol(b, annotationEnqueueSequence), d.Sequence)
	b = codec.AppendTimestamp(codec.AppendSymbol(b, annotationEnqueuedAt), d.EnqueuedAt)
	b = codec.AppendInt(codec.AppendSymbol(b, annotationState), int32(d.State))
	count := 4
	if d.LockedUntil != 0 {
		b = codec.AppendTimestamp(codec.AppendSymbol(b, annotationLockedUntil), d.LockedUntil)
		count++
	}
	for key, value := range sent.Pairs() {
		switch name, _ := key.Text(); string(name) {
		case annotationSequence, annotationEnqueueSequence, annotationEnqueuedAt, annotationState,
			annotationLockedUntil, annotationPartitionID, annotationLockToken:
			continue
		case AnnotationScheduledAt, AnnotationPartitionKey, AnnotationViaPartitionKey:
			if value.IsNull() {
				continue // a null here crashes the Go SDK
			}
		}
		b = append(append(b, key...), value...)
		count++
	}
	return codec.End(b, pairs, 2*count)
}

func (d *Delivery) appendProperties(b []byte, sent codec.Items) []byte {
	b, list := codec.BeginList(codec.AppendDescriptor(b, propertiesSection))
	var hadExpiry bool
	f := ID
	for ; f <= ExpiryTime || (f < fieldCount && len(sent) > 0); f++ {
		switch value := sent.Next(); {
		case f == ID && value.IsNull():
			var digits [2 * len(d.FallbackID)]byte
			hex.Encode(digits[:], d.FallbackID[:])
			b = codec.AppendString(b, digits[:])
		case f == ExpiryTime:
			hadExpiry = !value.IsNull()
			b = codec.AppendTimestamp(b, d.expiry())
		case f == CreationTime && hadExpiry && !value.IsNull():
			// The JavaScript SDK reads the span between the two as the time to live.
			b = codec.AppendTimestamp(b, d.EnqueuedAt)
		default:
			b = codec.AppendRaw(b, value)
		}
	}
	return codec.End(b, list, int(f))
}

func appendApplication(b []byte, sent codec.Items) []byte {
	b, pairs := codec.BeginMap(codec.AppendDescriptor(b, applicationSection))
	count := 0
	for key, value := range sent.Pairs() {
		if name, _ := key.Text(); isDeadLetterProperty(name) && !value.IsString() {
			continue // anything but a string crashes the Go SDK
		}
		b = append(append(b, key...), value...)
		count++
	}
	return codec.End(b, pairs, 2*count)
}
