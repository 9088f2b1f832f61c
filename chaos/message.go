package chaos

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"strconv"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/chaos/ledger"
	"github.com/twinbus/twinbus/internal/intake"
)

const (
	// messageOverhead is more than a message takes beside its body.
	messageOverhead = 256
	propertyID      = "drill-id"
)

// compose makes a message from its id alone, so that a receiver can make it
// again and compare. It sets no MessageId, which would let an entity's own
// duplicate detection hide a fault.
func (s *Scenario) compose(id ledger.ID, lane ledger.Lane) *azservicebus.Message {
	random := rand.NewPCG(s.Seed, uint64(id))
	body := make([]byte, 0, s.Load.Size+8)
	for len(body) < s.Load.Size {
		body = binary.LittleEndian.AppendUint64(body, random.Uint64())
	}
	m := &azservicebus.Message{
		Body:                  body[:s.Load.Size],
		Subject:               new("order " + strconv.FormatUint(uint64(id), 10)),
		ContentType:           new("application/octet-stream"),
		ApplicationProperties: map[string]any{propertyID: int64(id), "drill-sender": lane.Sender},
	}
	if s.Load.Sessions > 0 {
		m.SessionID = new(sessionOf(lane))
	}
	return m
}

func sessionOf(lane ledger.Lane) string { return fmt.Sprintf("%d-%d", lane.Sender, lane.Index) }

// inspect identifies a received message, and compares it with what was sent.
func (d *drill) inspect(got *amqp.Message) ledger.Delivery {
	id, known := got.ApplicationProperties[propertyID].(int64)
	lane, sent := d.ledger.Lane(ledger.ID(id))
	if !known || !sent {
		return ledger.Delivery{ID: math.MaxUint64}
	}
	want := d.scenario.compose(ledger.ID(id), lane)
	intact := got.Properties != nil && len(got.Data) == 1 && bytes.Equal(got.Data[0], want.Body) && reflect.DeepEqual(
		[]any{got.Properties.Subject, got.Properties.ContentType, got.Properties.GroupID, got.ApplicationProperties},
		[]any{want.Subject, want.ContentType, want.SessionID, want.ApplicationProperties})
	return ledger.Delivery{ID: ledger.ID(id), Sequence: intake.Sequence(got), Intact: intact}
}
