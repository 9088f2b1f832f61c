package dialect

import (
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/amqp/codec"
)

// Names on the wire.
const (
	CBS             = "$cbs"
	OpPutToken      = "put-token"
	OpSchedule      = "com.microsoft:schedule-message"
	OpCancel        = "com.microsoft:cancel-scheduled-message"
	SequenceNumbers = "sequence-numbers"
	SendViaProperty = "com.microsoft:transfer-destination-address"
)

const (
	// SendWindow is wide enough that neither a slow disk nor a far region starves a pipelined sender.
	SendWindow = 8192
	// LapseGrace is how long a connection outlives its last credential.
	LapseGrace = 20 * time.Second

	// maxBatch is what SDKs are told to fill a batch to, as on Service Bus. It keeps them under the limit on a batch's count.
	maxBatch = 1 << 20
)

// SenderAnswer agrees to a link on which the client may send up to limit bytes at a time.
func SenderAnswer(link *amqp.Link, limit uint64) amqp.Attach {
	answer := link.Peer().Answer()
	answer.MaxMessageSize = limit
	answer.Properties = codec.Map{{Key: codec.Symbol("com.microsoft:max-message-batch-size"), Value: min(limit, maxBatch)}}
	return answer
}

// CloseLapsed ends a connection that has had no credential that works for [LapseGrace].
func (c *Conn) CloseLapsed() {
	c.Wire.Close(amqp.Errorf(amqp.ConnectionForced, "the connection's last credential expired or was revoked %v ago", LapseGrace))
}
