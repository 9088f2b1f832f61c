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

// way leads to one destination at the primary.
type way struct {
	path        string
	home        *connection
	destination *destination
	link        *remote.Link // nil until opened

	// cancelled stands in for the memory of a primary that keeps no stamps. It
	// holds the handles cancelled ahead, and whether each one's message was dropped.
	cancelled map[int64]bool
}

func (s *Syphon) newWay(home *connection, path string) *way {
	return &way{path: path, home: home, destination: s.destinations.get(path), cancelled: map[int64]bool{}}
}

func (w *way) leadsTo(path string) bool {
	return path == w.path || entity.Fold(path) == entity.Fold(w.path)
}

func (w *way) open(ctx context.Context) (err error) {
	if w.link == nil {
		w.link, err = w.home.OpenLink(ctx, w.path, "")
	}
	return err
}

// exchange sends an envelope, outside any window, and waits for the answer.
func (w *way) exchange(e *stream.Envelope, properties map[string]any) error {
	answer := make(chan error, 1)
	w.link.Send(e, properties, func(err error) { answer <- err })
	return w.await(answer, e.Size())
}

func (w *way) await(answer <-chan error, bytes int) error {
	limit := w.home.stallLimit(bytes)
	defer time.AfterFunc(limit, func() { w.home.giveUp(limit) }).Stop()
	return <-answer
}

// cancelAhead sends a parcel's cancellations of handles out of turn. Each goes
// in a stream of its own: in its sender's, its number would vouch for earlier
// sends that have not arrived. The original follows later, and does no harm.
func (w *way) cancelAhead(p *parcel) error {
	for i := range p.sends {
		m, numbers := cancellation(&p.sends[i])
		var handles []byte
		for _, handle := range numbers {
			if handle < 0 && w.link.KeepsStamps() {
				handles = binary.BigEndian.AppendUint64(handles, uint64(handle))
			} else if handle < 0 && !w.cancelled[handle] {
				w.cancelled[handle] = false
			}
		}
		if handles == nil {
			continue
		}
		m.Body = message.DataBody(handles)
		e := alone(stream.NewID(), &send{Number: 1, Messages: [][]byte{m.Append(nil)}})
		e.Stamps.Close = true
		if err := w.exchange(e, provenance(&p.sends[i])); err != nil && !isFinal(err) {
			return err
		}
	}
	return nil
}

// adapt does for a send what a primary without stamps cannot, and reports
// whether anything is left to send. If not, err is the verdict.
func (w *way) adapt(ctx context.Context, s *send) (wanted bool, err error) {
	if w.link.KeepsStamps() || len(s.Messages) == 0 {
		return true, nil
	}
	if _, numbers := cancellation(s); numbers != nil {
		return false, w.cancelByRequest(ctx, numbers)
	}
	parked, expired := time.Since(s.Value.parkedAt), 0
	var kept [][]byte
	for _, encoded := range s.Messages {
		m, err := message.Parse(encoded)
		if err != nil {
			return false, err
		}
		handle, _ := codec.Integer(m.Annotations.Get(stream.AnnotationHandle).Decode())
		if _, cancelled := w.cancelled[handle]; cancelled {
			w.cancelled[handle] = true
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

func (w *way) cancelByRequest(ctx context.Context, numbers []int64) error {
	sequences := slices.DeleteFunc(slices.Clone(numbers), func(n int64) bool { return n < 0 })
	if len(sequences) > 0 {
		ctx, cancel := context.WithTimeout(ctx, w.home.stallLimit(0))
		defer cancel()
		if _, err := w.home.Request(ctx, w.path, "com.microsoft:cancel-scheduled-message", map[string]any{"sequence-numbers": sequences}); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(numbers, func(n int64) bool { return n < 0 && !w.cancelled[n] }) {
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
