package amqp

import "math"

// What follows is for an application that joins a link on one connection to a
// link on another, and so must leave credit and outcomes to the two far ends.

// Request raises the sender's credit until it covers total messages since the
// link began; see [Handler.OnCredit]. It never takes credit back, as messages
// may be on their way. With drain it acts as [Link.Grant] does.
func (l *Link) Request(total uint64, drain bool) {
	l.conn.locked(func() {
		before := l.credit
		if total > l.moved {
			l.credit = max(l.credit, uint32(min(total-l.moved, math.MaxInt32)))
		}
		if l.open() && (l.credit > before || drain && l.credit > 0) {
			l.writeFlow(drain)
		}
	})
}

func (l *Link) reportCredit() {
	if onCredit, total, drain := l.handler.OnCredit, l.moved+uint64(l.credit), l.draining; onCredit != nil {
		l.conn.unlocked(func() { onCredit(total, drain) })
	}
}

// Credit is what [Handler.OnCredit] would report now. A receiver may give credit
// before its link has been accepted.
func (l *Link) Credit() (total uint64, drain bool) {
	l.conn.mu.Lock()
	defer l.conn.mu.Unlock()
	return l.moved + uint64(l.credit), l.draining
}

// Keep lets go of all that the delivery holds back, as settling would, and says
// nothing to the peer. The result may be given any number of outcomes later, or none.
func (d Delivery) Keep() Delivery {
	d.link.conn.locked(d.discharge)
	d.kept = true
	return d
}

// forget undoes [Delivery.await], if it is in force.
func (d Delivery) forget() {
	l := d.link
	if _, ok := l.session.awaited[l.role][d.id]; ok {
		delete(l.session.awaited[l.role], d.id)
		l.countAwaited(-1)
	}
}
