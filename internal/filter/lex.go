package filter

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	endToken       tokenKind = iota
	wordToken                // a keyword or a plain name
	nameToken                // a name in brackets or double quotes
	parameterToken           // with its @
	stringToken
	numberToken
	symbolToken
)

type token struct {
	kind tokenKind
	// text is without its quotes; source[start:end] is the token as written.
	text       string
	start, end int
}

// syntaxError is a fault at a byte offset in a filter or an action.
type syntaxError struct {
	offset int
	cause  string
}

func syntaxErrorf(offset int, format string, args ...any) *syntaxError {
	return &syntaxError{offset, fmt.Sprintf(format, args...)}
}

// in words the error for the author of source, counting characters from 1.
func (e *syntaxError) in(source string) error {
	return fmt.Errorf("at character %d, %s", utf8.RuneCountInString(source[:e.offset])+1, e.cause)
}

// symbols has the longer before any that it starts with.
var symbols = []string{"<=", ">=", "<>", "!=", "=", "<", ">", "+", "-", "*", "/", "%", "(", ")", ",", ";", "."}

// scan reads the first token at or after offset.
func scan(source string, offset int) (token, *syntaxError) {
	rest := strings.TrimLeftFunc(source[offset:], unicode.IsSpace)
	start := len(source) - len(rest)
	plain := func(kind tokenKind, length int) (token, *syntaxError) {
		return token{kind, rest[:length], start, start + length}, nil
	}
	switch first, _ := utf8.DecodeRuneInString(rest); {
	case rest == "":
		return plain(endToken, 0)
	case first == '\'':
		return scanQuoted(stringToken, source, start, "'")
	case first == '"':
		return scanQuoted(nameToken, source, start, `"`)
	case first == '[':
		return scanQuoted(nameToken, source, start, "]")
	case first == '@' && wordLength(rest[1:]) > 0:
		return plain(parameterToken, 1+wordLength(rest[1:]))
	case unicode.IsLetter(first) || first == '_':
		return plain(wordToken, wordLength(rest))
	case digitsLength(strings.TrimPrefix(rest, ".")) > 0:
		return plain(numberToken, numberLength(rest))
	default:
		for _, symbol := range symbols {
			if strings.HasPrefix(rest, symbol) {
				return plain(symbolToken, len(symbol))
			}
		}
		return token{}, syntaxErrorf(start, "%q has no meaning here", first)
	}
}

// scanQuoted reads up to a closing mark, which stands for itself when doubled.
func scanQuoted(kind tokenKind, source string, start int, mark string) (token, *syntaxError) {
	for end := start + 1; ; end++ {
		length := strings.Index(source[end:], mark)
		if length < 0 {
			return token{}, syntaxErrorf(start, "%c is never closed by %s", source[start], mark)
		}
		if end += length + 1; !strings.HasPrefix(source[end:], mark) {
			return token{kind, strings.ReplaceAll(source[start+1:end-1], mark+mark, mark), start, end}, nil
		}
	}
}

func wordLength(s string) int {
	return len(s) - len(strings.TrimLeftFunc(s, func(r rune) bool { return r == '_' || unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mark) }))
}

func digitsLength(s string) int { return len(s) - len(strings.TrimLeft(s, "0123456789")) }

func numberLength(s string) int {
	n := digitsLength(s)
	if strings.HasPrefix(s[n:], ".") {
		n += 1 + digitsLength(s[n+1:])
	}
	if n < len(s) && (s[n] == 'e' || s[n] == 'E') {
		exponent := n + 1
		if exponent < len(s) && (s[exponent] == '+' || s[exponent] == '-') {
			exponent++
		}
		if digits := digitsLength(s[exponent:]); digits > 0 {
			n = exponent + digits
		}
	}
	return n
}
