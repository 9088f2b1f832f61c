package message

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
)

func section(descriptor uint64, value any) []byte {
	return codec.Append(nil, codec.Described{Descriptor: descriptor, Value: value})
}

func marshal(t testing.TB, m *amqp.Message) []byte {
	t.Helper()
	encoded, err := m.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

// full uses every section.
func full() *amqp.Message {
	return &amqp.Message{
		Header:                &amqp.MessageHeader{Durable: true, Priority: 7, TTL: time.Minute},
		DeliveryAnnotations:   amqp.Annotations{"hop": "one"},
		Annotations:           amqp.Annotations{AnnotationScheduledAt: time.UnixMilli(5000)},
		Properties:            &amqp.MessageProperties{MessageID: "id", ContentType: new("text/plain"), GroupID: new("session")},
		ApplicationProperties: map[string]any{"total": int32(5)},
		Data:                  [][]byte{[]byte("one"), []byte("two")},
		Footer:                amqp.Annotations{"sum": "x"},
	}
}

func TestReadsWhatGoAMQPWrites(t *testing.T) {
	m, err := Parse(marshal(t, full()))
	if err := errors.Join(err, m.Check()); err != nil {
		t.Fatal(err)
	}
	session, _ := m.Text(SessionID)
	ttl, _ := m.TimeToLive()
	got := []any{m.Field(ID).Decode(), string(session), m.HasContentType("text/plain"), m.Field(ReplyToSessionID).IsNull(), ttl, m.ScheduledAt(), m.Data()}
	if want := []any{"id", "session", true, true, int64(60_000), int64(5000), full().Data}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	want := full()
	want.DeliveryAnnotations = nil
	if back := unmarshal(t, m.Append(nil)); !bytes.Equal(marshal(t, back), marshal(t, want)) {
		t.Errorf("written back as %+v", back)
	}
}

func TestSectionOrder(t *testing.T) {
	header, properties := section(headerSection, []any{}), section(propertiesSection, []any{"id"})
	data, value, footer := DataBody([]byte("x")), ValueBody("x"), section(footerSection, codec.Map{})
	named := codec.Append(nil, codec.Described{Descriptor: codec.Symbol("amqp:data:binary"), Value: []byte("x")})
	for _, tc := range []struct {
		name     string
		sections [][]byte
		want     string
	}{
		{"no body", [][]byte{header}, ""},
		{"a client's own order", [][]byte{properties, header, value, footer}, ""},
		{"a descriptor by name", [][]byte{data, named}, ""},
		{"properties after the body", [][]byte{data, properties}, "out of order"},
		{"two values", [][]byte{value, value}, "out of order"},
		{"two kinds of body", [][]byte{data, value}, "out of order"},
		{"a section twice", [][]byte{properties, properties}, "out of order"},
		{"a section twice, apart", [][]byte{properties, header, properties}, "out of order"},
		{"text for data", [][]byte{section(dataSection, "x")}, "wrong type"},
		{"not a section", [][]byte{section(0x10, nil)}, "not a message section"},
		{"cut short", [][]byte{data[:len(data)-1]}, "cut short"},
	} {
		_, err := Parse(slices.Concat(tc.sections...))
		if (err == nil) != (tc.want == "") || (err != nil && (!errors.Is(err, fault.NotAllowed) || !strings.Contains(err.Error(), tc.want))) {
			t.Errorf("%s: got %v, want %q", tc.name, err, tc.want)
		}
	}
}

func TestCheck(t *testing.T) {
	var none Edits
	for want, edits := range map[string]Edits{
		"": none.SetField(ID, strings.Repeat("é", MaxIDLength)).SetField(CorrelationID, codec.UUID{}),
		"message-id has 129 characters, limit 128":       none.SetField(ID, strings.Repeat("x", 129)),
		"session id has 129 characters":                  none.SetField(SessionID, strings.Repeat("x", 129)),
		"message-id must be a string, ulong":             none.SetField(ID, int32(1)),
		"subject must be a string":                       none.SetField(Subject, true),
		"group-sequence must be a uint":                  none.SetField(GroupSequence, uint64(1)),
		"x-opt-scheduled-enqueue-time must be a timesta": none.SetAnnotation(AnnotationScheduledAt, "noon"),
		"partition key must be a string":                 none.SetAnnotation(AnnotationViaPartitionKey, int64(1)),
		"DeadLetterReason must be a string":              none.SetProperty(PropertyDeadLetterReason, int64(1)),
		"limit 65536":                                    none.SetProperty("a", make([]byte, MaxProperties)),
	} {
		m := new(Message).Edited(edits)
		if err := m.Check(); (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTimeToLive(t *testing.T) {
	const ninetyDays = 90 * 24 * 3600 * 1000
	clamped := Edits("").SetTimeToLive(math.MaxInt64).SetField(CreationTime, time.UnixMilli(1000))
	for _, tc := range []struct {
		name  string
		edits Edits
		want  int64
	}{
		{"none", "", 0},
		{"in the header", Edits("").SetTimeToLive(5), 5},
		{"too long for the header", clamped.SetField(ExpiryTime, time.UnixMilli(1000+ninetyDays)), ninetyDays},
		{"for ever", clamped.SetField(ExpiryTime, time.UnixMilli(lastMoment)), 0},
	} {
		m := new(Message).Edited(tc.edits)
		if got, limited := m.TimeToLive(); got != tc.want || limited != (tc.want != 0) {
			t.Errorf("%s: got %d, %v", tc.name, got, limited)
		}
	}
}

// Whatever is accepted must come out as a sound message with the same body.
func FuzzParse(f *testing.F) {
	f.Add(marshal(f, full()))
	f.Add(slices.Concat(section(headerSection, nil), section(annotationsSection, codec.Map{{Key: uint64(1)}}), ValueBody([]any{"x"})))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		sent, err := Parse(encoded)
		if err != nil || sent.Check() != nil {
			return
		}
		d := Delivery{Stored: encoded, Edits: Edits("").SetProperty("a", "b").SetField(To, "c"), Sequence: 1, ExpiresAt: 2}
		got, err := Parse(d.Append(nil))
		if err != nil || !bytes.Equal(got.Body, sent.Body) || got.Application.Get("a").Decode() != "b" || len(got.Data()) != len(sent.Data()) {
			t.Fatalf("delivered %+v: %v", got, err)
		}
	})
}
