package namespace

import "time"

// Origin is when the receiver's entity was made, which tells its sequence
// numbers from those of an earlier one at the same path. A broker that acts as
// hosted Service Bus does not tell.
func (r *Receiver) Origin() (createdAt time.Time, told bool) {
	return time.UnixMilli(r.CreatedAt()), !r.caller.ns.noStamps
}
