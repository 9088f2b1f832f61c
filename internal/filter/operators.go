package filter

import (
	"bytes"
	"cmp"
	"math"
	"math/big"
	"slices"

	"github.com/twinbus/twinbus/internal/message"
)

// truth is SQL's three-valued logic, ordered so that AND is min and OR is max.
type truth int8

const (
	no truth = iota - 1
	unknown
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

// relation is the set of orders for which a comparison holds.
type relation uint8

const (
	less relation = 1 << iota
	equal
	greater
	unordered // one side is NaN

	unequal = less | greater | unordered
)

var relations = map[string]relation{
	"=": equal, "<>": unequal, "!=": unequal, "<": less, "<=": less | equal, ">": greater, ">=": greater | equal,
}

func (e *evaluation) compare(a *value, r relation, b *value) truth {
	var order int
	switch {
	case a.kind == null || b.kind == null:
		return unknown
	case a.kind != b.kind || a.kind == double || a.kind == opaque:
		return e.compareMixed(a, r, b)
	case a.kind >= text:
		order = bytes.Compare(a.bytes, b.bytes)
	default:
		order = cmp.Compare(a.n, b.n)
	}
	return r.holds(order)
}

func (r relation) holds(order int) truth { return truthOf(r&(1<<(order+1)) != 0) }

func (e *evaluation) compareMixed(a *value, r relation, b *value) truth {
	switch {
	case !a.kind.numeric() || !b.kind.numeric():
	case a.kind != double && b.kind != double:
		return r.holds(cmp.Compare(a.kind, b.kind)) // one is huge, and so the greater
	case math.IsNaN(a.float()) || math.IsNaN(b.float()):
		return truthOf(r&unordered != 0)
	default:
		return r.holds(cmp.Compare(a.float(), b.float()))
	}
	if parsed, ok := standIn(*a, b.kind); ok {
		return e.compare(&parsed, r, b)
	}
	if parsed, ok := standIn(*b, a.kind); ok {
		return e.compare(a, r, &parsed)
	}
	e.failf("cannot compare %v with %v", a.kind, b.kind)
	return unknown
}

// standIn lets a string stand for the kinds that the grammar has no constant for.
func standIn(v value, kind valueKind) (value, bool) {
	if v.kind != text || (kind != moment && kind != span && kind != uuid) {
		return v, false
	}
	return parseAs(kind, v.bytes)
}

// calculate applies one of + - * / and %.
func (e *evaluation) calculate(a value, op byte, b value) value {
	switch {
	case a.kind == null || b.kind == null:
		return value{}
	case a.kind == text && b.kind == text && op == '+':
		return e.join(a.bytes, b.bytes)
	case !a.kind.numeric() || !b.kind.numeric():
		return e.calculateTimes(a, op, b)
	case (op == '/' || op == '%') && b.float() == 0:
		return e.failf("division by zero")
	case a.kind == double || b.kind == double:
		return doubleValue(calculateDoubles(a.float(), op, b.float()))
	}
	return e.calculateIntegers(a, op, b)
}

func (e *evaluation) join(a, b []byte) value {
	size := len(a) + len(b)
	if size > message.MaxProperties {
		return e.failf("joining two strings makes one of %d bytes, limit %d", size, message.MaxProperties)
	}
	if !e.spend(size / bytesPerStep) {
		return value{}
	}
	return value{kind: text, bytes: slices.Concat(a, b)}
}

func calculateDoubles(a float64, op byte, b float64) float64 {
	switch op {
	case '+':
		return a + b
	case '-':
		return a - b
	case '*':
		return a * b
	case '/':
		return a / b
	}
	return math.Mod(a, b)
}

func (e *evaluation) calculateIntegers(a value, op byte, b value) value {
	// The same sum in doubles shows whether the result is well inside an int64.
	if a.kind == huge || b.kind == huge || (op != '%' && math.Abs(calculateDoubles(a.float(), op, b.float())) > 1<<62) {
		return e.calculateExactly(a, op, b)
	}
	switch op {
	case '+':
		a.n += b.n
	case '-':
		a.n -= b.n
	case '*':
		a.n *= b.n
	case '/':
		a.n /= b.n
	default:
		a.n %= b.n
	}
	return value{kind: integer, n: a.n}
}

var exactOperations = map[byte]func(result, a, b *big.Int) *big.Int{
	'+': (*big.Int).Add, '-': (*big.Int).Sub, '*': (*big.Int).Mul, '/': (*big.Int).Quo, '%': (*big.Int).Rem,
}

func (e *evaluation) calculateExactly(a value, op byte, b value) value {
	exact := func(v value) *big.Int {
		if v.kind == huge {
			return new(big.Int).SetUint64(uint64(v.n))
		}
		return big.NewInt(v.n)
	}
	result := exactOperations[op](new(big.Int), exact(a), exact(b))
	switch {
	case result.IsInt64():
		return value{kind: integer, n: result.Int64()}
	case result.IsUint64():
		return unsignedValue(result.Uint64())
	}
	return e.failf("the result %v does not fit in 64 bits", result)
}

func (e *evaluation) calculateTimes(a value, op byte, b value) value {
	if parsed, ok := standIn(b, span); ok && (a.kind == moment || a.kind == span) {
		b = parsed
	}
	var kind valueKind
	switch {
	case (op == '+' || op == '-') && (a.kind == moment || a.kind == span) && b.kind == span:
		kind = a.kind
	case op == '+' && a.kind == span && b.kind == moment:
		kind = moment
	case op == '-' && a.kind == moment && b.kind == moment:
		kind = span
	default:
		return e.failf("cannot apply %c to %v and %v", op, a.kind, b.kind)
	}
	ms := e.calculateIntegers(value{kind: integer, n: a.n}, op, value{kind: integer, n: b.n})
	if ms.kind != integer {
		return e.failf("the result is too large for %v", kind)
	}
	return value{kind: kind, n: ms.n}
}

// signed applies a leading + or -.
func (e *evaluation) signed(op byte, v value) value {
	switch {
	case v.kind == span:
		return e.calculate(value{kind: span}, op, v)
	case v.kind == null || v.kind.numeric():
		return e.calculate(value{kind: integer}, op, v)
	}
	return e.failf("cannot apply %c to %v", op, v.kind)
}
