package namespace_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/message"
	"github.com/twinbus/twinbus/internal/namespace"
)

// Random operations go to a real namespace and to the reference model, with
// clean restarts and crashes among them, and after each step both must hold the
// same. The broker acts on time every 100 ms; a step takes a second, and acts
// between two ticks, so the model can say exactly what has fallen due.
func TestAgreesWithTheReferenceModel(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			scenario(t, func(b *broker) {
				w := newWorld(b, seed)
				for w.step = range 400 {
					time.Sleep(50 * time.Millisecond)
					w.act()
					w.pass()
					w.compare()
				}
				w.drain()
			})
		})
	}
}

type world struct {
	*broker
	random   *rand.Rand
	step     int
	entities []*modelEntity
	targets  []*modelEntity // those that take sends
	sources  []*modelEntity // those that can be received from
	holders  map[heldSession]*namespace.Receiver
	locks    []modelLockToken // including lost ones
}

type heldSession struct {
	entity *modelEntity
	id     string
}

type modelLockToken struct {
	entity  *modelEntity
	path    string
	message *modelMessage
	token   codec.UUID
}

func newWorld(b *broker, seed uint64) *world {
	plain := &modelEntity{path: "plain", deadLetterExpired: true}
	ordered := &modelEntity{path: "ordered", sessions: true, dedupe: true}
	all := &modelEntity{path: "news/Subscriptions/all", sessions: true, deadLetterExpired: true}
	red := &modelEntity{path: "news/Subscriptions/red", onlyRed: true}
	relay := &modelEntity{path: "news/Subscriptions/relay", onlyRed: true, forwardTo: plain}
	news := &modelEntity{path: "news", topic: true, dedupe: true, subscriptions: []*modelEntity{all, red, relay}}
	w := &world{
		broker: b, random: rand.New(rand.NewPCG(seed, 0)), holders: map[heldSession]*namespace.Receiver{},
		entities: []*modelEntity{news, plain, ordered, all, red, relay},
		targets:  []*modelEntity{plain, ordered, news}, sources: []*modelEntity{plain, ordered, all, red},
	}
	for _, e := range w.entities {
		e.seen, e.held, e.states = map[string]time.Time{}, map[string]time.Time{}, map[string]string{}
		kind, rules := entity.Queue, []filter.Rule(nil)
		if _, _, subscription := entity.SplitSubscription(e.path); subscription {
			kind = entity.Subscription
		} else if e.topic {
			kind = entity.Topic
		}
		if e.onlyRed {
			rules = []filter.Rule{sqlRule("red", "red = true", "")}
		}
		b.create(kind, e.path, rules, func(d *entity.Description) {
			d.LockDuration, d.MaxDeliveryCount = entity.Duration(modelLock.Milliseconds()), modelDeliveries
			d.RequiresSession, d.DeadLetterOnExpiry = e.sessions, e.deadLetterExpired
			d.DetectDuplicates, d.DuplicateWindow = e.dedupe, entity.Duration(modelWindow.Milliseconds())
			if e.forwardTo != nil {
				d.ForwardTo = e.forwardTo.path
			}
		})
	}
	return w
}

func pick[T any](w *world, from ...T) T { return from[w.random.IntN(len(from))] }

func (w *world) act() {
	for range 1 + w.random.IntN(3) {
		pick(w, w.actSend, w.actSend, w.actReceive, w.actReceive, w.actSettle, w.actSettle, w.actSettle, w.actSettle,
			w.actRenew, w.actReceiveDeferred, w.actCancel, w.actSession)()
	}
}

// pass moves both clocks on to the next whole second, now and then by way of a restart.
func (w *world) pass() {
	for wait := 50 * time.Millisecond; wait == 50*time.Millisecond || time.Now().Nanosecond() != 0; wait = 100 * time.Millisecond {
		time.Sleep(wait)
		for _, e := range w.entities {
			e.tick(time.Now())
		}
	}
	if synctest.Wait(); w.random.IntN(40) == 0 {
		pick(w, w.restart, w.crash)()
		for _, e := range w.entities {
			clear(e.held)
			unlock(slices.Concat(e.messages, e.dead), func(*modelMessage) bool { return true })
		}
	}
}

