package syphon

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/stream"
)

// route is the way to one destination at the primary.
type route struct {
	path        string
	home        *connection
	destination *destination
	link        *remote.Link // nil until opened

	// cancelled stands in for the memory of a primary that keeps no stamps. It
	// holds the handles cancelled ahead, and whether each one's message was dropped.
	cancelled map[int64]bool
}

func (s *Syphon) newRoute(home *connection, path string) *route {
	return &route{path: path, home: home, destination: s.destinations.get(path), cancelled: map[int64]bool{}}
}

func (r *route) leadsTo(path string) bool {
	return path == r.path || entity.Fold(path) == entity.Fold(r.path)
}

func (r *route) open(ctx context.Context) (err error) {
	if r.link == nil {
		r.link, err = r.home.OpenLink(ctx, r.path, "")
	}
	return err
}

// exchange sends an envelope, outside any window, and waits for the answer.
func (r *route) exchange(e *stream.Envelope, properties map[string]any) error {
	answer := make(chan error, 1)
	r.link.Send(e, properties, func(err error) { answer <- err })
	return r.await(answer, e.Size())
}

func (r *route) await(answer <-chan error, bytes int) error {
	limit := r.home.stallLimit(bytes)
	defer time.AfterFunc(limit, func() { r.home.giveUp(limit) }).Stop()
	return <-answer
}

// cancelAhead sends a parcel's cancellations of handles out of turn. Each goes
// in a stream of its own: in its sender's, its number would vouch for earlier
// sends that have not arrived. The original follows later, and does no harm.
func (r *route) cancelAhead(p *parcel) error {
	for i := range p.sends {
		m, numbers := cancellation(&p.sends[i])
		var handles []byte
		for _, handle := range numbers {
			if handle < 0 && r.link.KeepsStamps() {
				handles = binary.BigEndian.AppendUint64(handles, uint64(handle))
			} else if handle < 0 && !r.cancelled[handle] {
				r.cancelled[handle] = false
			}
		}
		if handles == nil {
			continue
		}
		m.Body = message.DataBody(handles)
		e := alone(stream.NewID(), &send{Number: 1, Messages: [][]byte{m.Append(nil)}})
		e.Stamps.Close = true
		if err := r.exchange(e, provenance(&p.sends[i])); err != nil && !isFinal(err) {
			return err
		}
	}
	return nil
}

// adapt does for a send what a primary without stamps cannot, and reports
// whether anything is left to send. If not, err is the verdict.
func (r *route) adapt(ctx context.Context, s *send) (wanted bool, err error) {
	if r.link.KeepsStamps() || len(s.Messages) == 0 {
		return true, nil
	}
	if _, numbers := cancellation(s); numbers != nil {
		return false, r.cancelByRequest(ctx, numbers)
	}
	parked, expired := time.Since(s.Value.parkedAt), 0
	var kept [][]byte
	for _, encoded := range s.Messages {
		m, err := message.Parse(encoded)
		if err != nil {
			return false, err
		}
		handle, _ := codec.Integer(m.Annotations.Get(stream.AnnotationHandle).Decode())
		if _, cancelled := r.cancelled[handle]; cancelled {
			r.cancelled[handle] = true
			continue
		}
		if life, limited := m.TimeToLive(); limited && m.ScheduledAt() == 0 && parked.Milliseconds() >= life {
			expired++
		}
		kept = append(kept, encoded)
	}
	if expired > 0 && expired == len(kept) {
		return false, errExpired.Errorf("its time to live ran out while it was parked")
	}
	s.Messages = kept
	return len(kept) > 0, nil
}

func (r *route) cancelByRequest(ctx context.Context, numbers []int64) error {
	sequences := slices.DeleteFunc(slices.Clone(numbers), func(n int64) bool { return n < 0 })
	if len(sequences) > 0 {
		ctx, cancel := context.WithTimeout(ctx, r.home.stallLimit(0))
		defer cancel()
		if _, err := r.home.Request(ctx, r.path, "com.microsoft:cancel-scheduled-message", map[string]any{"sequence-numbers": sequences}); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(numbers, func(n int64) bool { return n < 0 && !r.cancelled[n] }) {
		return fault.NotImplemented.Errorf("the primary knows no handles, so a scheduled message that has reached it cannot be cancelled by one")
	}
	return nil
}

// mayHoldHandle is a quick test for a scheduled message that could be cancelled by handle.
func mayHoldHandle(s *send) bool { return mentions(s, stream.AnnotationHandle) }

func mentions(s *send, text string) bool {
	return slices.ContainsFunc(s.Messages, func(m []byte) bool { return bytes.Contains(m, []byte(text)) })
}

// cancellation returns the handles and sequence numbers that a send cancels, if it does.
func cancellation(s *send) (m message.Message, numbers []int64) {
	if len(s.Messages) != 1 || !mentions(s, stream.ContentCancel) {
		return m, nil
	}
	m, err := message.Parse(s.Messages[0])
	if err != nil || !m.HasContentType(stream.ContentCancel) {
		return m, nil
	}
	for _, data := range m.Data() {
		for ; len(data) >= 8; data = data[8:] {
			numbers = append(numbers, int64(binary.BigEndian.Uint64(data)))
		}
	}
	return m, numbers
}
