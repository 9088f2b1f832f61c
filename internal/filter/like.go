package filter

import (
	"bytes"
	"errors"
	"unicode/utf8"
)

// pattern is a LIKE pattern, cut at each %. Every segment matches a fixed
// number of characters, so the earliest place that fits it is always the best,
// and nothing before it is tried again.
type pattern []segment

type segment struct {
	pieces     []piece
	characters int
}

// piece is a run of _, then a run of plain characters. Either may be empty.
type piece struct {
	skip    int
	literal []byte
}

// parsePattern reads a pattern, whose escape may be null.
func parsePattern(written, escape value) (pattern, error) {
	switch {
	case written.kind != text:
		return nil, errors.New("the pattern of LIKE must be a string")
	case escape.kind != null && (escape.kind != text || utf8.RuneCount(escape.bytes) != 1):
		return nil, errors.New("the ESCAPE of LIKE must be one character")
	}
	p := pattern{{}}
	for rest, escaped := written.bytes, false; len(rest) > 0; {
		_, size := utf8.DecodeRune(rest)
		character := rest[:size]
		rest = rest[size:]
		switch last := &p[len(p)-1]; {
		case !escaped && bytes.Equal(character, escape.bytes):
			if escaped = true; len(rest) == 0 {
				return nil, errors.New("the pattern of LIKE ends with its escape character")
			}
		case !escaped && character[0] == '%':
			p = append(p, segment{})
		default:
			last.add(character, !escaped && character[0] == '_')
			escaped = false
		}
	}
	return p, nil
}

func (s *segment) add(character []byte, wild bool) {
	if len(s.pieces) == 0 || (wild && len(s.pieces[len(s.pieces)-1].literal) > 0) {
		s.pieces = append(s.pieces, piece{})
	}
	if last := &s.pieces[len(s.pieces)-1]; wild {
		last.skip++
	} else {
		last.literal = append(last.literal, character...)
	}
	s.characters++
}

func (e *evaluation) like(subject value, p pattern) truth {
	switch subject.kind {
	case null:
		return unknown
	case text:
		return truthOf(e.matches(subject.bytes, p))
	default:
		e.failf("LIKE needs a string, not %v", subject.kind)
		return unknown
	}
}

func (e *evaluation) matches(s []byte, p pattern) bool {
	s, ok := e.cutPieces(s, p[0].pieces)
	if !ok || len(p) == 1 {
		return ok && len(s) == 0
	}
	for _, middle := range p[1 : len(p)-1] {
		if s, ok = e.cutThrough(s, middle.pieces); !ok {
			return false
		}
	}
	last, start := p[len(p)-1], len(s)
	for range last.characters {
		_, size := utf8.DecodeLastRune(s[:start])
		start -= size
	}
	s, ok = e.cutPieces(s[start:], last.pieces)
	return ok && len(s) == 0
}

// cutPieces matches pieces at the start of s, and returns what follows them.
func (e *evaluation) cutPieces(s []byte, pieces []piece) (rest []byte, ok bool) {
	for _, p := range pieces {
		if !e.spend(1 + p.skip + len(p.literal)/bytesPerStep) {
			return nil, false
		}
		for range p.skip {
			if len(s) == 0 {
				return nil, false
			}
			_, size := utf8.DecodeRune(s)
			s = s[size:]
		}
		if s, ok = bytes.CutPrefix(s, p.literal); !ok {
			return nil, false
		}
	}
	return s, true
}

// cutThrough matches pieces as early in s as it can, and returns what follows them.
func (e *evaluation) cutThrough(s []byte, pieces []piece) (rest []byte, ok bool) {
	if len(pieces) == 0 {
		return s, true
	}
	first := pieces[0]
	if s, ok = e.cutPieces(s, []piece{{skip: first.skip}}); !ok {
		return nil, false
	}
	for {
		at := bytes.Index(s, first.literal)
		if at < 0 {
			e.spend(len(s) / bytesPerStep)
			return nil, false
		}
		if !e.spend(1 + (at+len(first.literal))/bytesPerStep) {
			return nil, false
		}
		if rest, ok = e.cutPieces(s[at+len(first.literal):], pieces[1:]); ok {
			return rest, true
		}
		s = s[at+1:]
	}
}
