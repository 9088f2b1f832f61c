package namespace

import (
	"slices"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/machine"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

// A secondary refuses at once what the primary would refuse later, by asking the
// state machine's own questions of its copy of the primary's catalog.

// checkParking is [Sender.Check] for a link to a transfer queue.
func (s *Sender) checkParking() (entity.Description, error) {
	n := s.caller.ns
	_, i, _ := entity.SplitTransfer(s.address.Path)
	if !s.caller.Authenticated() {
		return entity.Description{}, lacking(sas.Send, s.address.Path)
	}
	if !slices.Contains(n.standby.Partners(), s.partner) || i >= n.standby.TransferQueues() {
		return entity.Description{}, fault.NoSuchEntity(s.address.Path)
	}
	if s.parkFor == "" {
		return n.standby.TransferQueue(s.address.Path), s.caller.authorize(s.address, sas.Manage)
	}
	_, destination, err := s.admit(s.parkFor)
	return destination, n.doubt(s.partner, err)
}

// admit checks that the caller may park for a destination, and says by which key.
func (s *Sender) admit(path string) (fingerprint string, destination entity.Description, err error) {
	c := s.caller
	g, allowed := c.find(s.partner, path, sas.Send)
	// The secondary's own Manage key may park too; its token names either place.
	for _, place := range []string{path, s.address.Path} {
		if !allowed {
			g, allowed = c.find("", place, sas.Manage)
			allowed, g.fingerprint = allowed && g.owner == "", ""
		}
	}
	catalog := c.ns.standby.Catalog(s.partner)
	switch {
	case !allowed:
		return "", destination, lacking(sas.Send, path)
	case catalog == nil:
		return "", entity.New(entity.Queue, path), entity.CheckPath(path)
	}
	destination, err = catalog.destination(path)
	return g.fingerprint, destination, err
}

// doubt makes a refusal retryable if it rests on a copy that may be out of date.
func (n *Namespace) doubt(partner string, verdict error) error {
	if verdict == nil || n.standby.Confirmed(partner) {
		return verdict
	}
	if n.standby.Catalog(partner) == nil {
		return fault.StaleCatalog.Errorf("%v (this broker has no copy yet of the catalog of %q)", verdict, partner)
	}
	return fault.StaleCatalog.Errorf("%v (by the last known catalog of %q, which cannot be reached)", verdict, partner)
}

var withoutStamps = message.Edits("").RemoveProperty(stream.PropertyStamps)

// park admits a message to a transfer queue.
func (s *Sender) park(format uint32, m *message.Message) (c machine.Enqueue, err error) {
	if m.HasContentType(stream.ContentPing) {
		return c, nil // an empty command, which proves a commit
	}
	path, _ := m.Application.Get(stream.PropertyPath).Text()
	if format != 0 || len(path) == 0 {
		return c, fault.NotAllowed.Errorf("a parked message is sent by itself, and names its destination in %s", stream.PropertyPath)
	}
	// The stamps have a limit of their own.
	if err := new(m.Edited(withoutStamps)).Check(); err != nil {
		return c, err
	}
	fingerprint, destination, verdict := s.admit(string(path))
	if verdict == nil {
		if c, err = s.caller.ns.unpack(m); err != nil {
			return c, err
		}
		verdict = checkSends(&destination, &c)
	}
	if verdict != nil {
		return c, s.caller.ns.doubt(s.partner, verdict)
	}
	// Only these parts are kept, so that nothing can expire, wait or pose as a control message.
	parked := message.Message{Application: m.Application, Body: m.Body}
	parked = parked.Edited(message.Edits("").
		SetField(message.ID, m.Field(message.ID)).
		SetField(message.SessionID, m.Field(message.SessionID)).
		SetProperty(stream.PropertyAdmittedBy, fingerprint).
		SetProperty(stream.PropertyParkedAt, time.Now()))
	encoded := parked.Append(make([]byte, 0, len(parked.Body)+len(parked.Application)+len(parked.Properties)+64))
	return machine.Enqueue{Messages: [][]byte{encoded}, Stamps: c.Stamps}, nil
}

func checkSends(destination *entity.Description, c *machine.Enqueue) error {
	sends := []stream.Send{{Messages: len(c.Messages)}}
	if c.Stamps != nil {
		sends = c.Stamps.Sends
	}
	rest := c.Messages
	for _, send := range sends {
		var size int64
		for _, encoded := range rest[:send.Messages] {
			m := message.View(encoded)
			if err := machine.CheckMessage(destination, &m); err != nil {
				return err
			}
			size += int64(len(encoded))
		}
		if err := machine.CheckSize(destination, size); err != nil {
			return err
		}
		rest = rest[send.Messages:]
	}
	return nil
}