func (w *world) actSend() {
	e, now := pick(w, w.targets...), time.Now()
	var batch []modelMessage
	var encoded [][]byte
	for i := range pick(w, 1, 1, 3) {
		m := modelMessage{
			body: fmt.Sprintf("%d.%d.%d", w.step, i, w.random.IntN(1000)), id: fmt.Sprint(w.random.IntN(40)), red: pick(w, true, false),
			session: pick(w, "a", "a", "b", "b", "c", "c", ""), ttl: pick(w, 0, 0, 0, 3*time.Second, 20*time.Second),
		}
		properties := with.SetField(message.ID, m.id).SetProperty("red", m.red)
		if m.session != "" {
			properties += inSession(m.session)
		}
		if m.ttl > 0 {
			properties = properties.SetTimeToLive(m.ttl.Milliseconds())
		}
		if w.random.IntN(6) == 0 { // each entity has its own tick, as order between entities is not promised
			wait := time.Duration(1+w.random.IntN(9))*time.Second + time.Duration(1+slices.Index(w.targets, e))*100*time.Millisecond
			m.due, properties = now.Add(wait), properties+dueIn(wait)
		}
		batch, encoded = append(batch, m), append(encoded, encode(m.body, properties))
	}
	err := w.try(e.path, message.BatchFormat, envelope(nil, with, encoded...))
	if e.sessions && slices.ContainsFunc(batch, func(m modelMessage) bool { return m.session == "" }) {
		w.refused(err, fault.NotAllowed)
		return
	}
	w.must(err)
	for _, m := range batch {
		e.send(m, now)
	}
}

// holder returns the receiver that holds a session, accepting it if need be.
func (w *world) holder(e *modelEntity, session string) *namespace.Receiver {
	if _, held := e.held[session]; !held {
		w.holders[heldSession{e, session}] = w.accept(e.path, session)
		e.held[session] = time.Now().Add(modelLock)
	}
	return w.holders[heldSession{e, session}]
}

func (w *world) actReceive() {
	e, limit, mode := pick(w, w.sources...), pick(w, 1, 2, 5), pick(w, namespace.PeekLock, namespace.PeekLock, namespace.ReceiveAndDelete)
	path, list, session, until := e.path, e.messages, "", time.Now().Add(modelLock)
	if w.random.IntN(4) == 0 {
		path, list = path+"/$DeadLetterQueue", e.dead
	}
	var r *namespace.Receiver
	if e.sessions && path == e.path {
		session, mode = pick(w, "a", "b", "c"), namespace.PeekLock
		r = w.holder(e, session)
		until = e.held[session]
	} else {
		var err error
		r, err = w.op.OpenReceiver(entity.ParseAddress(path), mode)
		w.must(err)
		defer r.Close()
	}
	var want []*modelMessage
	for _, m := range list {
		if len(want) < limit && m.state == message.Active && !m.locked() && (session == "" || m.session == session) && (path != e.path || !m.expired(time.Now())) {
			want = append(want, m)
		}
	}
	w.delivered(e, path, w.take(r, limit), want, mode, until)
}

func (w *world) delivered(e *modelEntity, path string, got []message.Delivery, want []*modelMessage, mode namespace.Mode, until time.Time) {
	w.same("received from "+path, got, want)
	for i, m := range want {
		if mode == namespace.ReceiveAndDelete {
			e.remove(m)
			continue
		}
		m.lockedUntil = until
		for j := range w.locks {
			if w.locks[j].message == m {
				w.locks[j].message = &modelMessage{} // its earlier token is void
			}
		}
		w.locks = append(w.locks, modelLockToken{e, path, m, got[i].LockToken})
	}
	w.locks = w.locks[max(len(w.locks)-10, 0):]
}

func (w *world) actSettle() {
	if len(w.locks) == 0 {
		return
	}
	l := pick(w, w.locks...)
	s := namespace.Settlement{Token: l.token, Outcome: pick(w, namespace.Complete, namespace.Complete, namespace.Abandon, namespace.Abandon, namespace.Defer, namespace.DeadLetter, namespace.Release)}
	note := l.message.note
	if s.Outcome != namespace.Release {
		note = fmt.Sprint("step ", w.step)
		s.Edits = with.SetProperty("note", note)
	}
	if s.Outcome == namespace.DeadLetter {
		s.Edits = s.Edits.SetProperty(message.PropertyDeadLetterReason, "rejected")
	}
	switch err := w.node(l.path).Settle(w.Context(), []namespace.Settlement{s}); {
	case !l.message.locked():
		w.refused(err, fault.LockLost)
	case s.Outcome == namespace.DeadLetter && l.path != l.entity.path:
		w.refused(err, fault.NotAllowed)
	default:
		w.must(err)
		l.message.note = note
		l.entity.settle(l.message, s.Outcome)
	}
}

func (w *world) actRenew() {
	if len(w.locks) == 0 {
		return
	}
	l := pick(w, w.locks...)
	_, err := w.node(l.path).RenewLocks([]codec.UUID{l.token})
	if !l.message.locked() {
		w.refused(err, fault.LockLost)
		return
	}
	w.must(err)
	if l.message.lockedUntil = time.Now().Add(modelLock); l.entity.sessions && l.path == l.entity.path {
		w.renewSession(l.entity, l.message.session)
	}
}

