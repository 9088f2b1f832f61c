package stream

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"strings"
)

// The names that paired sends add to Service Bus's protocol; docs/protocol.md
// says how they fit together.

// Application properties of an envelope or a parked message.
const (
	// PropertyStamps holds [Stamps], as binary.
	PropertyStamps = "x-twinbus-stamps"
	// PropertyPath is a parked message's destination. As a link property, it
	// says which destination a link to a transfer queue will park for.
	PropertyPath = "x-ms-path"
	// PropertyAdmittedBy is the fingerprint of the key that parked a message.
	// The secondary sets it, and the syphon passes it on.
	PropertyAdmittedBy = "x-twinbus-admitted-by"
	// PropertyParkedAt is the timestamp at which the secondary enqueued a message.
	PropertyParkedAt = "x-twinbus-parked-at"
)

// Link properties.
const (
	// LinkStamps, true on a sender's attach, asks whether stamps are kept; it is
	// true on the reply if they are.
	LinkStamps = "twinbus:stamps"
	// LinkMaxSend, a ulong on that reply, is the destination's limit on one send.
	// The link's own max-message-size then has room for a shared envelope.
	LinkMaxSend = "twinbus:max-send-size"
	// LinkCreatedAt, true on a receiver's attach, asks when the entity was made;
	// it is that timestamp on the reply.
	LinkCreatedAt = "twinbus:created-at"
)

// TokenParking, true among the application properties of put-token, says that
// the sender has come to park, with a credential of the primary's.
const TokenParking = "twinbus:parking"

// Application properties of the answer to put-token.
const (
	// TokenNamespace is the name of the broker's own namespace.
	TokenNamespace = "twinbus:namespace"
	// TokenPartners lists the namespaces that the broker stands by for and that
	// the token may park for, as a string with commas between them.
	TokenPartners = "twinbus:partners"
	// TokenTransferQueues, an int, is the number of transfer queues per partner.
	TokenTransferQueues = "twinbus:transfer-queues"
)

// Management operations.
const (
	// OpResolveHandles answers "sequence-numbers" with the same array, in which
	// each handle of a message that is still scheduled is its sequence number.
	OpResolveHandles = "twinbus:resolve-handles"
	// OpBacklog, on a transfer queue, answers "destinations": a list of maps of
	// "path", "messages" (long), "bytes" (long) and "oldest" (timestamp).
	OpBacklog = "twinbus:backlog"
	// OpSyncCatalog, on the namespace's own $management, takes "partner" (the
	// caller's namespace), "version" (the one it has; a string) and "drained"
	// (its transfer queues are empty). It answers "catalog" (binary) once the
	// version differs, or 204 if it has not by the request's timeout.
	OpSyncCatalog = "twinbus:sync-catalog"
)

// Content types of messages that the broker acts on and never delivers.
const (
	// ContentPing only proves that the broker can commit.
	ContentPing = "application/vnd.ms-servicebus-ping"
	// ContentCancel cancels scheduled messages. Its one data section holds their
	// sequence numbers or handles, eight big-endian bytes each.
	ContentCancel = "application/vnd.twinbus.cancel"
)

// AnnotationHandle, a negative long on a scheduled message, is the name by
// which its sender can cancel it without knowing its sequence number.
const AnnotationHandle = "x-opt-twinbus-handle"

// HandleMark is a bit that every handle has, and no sequence number. It lets a
// handle be known without its sign.
const HandleMark = 1 << 62

// NewHandle returns a random negative number. Its last byte is negative too:
// the stock Go SDK would cut it to that, and must not cancel another's message.
func NewHandle() int64 { return rand.Int64() | math.MinInt64 | HandleMark | 0x80 }

// DefaultTransferQueues is the number of transfer queues per partner.
const DefaultTransferQueues = 10

// Session is the session id under which the stream parks for a destination.
// It is a hash, so that listing sessions gives away no stream's id.
func (id ID) Session(destination string) string {
	sum := sha256.Sum256(append(id[:], strings.ToLower(destination)...))
	return hex.EncodeToString(sum[:16])
}

// TransferQueue is the one of n transfer queues in which the stream parks.
func (id ID) TransferQueue(n int) int {
	sum := sha256.Sum256(id[:])
	return int(binary.BigEndian.Uint32(sum[:]) % uint32(n))
}
