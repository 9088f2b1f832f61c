package gateway

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/dialect"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/paired"
	"github.com/twinbus/twinbus/internal/stream"
)

// readyWait bounds the wait to hear from any region about a destination.
const readyWait = 15 * time.Second

// sender serves a link on which the caller sends to a queue or topic.
type sender struct {
	conn *connection
	link *amqp.Link
	path string
	// direct carries the link's transactional sends, and opens with the first.
	direct *passage

	renewing sync.Mutex // one renewal at a time

	mu     sync.Mutex
	ended  bool
	permit permit
	stream *paired.Sender
	review *time.Timer
}

// checkDestination refuses what could never be sent to, before it costs a stream.
func checkDestination(a entity.Address) error {
	if _, _, subscription := entity.SplitSubscription(a.Path); subscription || a.Subqueue != entity.Main {
		return fault.NotAllowed.Errorf("%.300q is not a queue or a topic, and takes no sends", a)
	}
	if entity.CheckPath(a.Path) != nil {
		return fault.NoSuchEntity(a.Path)
	}
	return nil
}

// join gives a sender on a grant's stream, and the limit on one send, once a
// region has shown that it takes them.
func (g *Gateway) join(ctx context.Context, by *grant, path string) (*paired.Sender, int, error) {
	s, err := g.accounts.sender(by, path)
	if err != nil {
		return nil, 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, readyWait)
	defer cancel()
	limit, err := s.Ready(ctx)
	if err != nil {
		s.Release()
		if verdict, ok := errors.AsType[*fault.Error](err); ok && stream.IsVerdict(verdict) {
			return nil, 0, forSDK(verdict) // whatever became of a send of nothing
		}
		return nil, 0, fault.Busy.Errorf("no region takes sends to %q now: %v", path, err)
	}
	return s, limit, nil
}

func (c *connection) attachSender(link *amqp.Link, address entity.Address) error {
	if link.Peer().Properties.Get(dialect.SendViaProperty) != nil {
		c.later(link, func(ctx context.Context) error { return c.attachVia(ctx, link, address) })
		return nil
	}
	if err := checkDestination(address); err != nil {
		return err
	}
	s := &sender{conn: c, link: link, path: address.Path, direct: &passage{conn: c, from: link, path: address.Path}}
	c.later(link, s.attach)
	return nil
}

func (s *sender) attach(ctx context.Context) error {
	c := s.conn
	p, err := c.permitFor(ctx, s.path)
	if err != nil {
		return err
	}
	joined, limit, err := c.gateway.join(ctx, p.grant, s.path)
	if err != nil {
		return err
	}
	s.adopt(p, joined)
	c.mu.Lock()
	c.senders[s] = struct{}{}
	c.mu.Unlock()
	handler := amqp.Handler{Window: dialect.SendWindow, OnMessage: s.take, OnEnd: s.end}
	if s.link.Accept(dialect.SenderAnswer(s.link, uint64(limit)), handler) != nil {
		s.end()
	}
	return nil
}

// adopt takes up a permit and its stream, and lets go of the last.
func (s *sender) adopt(p permit, joined *paired.Sender) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		joined.Release()
		return
	}
	s.letGo()
	left := time.Until(p.expires)
	if p.signed {
		left /= 2
	}
	s.permit, s.stream, s.review = p, joined, time.AfterFunc(left, func() { s.conn.Spawn(s.renew) })
}

func (s *sender) letGo() {
	if s.stream != nil {
		s.stream.Release()
		s.review.Stop()
	}
}

func (s *sender) end() {
	s.mu.Lock()
	s.ended = true
	s.letGo()
	s.mu.Unlock()
	s.direct.close()
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	delete(s.conn.senders, s)
}

func (s *sender) current() (permit, *paired.Sender) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.permit, s.stream
}

func (s *sender) livesBy(audience string) bool {
	p, _ := s.current()
	return !p.signed && (audience == p.source || entity.Covers(audience, p.path))
}

// renew moves the link on to the caller's newest token, or ends it if it has run out of them.
func (s *sender) renew() {
	s.renewing.Lock()
	defer s.renewing.Unlock()
	c := s.conn
	old, _ := s.current()
	p, err := old, error(nil)
	if old.signed {
		p.grant = &grant{path: old.path, credential: old.credential}
		p.token, p.expires = c.key.sign(s.path)
	} else {
		p, err = c.permitFor(c.life, s.path)
	}
	var joined *paired.Sender
	if err == nil {
		joined, err = c.gateway.accounts.sender(p.grant, s.path)
	}
	if err == nil {
		s.adopt(p, joined)
	} else if old.signed || !old.live() {
		s.link.Detach(c.gateway.amqp.Eviction(err))
	}
}

func (s *sender) take(d amqp.Delivery, format uint32, payload []byte) {
	payload = bytes.Clone(payload)
	if d.Transaction() != "" {
		s.conn.transactions.inOrder.run(func() { s.transact(d, format, payload) })
	} else if err := s.submit(d, format, payload); err != nil {
		s.conn.gateway.amqp.Settle(d, err)
	}
}

// submit runs on the reading goroutine, so sends keep the order of the wire.
func (s *sender) submit(d amqp.Delivery, format uint32, payload []byte) error {
	messages, err := unpack(format, payload)
	if err != nil {
		return err
	}
	g, weight := s.conn.gateway, paired.Weight(messages, maxInFlight)
	if err := g.room.Acquire(s.link.Context(), weight); err != nil {
		return err
	}
	send := new(paired.Send)
	send.OnDone = func(err error) {
		g.room.Release(weight)
		g.metrics.sends[send.Outcome()].Inc()
		g.amqp.Settle(d, forSDK(err))
	}
	s.mu.Lock() // a renewal must not release the stream meanwhile
	defer s.mu.Unlock()
	if err = errNoToken; s.permit.live() {
		err = forSDK(s.stream.Submit(s.link.Context(), send, messages))
	}
	if err != nil {
		g.room.Release(weight)
	}
	return err
}

// unpack returns the messages of one transfer. What depends on the
// destination is for the brokers to check.
func unpack(format uint32, payload []byte) ([][]byte, error) {
	m, err := message.Parse(payload)
	switch {
	case err != nil:
		return nil, err
	case format == 0:
		return [][]byte{payload}, nil
	case format != message.BatchFormat:
		return nil, fault.NotAllowed.Errorf("message format 0x%x is not supported", format)
	case !m.Value().IsNull():
		return nil, fault.NotAllowed.Errorf("the body of a batch must be data sections, each holding one encoded message")
	}
	messages := m.Data()
	return messages, stream.CheckBatch(messages)
}