func (*world) renewSession(e *modelEntity, session string) {
	e.held[session] = time.Now().Add(modelLock)
	for _, m := range e.messages {
		if m.session == session && m.locked() {
			m.lockedUntil = e.held[session]
		}
	}
}

func (w *world) actReceiveDeferred() {
	e := pick(w, w.sources...)
	candidates := slices.DeleteFunc(slices.Clone(e.messages), func(m *modelMessage) bool { return m.state != message.Deferred && w.random.IntN(10) > 0 })
	if len(candidates) == 0 {
		return
	}
	m, until := pick(w, candidates...), time.Now().Add(modelLock)
	var holder *namespace.Receiver
	if e.sessions {
		holder = w.holder(e, m.session)
		until = e.held[m.session]
	}
	got, err := w.node(e.path).ReceiveDeferred(w.Context(), []int64{m.seq}, namespace.PeekLock, holder)
	switch {
	case m.state != message.Deferred || m.locked():
		w.refused(err, fault.MessageNotFound)
	case m.expired(time.Now()):
		w.refused(err, fault.MessageNotFound)
		synctest.Wait()
		e.expire(m)
	default:
		w.must(err)
		w.delivered(e, e.path, got, []*modelMessage{m}, namespace.PeekLock, until)
	}
}

func (w *world) actCancel() {
	e := pick(w, w.targets...)
	seq := e.lastSeq - w.random.Int64N(min(e.lastSeq+1, 4))
	err := w.node(e.path).CancelScheduled(w.Context(), []int64{seq})
	if i := slices.IndexFunc(e.messages, func(m *modelMessage) bool { return m.seq == seq && m.state == message.Scheduled }); i >= 0 {
		w.must(err)
		e.remove(e.messages[i])
	} else {
		w.refused(err, fault.MessageNotFound)
	}
}

func (w *world) actSession() {
	e, session := pick(w, w.sources[1:3]...), pick(w, "a", "b", "c")
	r := w.holder(e, session)
	state, err := r.SessionState(w.Context())
	if w.must(err); string(state) != e.states[session] {
		w.Fatalf("step %d: session %s of %s has state %q, want %q", w.step, session, e.path, state, e.states[session])
	}
	switch w.random.IntN(4) {
	case 0:
		r.Close()
		delete(e.held, session)
		unlock(e.messages, func(m *modelMessage) bool { return m.session == session })
	case 1:
		_, again := w.op.AcceptSession(w.Context(), entity.ParseAddress(e.path), &session, namespace.PeekLock)
		_, err := r.RenewSession()
		w.refused(errors.Join(err, again), fault.SessionHeld)
		w.must(err)
		w.renewSession(e, session)
	default:
		state = pick(w, nil, []byte(fmt.Sprint("state ", w.step)))
		w.must(r.SetSessionState(w.Context(), state))
		e.states[session] = string(state)
	}
}

func (w *world) compare() {
	for _, e := range w.entities {
		w.same(e.path, w.peek(e.path), e.messages)
		w.same(e.path+"'s dead letters", w.peek(e.path+"/$DeadLetterQueue"), e.dead)
	}
}

func (w *world) same(what string, deliveries []message.Delivery, messages []*modelMessage) {
	w.Helper()
	const layout = "#%d %s state=%d failures=%d reason=%q note=%q"
	var got, want []string
	for _, d := range deliveries {
		m := received(d)
		got = append(got, fmt.Sprintf(layout, d.Sequence, m.Data()[0], d.State, d.Failures,
			text(m.Application.Get(message.PropertyDeadLetterReason)), text(m.Application.Get("note"))))
	}
	for _, m := range messages[:min(len(messages), 250)] {
		want = append(want, fmt.Sprintf(layout, m.seq, m.body, m.state, m.failures, m.reason, m.note))
	}
	if !slices.Equal(got, want) {
		w.Fatalf("step %d: %s:\n got %q\nwant %q", w.step, what, got, want)
	}
}

// drain checks the quota's books: with its subscriptions and its schedule gone, a topic holds nothing.
func (w *world) drain() {
	news := w.entities[0]
	for _, m := range news.messages {
		w.must(w.node(news.path).CancelScheduled(w.Context(), []int64{m.seq}))
	}
	for _, s := range news.subscriptions {
		w.must(w.op.Delete(w.Context(), s.path))
	}
	if bytes := w.info(news.path).Bytes; bytes != 0 {
		w.Errorf("an empty topic counts %d bytes", bytes)
	}
}
